//! The interface that every device implements, the registry of devices, and the conformance suite.
//!
//! Work is put on a [`Stream`], and only a wait blocks. Sizes and ranges are validated once, above
//! this interface, which is why the calls that enqueue work are `unsafe`.
#![allow(unsafe_code)]

mod background;
mod buffer;
mod cancellation;
mod command;
pub mod conformance;
mod device;
mod error;
mod event;
mod foreign;
mod recorded;
mod registry;
mod stream;
mod workspace;

pub use background::{Background, spawn};
pub use buffer::{Buffer, Scope};
pub use bytes::Bytes;
pub use cancellation::Cancellation;
pub use command::{Command, CommandList, Launch, Location};
pub use device::{Attributes, Code, Device, Kernel, Module};
pub use error::{DeviceError, Result};
pub use event::{Event, Signal, Trigger};
pub use foreign::ForeignStream;
pub use precast_artifact::{CodeFormat, Target, Workgroup};
pub use recorded::RecordedList;
pub use registry::{Driver, Listing, OpenOptions, Registry};
pub use stream::{Stream, StreamMode, Timing};
pub use workspace::{PooledBuffer, Workspace};
