//! Folders for temporary files, which show a model and may hold code.

use std::path::{Path, PathBuf};
use std::{fs, io};

use precast_os::permissions::{Access, Party, Permissions, create_folder, create_folders, user_id};

use crate::writers::{Role, walk};

/// The folders for temporary files, best first, without those in which another user could
/// replace one of this user's files. One that is missing stays, so that an error can name it.
pub fn temporary_folders() -> impl Iterator<Item = PathBuf> {
    precast_os::folders::temporary().into_iter().filter(|folder| match walk(folder, Role::Ancestor) {
        Ok(verdict) => verdict.is_ok(),
        Err(error) => error.kind() != io::ErrorKind::PermissionDenied,
    })
}

/// A folder that no other user can enter. It is removed when it is dropped, with all that is in it.
#[derive(Debug)]
pub struct PrivateFolder(PathBuf);

impl PrivateFolder {
    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

/// Makes one in `parent`, under a new name that starts with `prefix`.
pub fn private_folder_in(parent: &Path, prefix: &str) -> io::Result<PrivateFolder> {
    let create = |path: &Path| create_folder(path, Access::Private);
    let made = tempfile::Builder::new().prefix(prefix).disable_cleanup(true).make_in(parent, create)?;
    Ok(PrivateFolder(made.path().into()))
}

/// A folder among the temporary files that no other user can enter, and that is the same in each of this
/// user's processes.
pub fn lasting_private_folder(name: &str) -> io::Result<PathBuf> {
    let parent = temporary_folders().next();
    let parent = parent.ok_or_else(|| io::Error::other("other users could replace temporary files"))?;
    let path = parent.join(format!("{name}-{}", user_id()?));
    create_folders(&path, Access::Private)?;
    let metadata = fs::symlink_metadata(&path)?;
    let found = Permissions::of_path(&path, &metadata)?;
    match metadata.is_dir() && found.owner <= Party::System && found.is_private {
        true => Ok(path),
        false => Err(io::Error::other(format!("{} is not private", path.display()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check_path;

    #[test]
    fn a_private_folder_is_trusted_and_goes_with_its_files() {
        let folder = private_folder_in(&temporary_folders().next().unwrap(), "precast-test-").unwrap();
        let path = folder.path().to_owned();
        assert!(Permissions::of_path(&path, &fs::metadata(&path).unwrap()).unwrap().is_private);
        assert_eq!(check_path(&path).unwrap(), Ok(()));
        assert_eq!(check_path(&path.canonicalize().unwrap()).unwrap(), Ok(()));
        fs::write(path.join("file"), "").unwrap();
        drop(folder);
        assert!(!path.exists());
    }

    #[test]
    fn a_lasting_folder_is_found_again_unless_others_can_enter_it() {
        let name = format!("precast-test-{}", std::process::id());
        let folder = PrivateFolder(lasting_private_folder(&name).unwrap());
        assert_eq!(lasting_private_folder(&name).unwrap(), folder.path());
        #[cfg(unix)]
        {
            fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o750)).unwrap();
            assert!(lasting_private_folder(&name).unwrap_err().to_string().contains("is not private"));
        }
    }
}
