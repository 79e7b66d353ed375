//! Lets no more users read a file than can read those that it was made from.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use precast_os::files::Kind;
use precast_os::permissions::{Audience, Permissions, share};

/// The users who can read some data. By default that is this user alone.
#[derive(Clone, Debug)]
pub struct Readers {
    files: Audience,
    /// The folders above its files that some users cannot enter.
    folders: Vec<(PathBuf, Audience)>,
}

impl Default for Readers {
    fn default() -> Self {
        Self { files: Audience::NOBODY, folders: Vec::new() }
    }
}

impl Readers {
    /// For data that is no secret.
    pub const EVERYONE: Self = Self { files: Audience::Everyone, folders: Vec::new() };

    /// Those of `file`, which was opened as `path`. A pipe has only this user.
    pub fn of(file: &File, path: &Path) -> Self {
        let find = || {
            Kind::of(file).ok()?.regular()?;
            let (path, mut folders) = (path.canonicalize().ok()?, Vec::new());
            for folder in path.ancestors().skip(1) {
                let readers = Permissions::of_path(folder, &fs::metadata(folder).ok()?).ok()?.readers;
                folders.extend((readers != Audience::Everyone).then(|| (folder.to_owned(), readers)));
            }
            Some(Self { files: Permissions::of_file(file).ok()?.readers, folders })
        };
        find().unwrap_or_default()
    }

    /// Those who can read both.
    pub fn and(mut self, other: &Self) -> Self {
        self.folders.extend_from_slice(&other.folders);
        Self { files: self.files.and(&other.files), ..self }
    }

    /// Lets them read `file`, which lies in `folder`, as far as any new file there or the `old` file that it
    /// replaces would let them. Only its owner can write it.
    ///
    /// A new file should be made private, since whoever opens it earlier can go on reading.
    /// Some file systems have no permissions, so a refusal is no error.
    pub fn grant(&self, file: &File, folder: &Path, old: Option<&Permissions>) {
        // A folder that is above the new file too keeps the same users from both.
        let resolved = folder.canonicalize().unwrap_or_default();
        let apart = self.folders.iter().filter(|(closed, _)| !resolved.starts_with(closed));
        let readers = apart.fold(self.files.clone(), |readers, (_, others)| readers.and(others));
        share(file, &readers, folder, old).ok();
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    use super::*;

    struct Tree(tempfile::TempDir);

    impl Tree {
        fn folder(&self, name: &str, mode: u32) -> &Self {
            fs::create_dir(self.0.path().join(name)).unwrap();
            fs::set_permissions(self.0.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
            self
        }

        fn file(&self, name: &str, mode: u32) -> File {
            let file = File::create(self.0.path().join(name)).unwrap();
            file.set_permissions(fs::Permissions::from_mode(mode)).unwrap();
            file
        }

        fn readers(&self, name: &str, mode: u32) -> Readers {
            Readers::of(&self.file(name, mode), &self.0.path().join(name))
        }

        /// The mode of a file in `folder` that replaces one of mode `old`.
        fn granted(&self, readers: &Readers, folder: &str, old: u32) -> u32 {
            let (old, new) = (Permissions::of_file(&self.file("old", old)).unwrap(), self.file("new", 0o600));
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

        // Only root can give a file to any group.
        let theirs = tree.file("theirs", 0o640);
        if fchown(&theirs, None, Some(54321)).is_ok() {
            let both = Readers::of(&theirs, &tree.0.path().join("theirs")).and(&tree.readers("model", 0o640));
            assert_eq!(tree.granted(&both, "", 0o644), 0o600);
        }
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
