//! Runs kernels for the tests in a process of their own, which can be on another architecture or
//! under the sanitisers. Every buffer is an allocation of its exact size there, so an overrun that
//! an arena would hide stops the process. Whatever goes wrong is a panic.
//!
//! [`bounds`] says, element by element, which results are right.

mod bounds;
pub mod gpu;
mod preloaded;
mod process;
mod selection;
mod steps;

pub use bounds::{Bounded, Latitude, bounds, element};
pub use preloaded::Preloaded;
pub use process::{Call, Harness};
pub use selection::{device_name, share};
