//! A file's bytes, with no copy where the system can map them.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;

/// The contents of a file. A pipe, which cannot be mapped, is read to its end.
pub fn map(path: &Path) -> io::Result<Bytes> {
    map_open(File::open(path)?)
}

/// [`map`] for a file that is open for reading.
pub fn map_open(mut file: File) -> io::Result<Bytes> {
    // SAFETY: the mapping is read-only, and precast replaces files by renaming, which leaves a mapping
    // as it was. That nobody else rewrites a file in place while it is loaded is the caller's promise.
    if let Ok(mapping) = unsafe { Mmap::map(&file) }
        && !mapping.is_empty()
    {
        return Ok(Bytes::from_owner(mapping));
    }
    // A device such as /dev/zero has no end.
    #[cfg(unix)]
    if std::os::unix::fs::FileTypeExt::is_char_device(&file.metadata()?.file_type()) {
        return Err(io::Error::other("it is a device, not a file"));
    }
    let mut bytes = Vec::new();
    // A file that has just been written is at its end, and a pipe cannot be wound back.
    file.rewind().ok();
    file.read_to_end(&mut bytes)?;
    Ok(bytes.into())
}
