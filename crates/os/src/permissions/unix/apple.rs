//! What macOS and iOS say beyond a file's mode. There an access control list comes before the mode,
//! so a file of mode 0600 is open to all whom its list names.

use std::ffi::{CString, c_char, c_int, c_void};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{io, ptr};

use super::{Subject, users};
use crate::permissions::{Audience, Party, Permissions};

// From <sys/acl.h>, <sys/fcntl.h> and <membership.h>, which the crate `libc` lacks.
const ACL_TYPE_EXTENDED: c_int = 0x100;
const ACL_FIRST_ENTRY: c_int = 0;
const ACL_NEXT_ENTRY: c_int = -1;
const ACL_EXTENDED_ALLOW: c_int = 1;
const ACL_ENTRY_ONLY_INHERIT: c_int = 1 << 8;
const ACL_FLAG_NO_INHERIT: c_int = 1 << 17;
const ACL_READ_DATA: u64 = 1 << 1;
const ACL_WRITE_DATA: u64 = 1 << 2;
const ACL_SEARCH: u64 = 1 << 3;
const ACL_DELETE: u64 = 1 << 4;
const ACL_APPEND_DATA: u64 = 1 << 5;
const ACL_DELETE_CHILD: u64 = 1 << 6;
const ACL_WRITE_SECURITY: u64 = 1 << 12;
const ACL_CHANGE_OWNER: u64 = 1 << 13;
const GENERIC_ALL: u64 = 1 << 21;
const GENERIC_EXECUTE: u64 = 1 << 22;
const GENERIC_WRITE: u64 = 1 << 23;
const GENERIC_READ: u64 = 1 << 24;
const FILESEC_MODE: c_int = 4;
const FILESEC_ACL: c_int = 5;
const ID_TYPE_UID: c_int = 0;

unsafe extern "C" {
    fn acl_init(count: c_int) -> *mut c_void;
    fn acl_free(object: *mut c_void) -> c_int;
    fn acl_get_fd_np(file: c_int, kind: c_int) -> *mut c_void;
    fn acl_get_link_np(path: *const c_char, kind: c_int) -> *mut c_void;
    fn acl_set_fd_np(file: c_int, acl: *mut c_void, kind: c_int) -> c_int;
    fn acl_get_entry(acl: *mut c_void, which: c_int, entry: *mut *mut c_void) -> c_int;
    fn acl_get_tag_type(entry: *mut c_void, tag: *mut c_int) -> c_int;
    fn acl_get_qualifier(entry: *mut c_void) -> *mut c_void;
    fn acl_get_permset_mask_np(entry: *mut c_void, rights: *mut u64) -> c_int;
    fn acl_get_flagset_np(object: *mut c_void, flags: *mut *mut c_void) -> c_int;
    fn acl_get_flag_np(flags: *mut c_void, flag: c_int) -> c_int;
    fn acl_add_flag_np(flags: *mut c_void, flag: c_int) -> c_int;
    fn mbr_uuid_to_id(uuid: *const u8, id: *mut u32, kind: *mut c_int) -> c_int;
    fn filesec_init() -> *mut c_void;
    fn filesec_free(security: *mut c_void);
    fn filesec_set_property(security: *mut c_void, property: c_int, value: *const c_void) -> c_int;
    fn openx_np(path: *const c_char, flags: c_int, security: *mut c_void) -> c_int;
    fn mkdirx_np(path: *const c_char, security: *mut c_void) -> c_int;
}

const READS: u64 = ACL_READ_DATA | ACL_SEARCH | GENERIC_READ | GENERIC_EXECUTE | GENERIC_ALL;
const REPLACES: u64 =
    ACL_DELETE | ACL_DELETE_CHILD | ACL_WRITE_SECURITY | ACL_CHANGE_OWNER | GENERIC_WRITE | GENERIC_ALL;
const WRITES: u64 = REPLACES | ACL_WRITE_DATA | ACL_APPEND_DATA;

fn check(status: c_int) -> io::Result<c_int> {
    if status == -1 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// What a call has just allocated, and how to free it.
struct Allocated(*mut c_void, unsafe fn(*mut c_void));

impl Allocated {
    fn new(object: *mut c_void, free: unsafe fn(*mut c_void)) -> io::Result<Self> {
        if object.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self(object, free)) }
    }

    /// # Safety
    /// `object` is null, or a new one from one of the `acl_` calls.
    unsafe fn acl(object: *mut c_void) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        Self::new(object, |object| _ = unsafe { acl_free(object) })
    }
}

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: the object came with this function, and is freed once.
        unsafe { self.1(self.0) }
    }
}

struct Entry {
    allows: bool,
    rights: u64,
    /// False if it is only there for new files to inherit.
    applies: bool,
    party: Party,
}

