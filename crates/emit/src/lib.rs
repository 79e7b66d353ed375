//! Prints kernel IR as C, OpenCL C, SPIR-V and PTX, and finds and runs the compilers that build the C.

mod c;
mod error;
pub mod gpu;
mod library;
mod linker;
mod live;
mod options;
mod scratch;
mod toolchain;

/// Strict C99, for firmware.
pub mod c99 {
    pub use crate::c::c99::prelude;
    pub use crate::c::steps::{Addresses, Failure, program};
}

pub use c::Source;
pub use error::Error;
pub use library::Library;
pub use linker::{LinkFunction, ambient_linker, register_linker};
pub use options::BuildOptions;
pub use toolchain::{Listener, Toolchain};
