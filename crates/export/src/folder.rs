//! Puts an export on the disk in place of the last one, and leaves the user's own files alone.

use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use bytes::Bytes;
use precast_access::{Readers, private_folder_in};
use precast_artifact::Artifact;
use precast_os::files::is_ordinary_name;
use precast_os::permissions::{Access, Permissions, create_file};

use crate::Error;

/// The list of what the last export wrote: a heading with the list's version, then a path a line.
const MANIFEST: &str = ".precast-export";
const HEADING: &str = "# precast export 1: the next export here replaces or removes these files";

/// A path inside the folder, and the file's text.
pub(crate) type File = (String, String);

/// What a file holds. An artifact is written a section at a time, so that its weights are not copied.
pub(crate) enum Contents {
    Bytes(Bytes),
    Artifact(Artifact),
}

impl From<String> for Contents {
    fn from(text: String) -> Self {
        Self::Bytes(text.into())
    }
}

impl Contents {
    fn write(&self, mut file: impl Write) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => file.write_all(bytes),
            Self::Artifact(artifact) => artifact.write(io::BufWriter::new(file)),
        }
    }
}

/// The files of an export.
pub struct Folder {
    pub(crate) files: Vec<(String, Contents)>,
}

impl Folder {
    /// Writes the files, for `readers` alone, into `root`, which is made if it is missing. All are first written aside,
    /// so that a full disk leaves what was there. It gives the names of the last export's files that it removed.
    pub fn write(&self, root: &Path, readers: &Readers) -> Result<Vec<String>, Error> {
        let old = written_before(root);
        for (name, _) in &self.files {
            let path = root.join(name);
            let is_ours = old.contains(name) && !path.is_dir();
            let blocked = path.ancestors().skip(1).find(|parent| parent.exists() && !parent.is_dir());
            if let Some(path) = blocked.or((path.symlink_metadata().is_ok() && !is_ours).then_some(&path)) {
                return Err(Error::InTheWay { path: path.into() });
            }
        }
        let missing: Vec<_> = root.ancestors().take_while(|folder| !folder.exists()).collect();
        self.replace(root, &old, readers).map_err(|cause| {
            missing.iter().for_each(|folder| drop(fs::remove_dir(folder)));
            Error::Io { path: root.into(), cause }
        })
    }

    fn replace(&self, root: &Path, old: &[String], readers: &Readers) -> io::Result<Vec<String>> {
        fs::create_dir_all(root)?;
        let aside = private_folder_in(root, ".precast-")?;
        let names: Vec<&str> = self.files.iter().map(|(name, _)| name.as_str()).collect();
        let stale: Vec<&str> = old
            .iter()
            .map(String::as_str)
            .filter(|name| !names.contains(name) && root.join(name).is_file())
            .collect();
        let list =
            |names: &[&str]| (MANIFEST.to_owned(), format!("{HEADING}\n{}\n", names.join("\n")).into());
        // Until the end the list has both exports' files, so one that is cut short is still cleared up.
        let (both, last) = (list(&[&names[..], &stale].concat()), list(&names));
        let files: Vec<&(String, Contents)> = [&both].into_iter().chain(&self.files).chain([&last]).collect();
        // Each has its own name already, in case the file system refuses that.
        let staged = |number: usize| aside.path().join(number.to_string()).join(&files[number].0);
        for (number, (name, contents)) in files.iter().enumerate() {
            let (path, old) = (staged(number), root.join(name));
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let file = create_file(&path, Access::Private)?;
            let old = fs::metadata(&old).ok().map(|metadata| Permissions::of_path(&old, &metadata));
            if let Ok(old) = old.transpose() {
                readers.grant(&file, root, old.as_ref());
            }
            contents.write(file)?;
        }

        for (number, (name, _)) in files.iter().enumerate() {
            if number == files.len() - 1 {
                stale.iter().try_for_each(|name| fs::remove_file(root.join(name)))?;
            }
            let path = root.join(name);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::rename(staged(number), path)?;
        }
        Ok(stale.into_iter().map(str::to_owned).collect())
    }
}

/// The files that an export into `root` may replace or remove.
pub fn exported_files(root: &Path) -> Vec<PathBuf> {
    written_before(root).iter().map(String::as_str).chain([MANIFEST]).map(|name| root.join(name)).collect()
}

/// The files that the manifest in `root` lists, as far as they lie inside it. Those in a folder that
/// has since become a link to another place are someone else's.
fn written_before(root: &Path) -> Vec<String> {
    let text = fs::read_to_string(root.join(MANIFEST)).unwrap_or_default();
    let is_inside = |name: &&str| {
        let mut folders = Path::new(name).ancestors().skip(1).filter(|folder| *folder != Path::new(""));
        is_ordinary_name(name)
            && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
            && !folders.any(|folder| root.join(folder).is_symlink())
    };
    let names = text.lines().filter(|line| !line.starts_with('#') && !line.is_empty());
    names.filter(is_inside).map(str::to_owned).collect()
}
