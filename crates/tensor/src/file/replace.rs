//! Writing a file so that a reader sees the old contents or the new, and never a part.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use precast_access::Readers;
use precast_os::files::{give_name, is_device_name, nameless_file, reserve};
use precast_os::permissions::{Access, Permissions, create_file};
use tempfile::{NamedTempFile, TempPath};

const TEMPORARY_PREFIX: &str = ".precast-";

/// The next contents of a file. Dropped before [`Replacement::commit`], it leaves no trace, and on
/// most of Linux's file systems neither does a process that is killed.
#[derive(Debug)]
pub struct Replacement {
    file: BufWriter<File>,
    /// The new file's name, if it has one yet, and the file that it will replace. A device or a pipe
    /// has no contents to keep and must not be renamed over, so it is written directly.
    rename: Option<(Option<TempPath>, PathBuf)>,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Has `make` put something under a new name beside `path`.
fn beside<T>(path: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .make_in(folder_of(path), make)
        .map(NamedTempFile::into_parts)
}

impl Replacement {
    /// Starts to replace `path`, or where that is a link, the file that it leads to.
    pub fn of(path: &Path) -> io::Result<Self> {
        Self::start(path, None)
    }

    /// The same, for contents that only `readers` may see.
    pub fn for_readers(path: &Path, readers: &Readers) -> io::Result<Self> {
        Self::start(path, Some(readers))
    }

    fn start(path: &Path, readers: Option<&Readers>) -> io::Result<Self> {
        let old = (!is_device_name(path)).then(|| fs::metadata(path).ok());
        let Some(old) = old.filter(|old| old.as_ref().is_none_or(Metadata::is_file)) else {
            return Ok(Self { file: BufWriter::new(File::options().write(true).open(path)?), rename: None });
        };
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        // Whoever opens the file now can read it later, so permissions that are still to be set start narrow.
        let is_private = readers.is_some() || old.is_some();
        let create = |name: &Path| {
            if is_private { create_file(name, Access::Private) } else { File::create_new(name) }
        };
        let (file, temporary) = match nameless_file(folder_of(&path), is_private) {
            Some(file) => (file, None),
            None => beside(&path, create).map(|(file, name)| (file, Some(name)))?,
        };
        match (readers, old.map(|old| Permissions::of_path(&path, &old)).transpose()) {
            (Some(readers), Ok(old)) => readers.grant(&file, folder_of(&path), old.as_ref()),
            // Some file systems have no permissions to keep.
            (None, Ok(Some(old))) => drop(old.copy_to(&file)),
            (None, Ok(None)) | (_, Err(_)) => {}
        }
        Ok(Self { file: BufWriter::new(file), rename: Some((temporary, path)) })
    }

    /// Whether `path` is the temporary file of a replacement, which a killed process may leave behind.
    pub fn is_temporary(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()))
    }

    /// Sets aside room for `bytes` bytes, where the file system can, so that a full disk shows at once.
    pub fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        reserve(self.file.get_ref(), bytes)
    }

    /// Waits until all that was written is on the disk, which is when a full one may first show.
    pub fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        if self.rename.is_some() { self.file.get_ref().sync_data() } else { Ok(()) }
    }

    /// Puts the new contents in the old ones' place.
    pub fn commit(mut self) -> io::Result<()> {
        self.sync()?;
        self.commit_unsynced().map(drop)
    }

    /// [`commit`](Self::commit) without waiting for the disk, so a power cut can leave a part. It
    /// gives the file, which others may already have replaced in turn.
    pub fn commit_unsynced(self) -> io::Result<File> {
        let file = self.file.into_inner()?;
        if let Some((temporary, path)) = self.rename {
            let name = || beside(&path, |name| give_name(&file, name)).map(|((), name)| name);
            let mut temporary = temporary.map_or_else(name, Ok)?;
            // On Windows, `TempPath::persist` cannot replace a file that someone has open.
            fs::rename(&temporary, path)?;
            temporary.disable_cleanup(true);
        }
        Ok(file)
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_private(path: &Path) -> bool {
        Permissions::of_path(path, &fs::metadata(path).unwrap()).unwrap().is_private
    }

    #[test]
    fn a_private_file_stays_so_and_nothing_is_left_beside_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("modèle");
        let starts: [&dyn Fn() -> io::Result<Replacement>; 3] = [
            &|| Replacement::for_readers(&path, &Readers::default()),
            &|| Replacement::for_readers(&path, &Readers::EVERYONE),
            &|| Replacement::of(&path),
        ];
        for (number, start) in (0..).zip(starts) {
            let mut file = start().unwrap();
            file.reserve(1).and_then(|()| file.write_all(&[number])).and_then(|()| file.commit()).unwrap();
            start().unwrap().write_all(b"dropped").unwrap();
            assert!(fs::read(&path).unwrap() == [number] && is_private(&path));
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        }
    }

    #[test]
    fn a_device_is_written_directly() {
        let mut file = Replacement::of(Path::new(if cfg!(windows) { "NUL" } else { "/dev/null" })).unwrap();
        assert!(file.rename.is_none());
        file.write_all(b"nothing").and_then(|()| file.commit()).unwrap();
    }
}
