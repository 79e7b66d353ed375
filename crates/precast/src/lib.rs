//! Compiles a trained model ahead of time into one file, and runs that file.
//!
//! ```
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))?;
//! # let folder = tempfile::tempdir()?;
//! # let artifact = folder.path().join("digits.precast");
//! use precast::{CompileOptions, Input, Model, Tensor};
//!
//! // Once, on a machine that has a C compiler.
//! precast::compile("model.onnx", &artifact, &CompileOptions::new())?;
//!
//! // Wherever the model is needed.
//! let model = Model::load(&artifact)?;
//! let image = Tensor::read("seven.npy")?;
//! let outputs = model.run(&[Input::new("image", &image)])?;
//! assert_eq!(*outputs[0].values::<i64>()?, [7]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Model`] can be run from many threads at once. A [`Session`] is for one caller that wants
//! more: outputs in its own memory or in a [`DeviceBuffer`], a key/value cache kept from run to run, or a
//! [`PendingRun`] that goes on in the background.
//!
//! A [`Source`] is a model that has been read. It can be inspected, verified, compiled and exported as C.
//!
//! Without the default feature `compiler`, the crate only loads and runs artifacts. Without the
//! default feature `remote`, it has no devices on other machines, and without `accelerators`, no GPU or DSP.
//! The feature `server` adds the other end of a remote device.

mod artifact;
mod buffer;
#[cfg(feature = "compiler")]
mod compile;
mod cuda;
mod device;
mod error;
#[cfg(feature = "compiler")]
mod export;
#[cfg(feature = "compiler")]
mod files;
#[cfg(feature = "compiler")]
mod inputs;
#[cfg(feature = "compiler")]
mod inspect;
mod io;
mod load;
mod loaded;
mod model;
#[cfg(feature = "compiler")]
mod profile;
mod run;
#[cfg(feature = "server")]
mod server;
mod session;
#[cfg(feature = "compiler")]
mod set;
#[cfg(feature = "compiler")]
mod source;
#[cfg(feature = "compiler")]
mod specialiser;
mod stream;
#[cfg(feature = "compiler")]
mod switching;
mod target;
mod tensor;
#[cfg(feature = "compiler")]
mod verify;

pub use buffer::{DeviceBuffer, DeviceTensor};
#[cfg(feature = "compiler")]
pub use compile::{CompileOptions, Precision, register_compiler, register_linker};
pub use cuda::CudaStream;
#[cfg(feature = "remote")]
pub use device::remote_devices;
pub use device::{Device, DeviceInfo, devices};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "compiler")]
pub use export::{ExportOptions, Footprint, export_c};
#[cfg(feature = "compiler")]
pub use files::Files;
#[cfg(feature = "compiler")]
pub use inspect::Inspection;
pub use io::{Dim, Input, Output, Port};
pub use load::LoadOptions;
pub use model::Model;
#[cfg(feature = "compiler")]
pub use profile::Profile;
pub use run::{Cancellation, PendingRun, RunOptions, WritableTensor};
#[cfg(feature = "server")]
pub use server::{Server, ServerOptions, add_client, make_keys};
pub use session::{ProfileEntry, Session};
#[cfg(feature = "compiler")]
pub use set::TensorSet;
#[cfg(feature = "compiler")]
pub use source::{Source, compile};
pub use stream::{Event, Stream};
pub use target::Target;
pub use tensor::{DType, Element, Tensor};
#[cfg(feature = "compiler")]
pub use verify::{Verification, VerifyOptions};
