//! The graph IR: its builder, verifier, text form and reference interpreter.

mod ir;
mod op;

pub use ir::*;
pub use op::*;
