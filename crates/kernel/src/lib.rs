//! The kernel IR, its verifier and its maths functions.

mod builder;
pub mod collective;
mod expand;
mod ir;
pub mod maths;
mod operands;
mod text;
mod verify;
pub mod vtcm;

pub use builder::{Builder, Operand};
pub use expand::{expand, expand_collectives};
pub use ir::*;
pub use verify::{VerifyError, verify};
