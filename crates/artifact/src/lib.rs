//! The compiled program as data: target descriptions, steps, buffers, memory plan and file format.

mod code;
mod contents;
mod file;
mod marshal;
mod plan;
mod program;
mod target;
mod validate;
pub mod version1;
mod walk;

pub use code::{CodeFormat, KERNEL_ABI_VERSION, LINKED_CODE_BYTES, STATIC_LIBRARY_VERSION, check_kernel_abi};
pub use contents::{Artifact, Declaration, Extent, Fallback, FixedInput, Interface, NO_OS, Source, Variant};
pub use file::{ArtifactFile, FORMAT_VERSION, FormatError, VariantSummary, is_artifact, is_artifact_name};
pub use marshal::{Marshaller, Misfit};
pub use plan::{ALIGNMENT, Lifetimes, Plan};
pub use program::*;
pub use target::{Arch, Feature, ParseTargetError, Target};
pub use validate::InvalidProgram;

/// The kernel ABI, as the C header that every generated library is built against.
pub const KERNEL_ABI_HEADER: &str = include_str!("precast_kernel.h");

/// The kernel ABI of GPUs, as macros of OpenCL C.
pub const GPU_KERNEL_ABI_HEADER: &str = include_str!("precast_gpu_kernel.cl");

/// How many of a GPU kernel's bindings, and how many of its scalars, are arguments of their own.
pub const GPU_DIRECT_ARGUMENTS: usize = 32;

/// What the start of each binding of a GPU kernel is a multiple of.
pub const GPU_BINDING_ALIGNMENT: usize = 16;
