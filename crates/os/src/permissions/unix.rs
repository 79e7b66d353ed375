//! Modes, and the users and groups that they name. Each system adds its own access control lists.

#[cfg(target_vendor = "apple")]
mod apple;
#[cfg(not(target_vendor = "apple"))]
mod linux;
mod users;

use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

#[cfg(target_vendor = "apple")]
use apple as system;
#[cfg(not(target_vendor = "apple"))]
use linux as system;

use super::{Access, Audience, Party, Permissions};

const READ: u32 = 0o4;
const SEARCH: u32 = 0o1;
const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;
const USUAL_UMASK: u32 = 0o022;

/// A group.
pub type Account = u32;

/// What the mode says, whatever a list may add.
#[derive(Clone, Debug)]
pub struct Native {
    mode: u32,
    readers: Audience,
}

/// What is being described.
#[derive(Clone, Copy)]
enum Subject<'a> {
    File(&'a File),
    Path(&'a Path),
}

pub fn of_file(file: &File) -> io::Result<Permissions> {
    describe(Subject::File(file), &file.metadata()?)
}

pub fn of_path(path: &Path, metadata: &Metadata) -> io::Result<Permissions> {
    describe(Subject::Path(path), metadata)
}

fn describe(subject: Subject, file: &Metadata) -> io::Result<Permissions> {
    // A link cannot be changed, whatever its mode says.
    let mode = if file.is_symlink() { 0o755 } else { file.mode() };
    let writers = match (mode & OTHERS_WRITE != 0, mode & GROUP_WRITES != 0) {
        (true, _) => Party::Everyone,
        (false, true) => users::party_of_group(file.gid()),
        (false, false) => Party::ThisUser,
    };
    let right = if file.is_dir() { SEARCH } else { READ };
    let readers = match (mode >> 3 & right != 0, mode & right != 0) {
        (true, true) => Audience::Everyone,
        (true, false) => Audience::Only(vec![super::Account(file.gid())]),
        (false, _) => Audience::NOBODY,
    };
    let mut permissions = Permissions {
        owner: users::party_of_user(file.uid()),
        writers,
        replacers: if mode & STICKY != 0 { Party::ThisUser } else { writers },
        readers: readers.clone(),
        is_private: mode & 0o077 == 0,
        native: Native { mode, readers },
    };
    if !file.is_symlink() {
        system::apply_acl(subject, &mut permissions)?;
    }
    Ok(permissions)
}

pub fn copy_to(native: &Native, file: &File) -> io::Result<()> {
    file.set_permissions(fs::Permissions::from_mode(native.mode))
}

pub fn share(file: &File, readers: &Audience, _: &Path, old: Option<&Permissions>) -> io::Result<()> {
    let most = match readers.and(old.map_or(&Audience::Everyone, |old| &old.native.readers)) {
        Audience::Everyone => 0o755,
        Audience::Only(groups)
            if groups.first().is_some_and(|group| fchown(file, None, Some(group.0)).is_ok()) =>
        {
            system::remove_acl(file);
            0o750
        }
        Audience::Only(_) => 0o700,
    };
    let usual = old.map_or_else(|| 0o666 & !system::umask().unwrap_or(USUAL_UMASK), |old| old.native.mode);
    file.set_permissions(fs::Permissions::from_mode(usual & most))
}

pub fn create_file(path: &Path, access: Access) -> io::Result<File> {
    let mode = if access == Access::Private { 0o600 } else { 0o644 };
    #[cfg(target_vendor = "apple")]
    if apple::would_inherit(path) {
        return apple::create_file(path, mode);
    }
    File::options().read(true).write(true).create_new(true).mode(mode).open(path)
}

pub fn create_folder(path: &Path, access: Access) -> io::Result<()> {
    let mode = if access == Access::Private { 0o700 } else { 0o755 };
    #[cfg(target_vendor = "apple")]
    if apple::would_inherit(path) {
        return apple::create_folder(path, mode);
    }
    DirBuilder::new().mode(mode).create(path)
}

pub fn make_private(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
    File::open(folder).map(|folder| system::remove_acl(&folder))
}

pub fn user_id() -> io::Result<String> {
    Ok(users::user().to_string())
}
