//! The compiled program as data: target descriptions, steps, buffers, memory plan and file format.

mod program;
mod target;

pub use program::*;
pub use target::{Arch, Feature, Target};

/// The kernel ABI, as the C header that every generated library is built against.
pub const KERNEL_ABI_HEADER: &str = include_str!("precast_kernel.h");
