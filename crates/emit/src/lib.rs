//! Prints kernel IR as C, and finds and runs the compilers that build it.

mod c;
mod error;
mod library;
mod toolchain;

pub use error::Error;
pub use library::{BuildOptions, Library, Source};
pub use toolchain::Toolchain;
