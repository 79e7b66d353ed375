//! Prints kernel IR as C, OpenCL C and SPIR-V, and finds and runs the compilers that build the C.

mod c;
mod error;
pub mod gpu;
mod library;
mod linker;
mod scratch;
mod toolchain;

/// Strict C99, for firmware.
pub mod c99 {
    pub use crate::c::c99::{Addresses, Failure, prelude, program};
}

pub use error::Error;
pub use library::{BuildOptions, Library, Source};
pub use linker::{LinkFunction, ambient_linker, register_linker};
pub use toolchain::Toolchain;
