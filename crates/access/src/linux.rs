//! What Linux says of this process's user, and of a file beyond its mode.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::path::Path;
use std::ptr;

/// Where a file's access control list is kept. With one, the mode's bits for the group are the
/// most that any of the users and groups in the list may do.
const ACL: &CStr = c"system.posix_acl_access";

/// Room for the strings of an account or a group. A group that needs more has many members.
const RECORD_BYTES: usize = 4096;

pub fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether this is the group that many systems make for each user alone: the user's main group,
/// under the user's name, with no other member.
pub fn is_private_group(id: u32) -> bool {
    let (mut account, mut group) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (mut found_account, mut found_group) = (ptr::null_mut(), ptr::null_mut());
    let [mut first, mut second] = [[0; RECORD_BYTES]; 2];
    // SAFETY: each call has room for a record and its strings, and says whether it has filled them.
    // A record's names are C strings, and its list of members ends with a null.
    unsafe {
        libc::getpwuid_r(user(), account.as_mut_ptr(), first.as_mut_ptr(), RECORD_BYTES, &mut found_account);
        libc::getgrgid_r(id, group.as_mut_ptr(), second.as_mut_ptr(), RECORD_BYTES, &mut found_group);
        let (Some(account), Some(group)) = (found_account.as_ref(), found_group.as_ref()) else {
            return false;
        };
        let members = (0..).map(|n| group.gr_mem.add(n).read_unaligned()).take_while(|name| !name.is_null());
        let is_users = |name| CStr::from_ptr(name) == CStr::from_ptr(account.pw_name);
        account.pw_gid == id && members.chain([group.gr_name]).all(|name| is_users(name))
    }
}

/// The call that gives the umask also sets it, which would disturb other threads.
pub fn umask() -> Option<u32> {
    let status = fs::read("/proc/self/status").ok()?;
    let digits = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Umask:\t"))?;
    u32::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()
}

pub fn path_has_acl(path: &Path) -> bool {
    rustix::fs::getxattr(path, ACL, &mut [0u8; 0]).is_ok()
}

pub fn file_has_acl(file: &File) -> bool {
    rustix::fs::fgetxattr(file, ACL, &mut [0u8; 0]).is_ok()
}

/// Takes away the list that a new file may have inherited from its folder.
pub fn remove_acl(file: &File) {
    rustix::fs::fremovexattr(file, ACL).ok();
}
