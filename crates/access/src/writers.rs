//! Finds whether anyone but this user and root could have written a file that holds code.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use crate::linux as os;

const ROOT: u32 = 0;
const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;

/// A file or a folder that another user could have written, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Untrusted {
    path: PathBuf,
    reason: &'static str,
}

impl fmt::Display for Untrusted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path.display(), self.reason)
    }
}

impl std::error::Error for Untrusted {}

/// What is asked of a file or a folder.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Nobody else can change it.
    Own,
    /// Nobody else can move what is in it, as in /tmp.
    Ancestor,
}

fn judge(path: &Path, file: &Metadata, role: Role, has_acl: &dyn Fn() -> bool) -> Result<(), Untrusted> {
    // In a user namespace the system's folders have another owner than root: that of `/`.
    let is_systems = || role == Role::Ancestor && fs::metadata("/").is_ok_and(|top| top.uid() == file.uid());
    let is_shared = |group| has_acl() || (group != ROOT && !os::is_private_group(group));
    let reason = if ![ROOT, os::user()].contains(&file.uid()) && !is_systems() {
        "belongs to another user"
    } else if file.is_symlink() || (role == Role::Ancestor && file.mode() & STICKY != 0) {
        return Ok(());
    } else if file.mode() & OTHERS_WRITE != 0 {
        "can be written by every user"
    } else if file.mode() & GROUP_WRITES != 0 && is_shared(file.gid()) {
        "can be written by a group of users"
    } else {
        return Ok(());
    };
    Err(Untrusted { path: path.into(), reason })
}

/// Checks who could have written the contents of `file`, which was opened as `path`.
pub fn check_file(file: &File, path: &Path) -> io::Result<Result<(), Untrusted>> {
    Ok(judge(path, &file.metadata()?, Role::Own, &|| os::file_has_acl(file)))
}

/// Checks a file or a folder, and every folder and link on the way to it, so that nobody else can
/// change what `path` leads to. The outer error says that some part is missing or cannot be seen,
/// and then all before that part are trusted.
pub fn check_path(path: &Path) -> io::Result<Result<(), Untrusted>> {
    walk(path, Role::Own)
}

/// From the top down, so that nobody else can change a step once the one above has passed.
fn walk(path: &Path, last: Role) -> io::Result<Result<(), Untrusted>> {
    let mut reached = PathBuf::new();
    let path = std::path::absolute(path)?;
    let mut steps = path.components().peekable();
    while let Some(step) = steps.next() {
        let next = reached.join(step);
        let role = if steps.peek().is_some() { Role::Ancestor } else { last };
        let file = fs::symlink_metadata(&next)?;
        let mut verdict = judge(&next, &file, role, &|| os::path_has_acl(&next));
        if verdict.is_ok() && file.is_symlink() {
            // This fails if links go round in a circle.
            fs::metadata(&next)?;
            verdict = walk(&reached.join(fs::read_link(&next)?), role)?;
        }
        if verdict.is_err() {
            return Ok(verdict);
        }
        reached = if file.is_symlink() { next.canonicalize()? } else { next };
    }
    Ok(Ok(()))
}

/// The folders for temporary files, best first, without those in which another user could
/// replace one of this user's files.
pub fn temporary_folders() -> impl Iterator<Item = PathBuf> {
    let usual = [env::temp_dir(), "/dev/shm".into(), "/var/tmp".into()];
    usual.into_iter().filter(|folder| !matches!(walk(folder, Role::Ancestor), Ok(Err(_))))
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, chown, lchown, symlink};

    use super::*;

    const STRANGER: u32 = 54321;

    #[test]
    fn every_folder_and_link_on_the_way_must_be_trusted() {
        let root = tempfile::tempdir().unwrap();
        let top = root.path().canonicalize().unwrap();
        let chmod =
            |name: &str, mode| fs::set_permissions(top.join(name), Permissions::from_mode(mode)).unwrap();
        let blamed = |name: &str| {
            let untrusted = check_path(&top.join(name)).unwrap().err()?;
            Some(untrusted.path.strip_prefix(&top).unwrap().to_str().unwrap().to_owned())
        };
        fs::create_dir_all(top.join("a/b")).unwrap();
        fs::write(top.join("a/b/code"), "").unwrap();
        symlink("a/b", top.join("link")).unwrap();
        symlink("..", top.join("a/up")).unwrap();
        symlink("circle", top.join("circle")).unwrap();
        ["", "a", "a/b", "a/b/code"].into_iter().for_each(|name| chmod(name, 0o755));
        assert_eq!(["a/b/code", "link/code", "a/up/link"].map(blamed), [None, None, None]);
        assert!(check_path(&top.join("circle")).is_err() && check_path(&top.join("a/none")).is_err());

        for name in ["a", "a/b", "a/b/code"] {
            chmod(name, 0o757);
            assert_eq!(blamed("link/code").as_deref(), Some(name));
            chmod(name, 0o755);
        }
        chmod("a", 0o777);
        assert_eq!(blamed("a/up").as_deref(), Some("a"));
        chmod("a", 0o1777);
        assert_eq!([blamed("a/b"), blamed("a")], [None, Some("a".into())]);

        // Only root can give files away.
        if os::user() == ROOT {
            chmod("a/b", 0o775);
            assert_eq!(blamed("a/b"), None);
            chown(top.join("a/b"), None, Some(STRANGER)).unwrap();
            assert_eq!(blamed("a/b/code").as_deref(), Some("a/b"));
            lchown(top.join("link"), Some(STRANGER), None).unwrap();
            assert_eq!(blamed("link/code").as_deref(), Some("link"));
            assert!(os::is_private_group(ROOT) && !os::is_private_group(STRANGER));
        }
    }
}