fn entries(subject: Subject) -> io::Result<Vec<Entry>> {
    // SAFETY: the file is open, and the path is a C string.
    let acl = unsafe {
        match subject {
            Subject::File(file) => Allocated::acl(acl_get_fd_np(file.as_raw_fd(), ACL_TYPE_EXTENDED)),
            Subject::Path(path) => Allocated::acl(acl_get_link_np(c_path(path)?.as_ptr(), ACL_TYPE_EXTENDED)),
        }
    };
    let acl = match acl {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTSUP)) => {
            return Ok(Vec::new());
        }
        acl => acl?,
    };
    let (mut entries, mut entry) = (Vec::new(), ptr::null_mut());
    // SAFETY: entries and their flags live as long as the list, a qualifier is a UUID, and the rest are locals.
    unsafe {
        while acl_get_entry(
            acl.0,
            if entries.is_empty() { ACL_FIRST_ENTRY } else { ACL_NEXT_ENTRY },
            &mut entry,
        ) == 0
        {
            let (mut tag, mut rights, mut flags, mut id, mut kind) = (0, 0, ptr::null_mut(), 0, 0);
            check(acl_get_tag_type(entry, &mut tag))?;
            check(acl_get_permset_mask_np(entry, &mut rights))?;
            check(acl_get_flagset_np(entry, &mut flags))?;
            let (allows, uuid) = (tag == ACL_EXTENDED_ALLOW, Allocated::acl(acl_get_qualifier(entry))?);
            // Each home folder denies deleting to everyone, which is not worth a question to the directory service.
            let party = match allows && mbr_uuid_to_id(uuid.0.cast(), &mut id, &mut kind) == 0 {
                true if kind == ID_TYPE_UID => users::party_of_user(id),
                true => users::party_of_group(id),
                false => Party::Others,
            };
            entries.push(Entry {
                allows,
                rights,
                applies: acl_get_flag_np(flags, ACL_ENTRY_ONLY_INHERIT) != 1,
                party,
            });
        }
    }
    Ok(entries)
}

pub fn apply_acl(subject: Subject, permissions: &mut Permissions) -> io::Result<()> {
    for Entry { allows, rights, party, .. } in entries(subject)?.into_iter().filter(|entry| entry.applies) {
        let who_may = |wanted| if allows && rights & wanted != 0 { party } else { Party::ThisUser };
        permissions.writers = permissions.writers.max(who_may(WRITES));
        permissions.replacers = permissions.replacers.max(who_may(REPLACES));
        permissions.is_private &= who_may(READS | WRITES) <= Party::System;
        if !allows && rights & READS != 0 {
            permissions.readers = Audience::NOBODY;
        }
    }
    let volume = match subject {
        Subject::File(file) => rustix::fs::fstatfs(file),
        Subject::Path(path) => rustix::fs::statfs(path),
    };
    // On such a volume, as most external disks are, each user seems to be the owner of every file.
    if let Ok(volume) = volume
        && volume.f_flags & libc::MNT_IGNORE_OWNERSHIP as u32 != 0
    {
        // What is in a read-only disk image was chosen by the user who mounted it.
        let is_read_only = volume.f_flags & libc::MNT_RDONLY as u32 != 0;
        permissions.owner = if is_read_only { users::party_of_user(volume.f_owner) } else { Party::Everyone };
        permissions.is_private = false;
    }
    Ok(())
}

pub fn remove_acl(file: &File) {
    // SAFETY: the file is open, and the list is a new one.
    unsafe {
        if let Ok(empty) = Allocated::acl(acl_init(0)) {
            acl_set_fd_np(file.as_raw_fd(), empty.0, ACL_TYPE_EXTENDED);
        }
    }
}

/// Whether something new at `path` could inherit rights from its folder. Not every file system takes
/// the calls that prevent it.
pub fn would_inherit(path: &Path) -> bool {
    entries(Subject::Path(&path.with_file_name(".")))
        .is_ok_and(|entries| entries.iter().any(|entry| entry.allows))
}

/// A mode, and an empty list that inherits nothing.
fn mode_alone(mode: u32) -> io::Result<Allocated> {
    let (mode, mut flags) = (mode as libc::mode_t, ptr::null_mut());
    // SAFETY: each object is freed by its own call, and each property is copied from a value of its type.
    unsafe {
        let acl = Allocated::acl(acl_init(0))?;
        let security = Allocated::new(filesec_init(), |security| filesec_free(security))?;
        check(acl_get_flagset_np(acl.0, &mut flags))?;
        check(acl_add_flag_np(flags, ACL_FLAG_NO_INHERIT))?;
        check(filesec_set_property(security.0, FILESEC_MODE, (&raw const mode).cast()))?;
        check(filesec_set_property(security.0, FILESEC_ACL, (&raw const acl.0).cast()))?;
        Ok(security)
    }
}

pub fn create_file(path: &Path, mode: u32) -> io::Result<File> {
    let (path, security) = (c_path(path)?, mode_alone(mode)?);
    let flags = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL | libc::O_CLOEXEC;
    // SAFETY: the path is a C string, and the descriptor is new.
    unsafe { check(openx_np(path.as_ptr(), flags, security.0)).map(|file| File::from_raw_fd(file)) }
}

pub fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
    let (path, security) = (c_path(path)?, mode_alone(mode)?);
    // SAFETY: the path is a C string.
    check(unsafe { mkdirx_np(path.as_ptr(), security.0) }).map(drop)
}

/// The call that gives the umask also sets it, which would disturb other threads. An empty file shows it.
pub fn umask() -> Option<u32> {
    let file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile().ok()?;
    Some(!file.as_file().metadata().ok()?.permissions().mode() & 0o666)
}
