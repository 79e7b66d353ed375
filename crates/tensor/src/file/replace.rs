//! Writing a file so that a reader sees the old contents or the new, and never a part.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

const TEMPORARY_PREFIX: &str = ".precast-";

/// The next contents of a file. Dropped before [`Replacement::commit`], it leaves no trace.
#[derive(Debug)]
pub struct Replacement {
    file: BufWriter<File>,
    /// The temporary file and the one that it will replace. A device or a pipe has no contents
    /// to keep and must not be renamed over, so it is written directly.
    rename: Option<(TempPath, PathBuf)>,
}

impl Replacement {
    /// Starts to replace `path`, or where that is a link, the file that it leads to.
    pub fn of(path: &Path) -> io::Result<Self> {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Ok(Self { file: BufWriter::new(File::options().write(true).open(path)?), rename: None });
        }
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // `make_in` leaves the permissions to the umask, as for any other new file.
        let temporary = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .make_in(folder, |name| File::create_new(name))?;
        let (file, temporary) = temporary.into_parts();
        if let Some(old) = old {
            // Some file systems have no permissions to keep.
            file.set_permissions(old.permissions()).ok();
        }
        Ok(Self { file: BufWriter::new(file), rename: Some((temporary, path)) })
    }

    /// Whether `path` is the temporary file of a replacement, which a killed process leaves behind.
    pub fn is_temporary(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()))
    }

    /// Waits until all that was written is on the disk, which is when a full one may first show.
    pub fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        if self.rename.is_some() { self.file.get_ref().sync_data() } else { Ok(()) }
    }

    /// Puts the new contents in the old ones' place.
    pub fn commit(mut self) -> io::Result<()> {
        self.sync()?;
        self.commit_unsynced()
    }

    /// [`commit`](Self::commit) without waiting for the disk, so a power cut can leave a part.
    pub fn commit_unsynced(mut self) -> io::Result<()> {
        self.file.flush()?;
        self.rename
            .map_or(Ok(()), |(temporary, path)| temporary.persist(path).map_err(|failure| failure.error))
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
