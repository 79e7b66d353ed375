//! Maps a file into memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytes::Bytes;

/// The bytes of a file: mapped, or read if it is something that cannot be, such as a pipe.
///
/// While they are in use the file may be removed or replaced, as `precast compile` replaces it, but
/// must not be written to or cut short.
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    let mut file = File::open(path)?;
    // SAFETY: see above. No system lets a reader enforce it.
    match unsafe { memmap2::Mmap::map(&file) } {
        Ok(map) if !map.is_empty() => Ok(Bytes::from_owner(map)),
        _ => {
            let mut contents = Vec::new();
            file.read_to_end(&mut contents)?;
            Ok(contents.into())
        }
    }
}
