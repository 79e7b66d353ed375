//! Loads a shared library from its bytes, and finds the kernels in it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use precast_access::temporary_folders;
use precast_device::{Code, DeviceError, Kernel, Module, Result};
use tempfile::NamedTempFile;

use crate::{abi, os};

struct Library {
    handle: libloading::Library,
    /// The file in memory stays open, for a debugger that attaches later.
    _file: Option<File>,
}

/// The CPU's form of a [`Kernel`].
pub struct EntryPoint {
    pub function: abi::Function,
    _library: Arc<Library>,
}

/// The system's loader takes only a path, so each of these first gives the bytes one.
///
/// # Safety
/// The library's initialisers run.
impl Library {
    unsafe fn open(path: &Path, file: Option<File>) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self { handle: unsafe { os::open_library(path) }.map_err(io::Error::other)?, _file: file })
    }

    unsafe fn from_memory(image: &[u8]) -> io::Result<Self> {
        let (file, path) = os::anonymous_file(image)?;
        // SAFETY: the caller's promise.
        unsafe { Self::open(&path, Some(file)) }
    }

    /// The file is removed as soon as it is loaded.
    unsafe fn from_file_in(folder: &Path, image: &[u8]) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::open(temporary(folder, image)?.path(), None) }
    }

    unsafe fn new(code: Code<'_>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            // `perf report` reads the library after the process has ended.
            if !code.sources.is_empty()
                && let Ok(library) = write_for_debuggers(code).and_then(|path| Self::open(&path, None))
            {
                return Ok(library);
            }
            // Some sandboxes have no `/proc`, or forbid code in a file in memory.
            Self::from_memory(code.image).or_else(|why| {
                let folder = temporary_folders().next().ok_or(io::ErrorKind::PermissionDenied.into());
                folder.and_then(|folder| Self::from_file_in(&folder, code.image)).map_err(|second| {
                    DeviceError::Load(format!("from memory: {why}; from a file in $TMPDIR: {second}"))
                })
            })
        }
    }
}

fn temporary(folder: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("precast-").rand_bytes(12).tempfile_in(folder)?;
    file.write_all(contents)?;
    Ok(file)
}

/// Writes the library and its sources to a folder named after its contents, and returns its path.
fn write_for_debuggers(code: Code<'_>) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    code.image.hash(&mut hasher);
    let folder = os::private_folder("precast-debug")?.join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(&folder)?;
    let write = |name: &Path, contents: &[u8]| {
        let path = folder.join(name.file_name().ok_or(io::ErrorKind::InvalidFilename)?);
        // Another process may have the file mapped, so it is replaced and never written over.
        if !fs::read(&path).is_ok_and(|found| found == contents) {
            temporary(&folder, contents)?.persist(&path)?;
        }
        io::Result::Ok(path)
    };
    for source in code.sources {
        write(source.name.as_ref(), &source.text)?;
    }
    write("kernels.so".as_ref(), code.image)
}

/// # Safety
/// The code must keep to the kernel ABI.
pub unsafe fn load(code: Code<'_>) -> Result<Module> {
    // SAFETY: the caller's promise.
    let library = Arc::new(unsafe { Library::new(code) }?);
    let resolve = |name: &String| {
        // SAFETY: the caller's promise gives the type, and the entry point keeps the library loaded.
        let function = unsafe { library.handle.get::<abi::Function>(name.as_bytes()) };
        let function = *function.map_err(|_| DeviceError::Load(format!("it has no entry point {name:?}")))?;
        Ok(Arc::new(EntryPoint { function, _library: library.clone() }) as Kernel)
    };
    Ok(Module {
        kernels: code.entry_points.iter().map(resolve).collect::<Result<_>>()?,
        build_log: String::new(),
    })
}

#[cfg(test)]
#[path = "../tests/cpu/cc.rs"]
mod cc;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_loaded_from_a_folder_that_is_then_left_empty() {
        let (folder, image) = (tempfile::tempdir().unwrap(), cc::build("KERNEL(idle) {}"));
        // SAFETY: the library has no initialiser, and the kernel is not called.
        unsafe {
            let library = Library::from_file_in(folder.path(), &image).unwrap();
            assert!(library.handle.get::<abi::Function>(b"idle").is_ok());
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}
