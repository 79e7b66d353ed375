//! Decodes PTX text into kernels that are ready to run, and refuses what the ISA does not allow.

mod arithmetic;
mod collectives;
mod conversions;
mod instructions;
mod kernel;
mod matrix;
mod parser;
mod scope;
mod statement;
mod syntax;
mod types;

pub use kernel::*;
pub use parser::{NEWEST_VERSION, parse, requirements};
