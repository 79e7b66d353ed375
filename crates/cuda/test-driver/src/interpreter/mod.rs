//! Runs kernels and copies, and checks every access that they make.
//!
//! Blocks run one after another, and so do a block's warps from one barrier to the next. Each access leaves a
//! stamp in shadow memory with the time at which it ran, so all that a card might have run in another order is a
//! few spans of time. Two accesses race if one writes and the earlier one's stamp is in such a span.

mod access;
mod block;
mod counts;
mod fault;
mod grid;
mod memory;
mod order;
mod shadow;
mod shared;
mod warp;

pub use counts::Counts;
pub use fault::{Cause, Fault};
pub use grid::{Finished, Launch};
pub use memory::{Memory, Source};
pub use order::Trace;
