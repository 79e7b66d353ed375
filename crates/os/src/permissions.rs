//! Who may do what with a file, in terms that suit modes and access control lists alike.
//!
//! A description errs on the safe side: it may give too many writers, and too few readers.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

#[cfg(unix)]
use unix as system;
#[cfg(windows)]
use windows as system;

/// Whether a sandbox keeps programs from looking at the system's folders above their own.
pub const HIDES_SYSTEM_FOLDERS: bool = cfg!(any(target_os = "android", target_os = "ios"));

/// Some users, as they stand to this process's user, from the nearest to the farthest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    /// This user, or a group with no other member.
    ThisUser,
    /// The system and its administrators, who can do anything anyway.
    System,
    /// The owner of `/` where that is not root, as in a user namespace.
    Host,
    /// Another user, or a group.
    Others,
    /// All who can log on.
    Everyone,
}

/// A group or a user, by the system's own number for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account(system::Account);

/// Who can read a file or enter a folder, besides its owner and the system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Every user.
    Everyone,
    /// Each of these.
    Only(Vec<Account>),
}

impl Audience {
    /// The owner and the system alone.
    pub const NOBODY: Self = Self::Only(Vec::new());

    /// Those who are surely in both.
    pub fn and(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Everyone, audience) | (audience, Self::Everyone) => audience.clone(),
            (Self::Only(these), Self::Only(those)) => {
                Self::Only(these.iter().filter(|account| those.contains(account)).cloned().collect())
            }
        }
    }
}

/// Who may do what with a file, a folder or a link.
#[derive(Clone, Debug)]
pub struct Permissions {
    /// Its owner, who can change the rest.
    pub owner: Party,
    /// The farthest of the others who can change it, or add to a folder.
    pub writers: Party,
    /// The farthest of those who can move or delete what someone else has put in a folder. In
    /// `/tmp` and `C:\` all users are writers, and none of them can do that.
    pub replacers: Party,
    /// Who can read it.
    pub readers: Audience,
    /// Whether other users have no right to it at all.
    pub is_private: bool,
    native: system::Native,
}

impl Permissions {
    /// Those of an open file.
    pub fn of_file(file: &File) -> io::Result<Self> {
        system::of_file(file)
    }

    /// Those of what is at `path` and has `metadata`. A link is not followed.
    pub fn of_path(path: &Path, metadata: &Metadata) -> io::Result<Self> {
        system::of_path(path, metadata)
    }

    /// Gives them to another file, which keeps its owner.
    pub fn copy_to(&self, file: &File) -> io::Result<()> {
        system::copy_to(&self.native, file)
    }
}

/// Lets only its owner write `file`, and `readers` read it. They get no more than from the `old` file that it
/// replaces, or else from any new file in `folder`, by the umask or by what Windows has it inherit.
pub fn share(file: &File, readers: &Audience, folder: &Path, old: Option<&Permissions>) -> io::Result<()> {
    system::share(file, readers, folder, old)
}

/// What other users may do with something new, from the moment that it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing.
    Private,
    /// Read it, if they can read any new file there.
    ReadOnly,
}

/// Makes a file that is open for reading and writing. It fails if the name is taken.
pub fn create_file(path: &Path, access: Access) -> io::Result<File> {
    system::create_file(path, access)
}

/// Makes a folder. It fails if the name is taken.
pub fn create_folder(path: &Path, access: Access) -> io::Result<()> {
    system::create_folder(path, access)
}

/// Makes a folder and those above it, as far as they are missing.
pub fn create_folders(path: &Path, access: Access) -> io::Result<()> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.is_dir();
    let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
    // Another process may be making them too.
    let create =
        |folder| create_folder(folder, access).or_else(|error| folder.is_dir().then_some(()).ok_or(error));
    missing.into_iter().rev().try_for_each(create)
}

/// Takes all rights to a folder from other users.
pub fn make_private(folder: &Path) -> io::Result<()> {
    system::make_private(folder)
}

/// The system's number for this process's user, which can be part of a file's name.
pub fn user_id() -> io::Result<String> {
    system::user_id()
}
