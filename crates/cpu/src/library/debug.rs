//! Shows a library that has debug information to debuggers and profilers.
//!
//! They learn of code from the system's loader, and `perf report` reads it after the process has
//! ended. So such a library is written to a lasting folder, and the system loads it from there.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use libloading::Library;
use precast_device::Code;
use tempfile::NamedTempFile;

/// The address that `offsets`, those of the entry points, count from. There is none if the code has
/// no sources, or the system cannot load it.
///
/// # Safety
/// The library's initialisers run.
pub unsafe fn load(code: Code<'_>, offsets: &[usize]) -> Option<(*const u8, Library)> {
    if code.sources.is_empty() || !precast_os::code::LOADS_ELF {
        return None;
    }
    // SAFETY: the caller's promise, and a symbol is taken only as an address.
    unsafe {
        let library = Library::new(write(code).ok()?).ok()?;
        let first = *library.get::<*const u8>(code.entry_points.first()?.as_bytes()).ok()?;
        Some((first.wrapping_sub(offsets[0]), library))
    }
}

/// Writes the library and its sources to a folder named after its contents, and returns its path.
fn write(code: Code<'_>) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    code.image.hash(&mut hasher);
    let folder =
        precast_access::lasting_private_folder("precast-debug")?.join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(&folder)?;
    let write = |name: &Path, contents: &[u8]| {
        let path = folder.join(name.file_name().ok_or(io::ErrorKind::InvalidFilename)?);
        // Another process may have the file mapped, so it is replaced and never written over.
        if !fs::read(&path).is_ok_and(|found| found == contents) {
            let mut file = NamedTempFile::new_in(&folder)?;
            file.write_all(contents)?;
            file.persist(&path)?;
        }
        io::Result::Ok(path)
    };
    for source in code.sources {
        write(source.name.as_ref(), &source.text)?;
    }
    write("kernels.so".as_ref(), code.image)
}
