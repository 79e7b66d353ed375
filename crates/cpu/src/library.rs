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

/// Where a library's bytes can be put for the system's loader, which takes only a path.
#[derive(Clone, Debug)]
enum Shelf {
    /// A folder that outlasts the process, because `perf report` reads the library afterwards.
    Debug,
    Memory,
    /// A file in this folder, removed as soon as it is loaded.
    Temporary(PathBuf),
}

impl Shelf {
    /// # Safety
    /// The library's initialisers run.
    unsafe fn open(&self, code: Code<'_>) -> io::Result<Library> {
        // SAFETY: the caller's promise.
        let open = |path: &Path| unsafe { os::open_library(path) }.map_err(io::Error::other);
        match self {
            Self::Debug => Ok(Library { handle: open(&write_for_debuggers(code)?)?, _file: None }),
            Self::Memory => {
                let (file, path) = os::anonymous_file(code.image)?;
                Ok(Library { handle: open(&path)?, _file: Some(file) })
            }
            Self::Temporary(folder) => {
                Ok(Library { handle: open(temporary(folder, code.image)?.path())?, _file: None })
            }
        }
    }
}

impl std::fmt::Display for Shelf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Debug => f.write_str("the folder for debuggers"),
            Self::Memory => f.write_str("memory"),
            Self::Temporary(folder) => folder.display().fmt(f),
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
    let debug = (!code.sources.is_empty()).then_some(Shelf::Debug);
    let shelves = debug.into_iter().chain([Shelf::Memory]).chain(temporary_folders().map(Shelf::Temporary));
    // SAFETY: the caller's promise.
    unsafe { load_from(shelves, code) }
}

/// # Safety
/// The code must keep to the kernel ABI.
unsafe fn load_from(shelves: impl Iterator<Item = Shelf>, code: Code<'_>) -> Result<Module> {
    let mut failures = Vec::new();
    let attempt = |shelf: Shelf| {
        // SAFETY: the caller's promise.
        unsafe { shelf.open(code) }.map_err(|why| failures.push(format!("from {shelf}: {why}")))
    };
    let library = shelves.map(attempt).find_map(Result::ok);
    let library = Arc::new(library.ok_or_else(|| DeviceError::Load(failures.join("; ")))?);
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
    fn the_first_folder_that_works_is_used_and_left_empty() {
        let (folder, image) = (tempfile::tempdir().unwrap(), cc::build("KERNEL(idle) {}"));
        let code = Code { image: &image, entry_points: &["idle".to_owned()], sources: &[] };
        let shelves = [folder.path().join("absent"), folder.path().to_owned()].map(Shelf::Temporary);
        // SAFETY: the kernel keeps to the ABI.
        let load = |count| unsafe { load_from(shelves.iter().take(count).cloned(), code) };
        assert!(matches!(load(1), Err(DeviceError::Load(log)) if log.contains("absent")));
        assert_eq!(load(2).unwrap().kernels.len(), 1);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}
