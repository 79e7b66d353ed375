//! What Linux and Android say beyond a file's mode.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;

use super::{GROUP_WRITES, STICKY, Subject};
use crate::permissions::{Audience, Party, Permissions};

/// Where a file's access control list is kept.
const ACL: &CStr = c"system.posix_acl_access";

/// With a list, the mode's bits for the group are the most that any of the users and groups in it may do.
pub fn apply_acl(subject: Subject, permissions: &mut Permissions) -> io::Result<()> {
    let length = match subject {
        Subject::File(file) => rustix::fs::fgetxattr(file, ACL, &mut [0u8; 0]),
        Subject::Path(path) => rustix::fs::getxattr(path, ACL, &mut [0u8; 0]),
    };
    if length.is_ok() {
        let mode = permissions.native.mode;
        permissions.readers = Audience::NOBODY;
        if mode & GROUP_WRITES != 0 {
            permissions.writers = permissions.writers.max(Party::Others);
        }
        if mode & STICKY == 0 {
            permissions.replacers = permissions.writers;
        }
    }
    Ok(())
}

/// Takes away the list that a new file may have inherited from its folder.
pub fn remove_acl(file: &File) {
    rustix::fs::fremovexattr(file, ACL).ok();
}

/// The call that gives the umask also sets it, which would disturb other threads.
pub fn umask() -> Option<u32> {
    let status = fs::read("/proc/self/status").ok()?;
    let digits = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Umask:\t"))?;
    u32::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()
}
