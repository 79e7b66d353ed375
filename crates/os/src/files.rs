//! Files and paths, where the standard library has no portable call.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
pub(crate) mod windows;

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

#[cfg(unix)]
use unix as system;
#[cfg(windows)]
use windows as system;

/// What an open file is.
#[derive(Debug)]
pub enum Kind {
    /// A file with a length, which can be read at any offset.
    Regular(Metadata),
    /// A terminal or the like, which may have no end.
    Device,
    /// A pipe, a socket or a folder.
    Other,
}

impl Kind {
    /// That of `file`. On Windows, [`Metadata::is_file`] is true of a pipe too.
    pub fn of(file: &File) -> io::Result<Self> {
        system::kind(file)
    }

    /// The length and times of a regular file.
    pub fn regular(self) -> Option<Metadata> {
        if let Self::Regular(metadata) = self { Some(metadata) } else { None }
    }
}

/// What all the paths to one file have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity(system::Identity);

impl Identity {
    /// That of `file`, which was opened as `path`.
    pub fn of_file(file: &File, path: &Path) -> io::Result<Self> {
        system::identity_of_file(file, path).map(Self)
    }

    /// That of the file that `path` leads to, which need not be readable.
    pub fn of_path(path: &Path) -> io::Result<Self> {
        system::identity_of_path(path).map(Self)
    }
}

/// Fills `bytes` from `offset` on. Threads may do so at once, but it may move the file's cursor.
pub fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    system::read_exact_at(file, bytes, offset)
}

/// Sets the time of change to now, even if `file` is open only for reading.
pub fn touch(file: &File) -> io::Result<()> {
    system::touch(file)
}

/// Sets aside room for `bytes` bytes in an empty file, where the file system can. It fails only if there is none.
pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    match system::reserve(file, bytes) {
        Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) => Err(error),
        _ => Ok(()),
    }
}

/// A new file in `folder` that vanishes with this process unless it is [given a name](give_name).
/// Only Linux has those.
pub fn nameless_file(folder: &Path, is_private: bool) -> Option<File> {
    nameless::create(folder, if is_private { 0o600 } else { 0o666 })
}

/// Names a file that [`nameless_file`] made.
pub fn give_name(file: &File, name: &Path) -> io::Result<()> {
    nameless::link(file, name)
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, PathBuf, io};

    fn path_of(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }

    pub fn create(folder: &Path, mode: u32) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok()?.into();
        path_of(&file).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, path_of(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

/// Android has such files too, but lets no app make the link that names one.
#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub fn create(_: &Path, _: u32) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// [`std::fs::canonicalize`], without Windows' prefix `\\?\` where the path does not need it.
/// Many programs cannot take that. To compare two paths, use the standard library's.
pub fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    system::canonicalize(path)
}

/// Where the absolute `path` leads, if it is a link or a drive that stands for a folder. `metadata` is the link's own.
pub fn link_target(path: &Path, metadata: &Metadata) -> io::Result<Option<PathBuf>> {
    system::link_target(path, metadata)
}

/// The path that a C program means by `bytes`. On Windows they must be UTF-8.
pub fn path_from_bytes(bytes: &[u8]) -> Option<&Path> {
    system::path_from_bytes(bytes)
}

/// Whether `path` is one of Windows' names for a device or a pipe, such as `NUL`. Those are in no
/// folder and have no metadata.
pub fn is_device_name(path: &Path) -> bool {
    system::is_device_name(path)
}

/// Whether it does no harm to look for `name` from a folder. On Windows a name can also give a
/// drive, a device, a file's alternate stream, or a server to which the user would then log on.
pub fn is_ordinary_name(name: &str) -> bool {
    !cfg!(windows) || !(name.starts_with(['/', '\\']) || name.contains(':') || is_device_name(name.as_ref()))
}

/// A form of `path` in which names are equal if this system's usual file system takes them for one.
pub fn fold_case(path: &Path) -> PathBuf {
    match path.to_str() {
        Some(text) if cfg!(any(windows, target_os = "macos")) => text.to_lowercase().into(),
        _ => path.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn a_file_has_one_identity_under_all_its_names() {
        let folder = tempfile::tempdir().unwrap();
        let [first, link, other] = ["first", "link", "other"].map(|name| folder.path().join(name));
        [&first, &other].into_iter().for_each(|path| fs::write(path, "same").unwrap());
        fs::hard_link(&first, &link).unwrap();
        let identity = Identity::of_file(&File::open(&first).unwrap(), &first).unwrap();
        assert_eq!([link, other].map(|path| Identity::of_path(&path).unwrap() == identity), [true, false]);
    }

    #[test]
    fn a_file_that_is_open_for_reading_can_be_touched() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let before = SystemTime::now() - Duration::from_secs(3600);
        file.as_file().set_modified(before - Duration::from_secs(3600)).unwrap();
        touch(&File::open(file.path()).unwrap()).unwrap();
        assert!(fs::metadata(file.path()).unwrap().modified().unwrap() > before);
    }

    #[test]
    fn devices_are_told_from_files() {
        let device = Path::new(if cfg!(windows) { "NUL" } else { "/dev/null" });
        assert!(matches!(Kind::of(&File::open(device).unwrap()).unwrap(), Kind::Device));
        assert!(Kind::of(&tempfile::tempfile().unwrap()).unwrap().regular().is_some());
        // These are only parsed.
        for name in ["NUL", "parts/con", "C:data", "data:stream", r"\data", "/data", r"\\server\share\data"] {
            assert_eq!(is_ordinary_name(name), cfg!(unix), "{name}");
        }
        assert!(["null", "parts/0", r"..\data"].into_iter().all(is_ordinary_name));
    }
}
