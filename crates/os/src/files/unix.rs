//! Files on Linux, Android and Apple's systems.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use fs::canonicalize;

use super::Kind;

/// A device and an inode.
pub type Identity = (u64, u64);

pub fn kind(file: &File) -> io::Result<Kind> {
    Ok(match file.metadata()? {
        metadata if metadata.is_file() => Kind::Regular(metadata),
        metadata if metadata.file_type().is_char_device() => Kind::Device,
        _ => Kind::Other,
    })
}

pub fn identity_of_file(file: &File, _: &Path) -> io::Result<Identity> {
    file.metadata().map(|file| (file.dev(), file.ino()))
}

pub fn identity_of_path(path: &Path) -> io::Result<Identity> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}

pub fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(bytes, offset)
}

pub fn touch(file: &File) -> io::Result<()> {
    file.set_modified(SystemTime::now())
}

#[cfg(not(target_vendor = "apple"))]
pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes)?)
}

#[cfg(target_vendor = "apple")]
pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    let mut request = libc::fstore_t {
        fst_flags: libc::F_ALLOCATEALL,
        fst_posmode: libc::F_PEOFPOSMODE,
        fst_offset: 0,
        fst_length: bytes.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?,
        fst_bytesalloc: 0,
    };
    // SAFETY: the file is open, and this command takes an `fstore_t`.
    match unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), libc::F_PREALLOCATE, &raw mut request) }
    {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

pub fn link_target(path: &Path, metadata: &Metadata) -> io::Result<Option<PathBuf>> {
    metadata.is_symlink().then(|| Ok(path.with_file_name(fs::read_link(path)?))).transpose()
}

pub fn path_from_bytes(bytes: &[u8]) -> Option<&Path> {
    Some(OsStr::from_bytes(bytes).as_ref())
}

pub fn is_device_name(_: &Path) -> bool {
    false
}
