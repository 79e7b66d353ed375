//! The options that several commands share.

mod compiling;
mod running;
pub mod values;

pub use compiling::Compiling;
pub use running::{DeviceChoice, Job, Running, lend};
