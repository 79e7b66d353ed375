//! The kernel IR, its verifier and its maths functions.

mod builder;
mod ir;

pub use builder::{Builder, Operand};
pub use ir::*;
