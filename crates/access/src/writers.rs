//! Finds whether anyone but this user and the system could have written a file that holds code.

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};
use std::{fmt, io};

use precast_os::files::{canonicalize, link_target};
use precast_os::permissions::{HIDES_SYSTEM_FOLDERS, Party, Permissions};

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
pub(crate) enum Role {
    /// Nobody else can change it.
    Own,
    /// Nobody else can move what is in it, as in /tmp.
    Ancestor,
}

fn judge(
    path: &Path,
    permissions: io::Result<Permissions>,
    role: Role,
    is_link: bool,
) -> Result<(), Untrusted> {
    let untrusted = |reason| Err(Untrusted { path: path.into(), reason });
    let Ok(Permissions { owner, writers, replacers, .. }) = permissions else {
        return untrusted("has permissions that cannot be read");
    };
    if owner == Party::Everyone {
        return untrusted("belongs to every user, as on a disk that has no permissions");
    }
    if owner > if role == Role::Ancestor { Party::Host } else { Party::System } {
        return untrusted("belongs to another user");
    }
    match if role == Role::Ancestor && !is_link { replacers } else { writers } {
        Party::ThisUser | Party::System => Ok(()),
        Party::Host | Party::Others => untrusted("can be written by other users"),
        Party::Everyone => untrusted("can be written by every user"),
    }
}

/// Checks who could have written the contents of `file`, which was opened as `path`.
pub fn check_file(file: &File, path: &Path) -> Result<(), Untrusted> {
    judge(path, Permissions::of_file(file), Role::Own, false)
}

/// Checks a file or a folder, and every folder and link on the way to it, so that nobody else can
/// change what `path` leads to. The outer error says that some part is missing or cannot be seen,
/// and then all before that part are trusted.
pub fn check_path(path: &Path) -> io::Result<Result<(), Untrusted>> {
    walk(path, Role::Own)
}

/// From the top down, so that nobody else can change a step once the one above has passed.
pub(crate) fn walk(path: &Path, last: Role) -> io::Result<Result<(), Untrusted>> {
    let mut reached = PathBuf::new();
    let path = std::path::absolute(path)?;
    let mut steps = path.components().peekable();
    while let Some(step) = steps.next() {
        reached.push(step);
        let is_last = steps.peek().is_none();
        // Without the separator that follows it, `C:` is not the drive's root.
        if matches!(step, Component::Prefix(_)) && !is_last {
            continue;
        }
        let role = if is_last { last } else { Role::Ancestor };
        let file = match fs::symlink_metadata(&reached) {
            Err(error)
                if HIDES_SYSTEM_FOLDERS && !is_last && error.kind() == io::ErrorKind::PermissionDenied =>
            {
                continue;
            }
            file => file?,
        };
        let mut verdict = judge(&reached, Permissions::of_path(&reached, &file), role, file.is_symlink());
        if verdict.is_ok()
            && let Some(target) = link_target(&reached, &file)?
        {
            // This fails if links go round in a circle.
            fs::metadata(&reached)?;
            verdict = walk(&target, role)?;
            reached = canonicalize(&reached)?;
        }
        if verdict.is_err() {
            return Ok(verdict);
        }
    }
    Ok(Ok(()))
}

#[cfg(all(test, unix))]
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
        if precast_os::permissions::user_id().unwrap() == "0" {
            chmod("a/b", 0o775);
            assert_eq!(blamed("a/b"), None);
            chown(top.join("a/b"), None, Some(STRANGER)).unwrap();
            assert_eq!(blamed("a/b/code").as_deref(), Some("a/b"));
            lchown(top.join("link"), Some(STRANGER), None).unwrap();
            assert_eq!(blamed("link/code").as_deref(), Some("link"));
        }
    }
}
