//! Lets no more users read a file than can read those that it was made from.

use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::linux as os;

const READ: u32 = 0o4;
const SEARCH: u32 = 0o1;
const USUAL_UMASK: u32 = 0o022;

/// Who may do something, as far as a mode can say it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Class {
    #[default]
    Owner,
    Group(u32),
    Everyone,
}

impl Class {
    fn of(file: &Metadata, right: u32, has_acl: bool) -> Self {
        match (file.mode() >> 3 & right != 0 && !has_acl, file.mode() & right != 0) {
            (true, true) => Self::Everyone,
            (true, false) => Self::Group(file.gid()),
            (false, _) => Self::Owner,
        }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Everyone, class) | (class, Self::Everyone) => class,
            _ if self == other => self,
            _ => Self::Owner,
        }
    }
}

/// The users who can read some data. By default that is this user alone.
#[derive(Clone, Debug, Default)]
pub struct Readers {
    files: Class,
    /// The folders above its files that some users cannot enter.
    folders: Vec<(PathBuf, Class)>,
}

impl Readers {
    /// For data that is no secret.
    pub const EVERYONE: Self = Self { files: Class::Everyone, folders: Vec::new() };

    /// Those of `file`, which was opened as `path`. A pipe has only this user.
    pub fn of(file: &File, path: &Path) -> Self {
        let find = || {
            let (metadata, path) =
                (file.metadata().ok().filter(Metadata::is_file)?, path.canonicalize().ok()?);
            let mut folders = Vec::new();
            for folder in path.ancestors().skip(1) {
                let class = Class::of(&fs::metadata(folder).ok()?, SEARCH, os::path_has_acl(folder));
                folders.extend((class != Class::Everyone).then(|| (folder.to_owned(), class)));
            }
            Some(Self { files: Class::of(&metadata, READ, os::file_has_acl(file)), folders })
        };
        find().unwrap_or_default()
    }

    /// Those who can read both.
    pub fn and(mut self, other: &Self) -> Self {
        self.folders.extend_from_slice(&other.folders);
        Self { files: self.files.and(other.files), ..self }
    }

    /// Lets them read `file`, which lies in `folder`, as far as the umask or the `old` file that it
    /// replaces would let them. Only its owner can write it.
    ///
    /// A new file should be made with mode 0600, since whoever opens it earlier can go on reading.
    /// Some file systems have no modes, so a refusal is no error.
    pub fn grant(&self, file: &File, folder: &Path, old: Option<&Metadata>) {
        // A folder that is above the new file too keeps the same users from both.
        let folder = folder.canonicalize().unwrap_or_default();
        let apart = self.folders.iter().filter(|(closed, _)| !folder.starts_with(closed));
        let class = apart.fold(self.files, |class, (_, other)| class.and(*other));
        let class = class.and(old.map_or(Class::Everyone, |old| Class::of(old, READ, false)));
        let most = match class {
            Class::Everyone => 0o755,
            Class::Group(group) if fchown(file, None, Some(group)).is_ok() => {
                os::remove_acl(file);
                0o750
            }
            _ => 0o700,
        };
        let usual = old.map_or_else(|| 0o666 & !os::umask().unwrap_or(USUAL_UMASK), Metadata::mode);
        file.set_permissions(Permissions::from_mode(usual & most)).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Tree(tempfile::TempDir);

    impl Tree {
        fn folder(&self, name: &str, mode: u32) -> &Self {
            fs::create_dir(self.0.path().join(name)).unwrap();
            fs::set_permissions(self.0.path().join(name), Permissions::from_mode(mode)).unwrap();
            self
        }

        fn file(&self, name: &str, mode: u32) -> File {
            let file = File::create(self.0.path().join(name)).unwrap();
            file.set_permissions(Permissions::from_mode(mode)).unwrap();
            file
        }

        fn readers(&self, name: &str, mode: u32) -> Readers {
            Readers::of(&self.file(name, mode), &self.0.path().join(name))
        }

        /// The mode of a file in `folder` that replaces one of mode `old`.
        fn granted(&self, readers: &Readers, folder: &str, old: u32) -> u32 {
            let (old, new) = (self.file("old", old).metadata().unwrap(), self.file("new", 0o600));
            readers.grant(&new, &self.0.path().join(folder), Some(&old));
            new.metadata().unwrap().mode() & 0o777
        }
    }

    #[test]
    fn a_copy_is_no_more_readable_than_its_sources_or_the_file_that_it_replaces() {
        let tree = Tree(tempfile::tempdir().unwrap());
        for (source, old, expected) in [
            (0o644, 0o666, 0o644),
            (0o640, 0o666, 0o640),
            (0o600, 0o666, 0o600),
            (0o604, 0o666, 0o600),
            (0o644, 0o640, 0o640),
            (0o644, 0o600, 0o600),
        ] {
            assert_eq!(tree.granted(&tree.readers("model", source), "", old), expected, "{source:o} {old:o}");
        }
        let both = tree.readers("model", 0o644).and(&tree.readers("weights", 0o600));
        assert_eq!(tree.granted(&both, "", 0o644), 0o600);
        assert_eq!(Class::Group(1).and(Class::Group(2)), Class::Owner);
    }

    #[test]
    fn a_closed_folder_counts_unless_the_copy_is_in_it_too() {
        let tree = Tree(tempfile::tempdir().unwrap());
        tree.folder("closed", 0o700).folder("closed/open", 0o755).folder("team", 0o750);
        let hidden = tree.readers("closed/open/model", 0o644);
        assert_eq!(
            ["", "team", "closed"].map(|place| tree.granted(&hidden, place, 0o644)),
            [0o600, 0o600, 0o644]
        );
        assert_eq!(tree.granted(&tree.readers("team/model", 0o644), "", 0o644), 0o640);
    }
}
