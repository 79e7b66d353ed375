//! The forms that a variant's code can have, and the version of the ABI that it keeps to.

use std::fmt;

use crate::{Arch, Feature, Target};

/// The newest version of the kernel ABI, which `precast_kernel.h`, `precast_gpu_kernel.cl` and
/// `precast_gpu_kernel.ptx` define. Devices also run code for every earlier one.
pub const KERNEL_ABI_VERSION: u32 = 1;

/// The newest version of the table that a static library defines. The runtime also reads every earlier one.
pub const STATIC_LIBRARY_VERSION: u64 = 1;

/// The length of the identifier that stands for [linked](CodeFormat::Linked) code.
pub const LINKED_CODE_BYTES: usize = 8;

/// Says why code for this version of the kernel ABI cannot be run, if it cannot.
pub fn check_kernel_abi(version: u32) -> Result<(), String> {
    match (1..=KERNEL_ABI_VERSION).contains(&version) {
        true => Ok(()),
        false => Err(format!(
            "needs version {version} of the kernel ABI, and this precast has version {KERNEL_ABI_VERSION}"
        )),
    }
}

/// The form of some code. An artifact declares it, and a device declares those that it loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeFormat {
    /// An ELF shared library, for a CPU or Hexagon.
    Elf,
    /// A SPIR-V module.
    Spirv,
    /// OpenCL C source.
    OpenClC,
    /// PTX text, for NVIDIA's driver.
    Ptx,
    /// Only an identifier of a CPU's kernels, which a static library has put into the program.
    Linked,
}

impl CodeFormat {
    /// Its name in files and in messages between machines.
    pub fn key(self) -> &'static str {
        match self {
            Self::Elf => "elf",
            Self::Spirv => "spirv",
            Self::OpenClC => "opencl-c",
            Self::Ptx => "ptx",
            Self::Linked => "linked",
        }
    }

    /// The format of this [key](Self::key), unless only a later precast knows it.
    pub fn from_key(key: &str) -> Option<Self> {
        [Self::Elf, Self::Spirv, Self::OpenClC, Self::Ptx, Self::Linked]
            .into_iter()
            .find(|format| format.key() == key)
    }
}

impl fmt::Display for CodeFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Elf => "an ELF library",
            Self::Spirv => "SPIR-V",
            Self::OpenClC => "OpenCL C",
            Self::Ptx => "PTX",
            Self::Linked => "part of a static library",
        })
    }
}

impl Target {
    /// The form that code is given when it is compiled for this target.
    pub fn code_format(&self) -> CodeFormat {
        match self.arch {
            Arch::Gpu if self.has(Feature::Sm75) => CodeFormat::Ptx,
            Arch::Gpu if self.has(Feature::Spirv) => CodeFormat::Spirv,
            Arch::Gpu => CodeFormat::OpenClC,
            _ => CodeFormat::Elf,
        }
    }

    /// The forms that a device loads if this is its target. A GPU's driver may take two.
    pub fn code_formats(&self) -> Vec<CodeFormat> {
        match self.code_format() {
            CodeFormat::Spirv if self.has(Feature::OpenClC) => vec![CodeFormat::Spirv, CodeFormat::OpenClC],
            only => vec![only],
        }
    }
}
