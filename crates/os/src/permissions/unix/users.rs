//! How other users and groups stand to this process's user.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::permissions::Party;

/// Root, and those who install a phone's apps: Android's `system` and `shell`, and iOS's `_installd`.
const SYSTEM_USERS: &[u32] = if cfg!(target_os = "android") {
    &[0, 1000, 2000]
} else if cfg!(target_os = "ios") {
    &[0, 33]
} else {
    &[0]
};

/// Their groups, and macOS's `admin`, whose members can become root. Its `staff` has every user.
const SYSTEM_GROUPS: &[u32] = if cfg!(target_os = "macos") { &[0, 80] } else { SYSTEM_USERS };

pub fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub fn party_of_user(id: u32) -> Party {
    if id == user() {
        Party::ThisUser
    } else if SYSTEM_USERS.contains(&id) {
        Party::System
    } else if fs::metadata("/").is_ok_and(|top| top.uid() == id) {
        Party::Host
    } else {
        Party::Others
    }
}

pub fn party_of_group(id: u32) -> Party {
    if SYSTEM_GROUPS.contains(&id) {
        Party::System
    } else if is_private_group(id) {
        Party::ThisUser
    } else {
        Party::Others
    }
}

/// Each app is a user with a group of the same number, and with another group for its caches.
#[cfg(target_os = "android")]
fn is_private_group(id: u32) -> bool {
    let is_app = (10_000..20_000).contains(&(user() % 100_000));
    id == user() || (is_app && id == user() + 10_000)
}

/// Whether this is the group that many systems make for each user alone: the user's main group,
/// under the user's name, with no other member.
#[cfg(not(target_os = "android"))]
fn is_private_group(id: u32) -> bool {
    use std::ffi::CStr;
    use std::mem::MaybeUninit;
    use std::ptr;

    /// Room for the strings of an account or a group. A group that needs more has many members.
    const RECORD_BYTES: usize = 4096;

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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_this_users_own_group_is_private() {
        assert!(!is_private_group(54321));
        assert_eq!(is_private_group(0), user() == 0);
    }
}
