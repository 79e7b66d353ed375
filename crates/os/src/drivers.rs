//! Opens the libraries of GPUs and DSPs, by this system's names for them and its rules of search.
//!
//! Their functions are all `extern "C"`, since a 64-bit system has one calling convention.

use std::error::Error;

pub use libloading::Library;

/// An interface whose library comes with a device's driver.
#[derive(Clone, Copy, Debug)]
pub enum Interface {
    /// NVIDIA's driver API.
    Cuda,
    /// Intel's Level Zero.
    LevelZero,
    /// OpenCL.
    OpenCl,
    /// Qualcomm's calls to the compute DSP.
    FastRpc,
}

impl Interface {
    /// The names to try, in order.
    fn files(self) -> &'static [&'static str] {
        let (windows, apple, android) =
            (cfg!(windows), cfg!(target_vendor = "apple"), cfg!(target_os = "android"));
        match self {
            Self::Cuda if windows => &["nvcuda.dll"],
            Self::LevelZero if windows => &["ze_loader.dll"],
            Self::OpenCl if windows => &["OpenCL.dll"],
            Self::OpenCl if cfg!(target_os = "macos") => {
                &["/System/Library/Frameworks/OpenCL.framework/OpenCL"]
            }
            _ if windows || apple => &[],
            Self::FastRpc => &["libcdsprpc.so", "libcdsprpc.so.1"],
            Self::OpenCl if android => &["libOpenCL.so"],
            _ if android => &[],
            Self::Cuda => &["libcuda.so.1"],
            Self::LevelZero => &["libze_loader.so.1"],
            Self::OpenCl => &["libOpenCL.so.1"],
        }
    }

    /// Opens its library, or says why the first name failed.
    pub fn open(self) -> Result<Library, String> {
        let Some((first, others)) = self.files().split_first() else {
            return Err(format!("precast does not use it on {}", std::env::consts::OS));
        };
        if cfg!(target_vendor = "apple") && crate::fork::generation() > 0 {
            return Err("Apple's frameworks do not work in a forked process, such as a server's".to_owned());
        }
        let opened = load(first).or_else(|error| others.iter().find_map(|file| load(file).ok()).ok_or(error));
        opened.map_err(|error| match error.source() {
            Some(cause) => format!("{first}: {cause}"),
            None if cfg!(target_os = "android") => {
                format!("{error}; an app must list {first} under <uses-native-library> in its manifest")
            }
            None => error.to_string(),
        })
    }
}

#[cfg(unix)]
fn load(file: &str) -> Result<Library, libloading::Error> {
    // SAFETY: a driver's library is trusted as the system is.
    unsafe { Library::new(file) }
}

/// Windows would also look in the program's folder, the current one and the PATH, where anyone may have left a file.
#[cfg(windows)]
fn load(file: &str) -> Result<Library, libloading::Error> {
    use libloading::os::windows::{self, LOAD_LIBRARY_SEARCH_SYSTEM32};
    // SAFETY: a driver's library is trusted as the system is.
    unsafe { windows::Library::load_with_flags(file, LOAD_LIBRARY_SEARCH_SYSTEM32) }.map(Into::into)
}
