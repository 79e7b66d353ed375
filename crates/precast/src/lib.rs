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
//! Without the default feature `compiler`, the crate only loads and runs artifacts. Without the
//! default feature `remote`, it has no devices on other machines, and without `accelerators`, no GPU or DSP.

mod artifact;
mod buffer;
#[cfg(feature = "compiler")]
mod compile;
mod device;
mod error;
#[cfg(feature = "compiler")]
mod export;
mod io;
mod model;
mod run;
mod session;
mod target;
mod tensor;

#[doc(hidden)]
pub use artifact::{check_is_no_artifact, open_artifact};
pub use buffer::DeviceBuffer;
#[cfg(feature = "compiler")]
pub use compile::{CompileOptions, Precision, compile, register_linker};
#[cfg(feature = "remote")]
pub use device::remote_devices;
pub use device::{DeviceInfo, devices};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "compiler")]
pub use export::{ExportOptions, Footprint, export_c};
pub use io::{Dim, Input, Output, Port};
pub use model::{LoadOptions, Model};
pub use run::{Cancellation, PendingRun, RunOptions, WritableTensor};
pub use session::{ProfileEntry, Session};
pub use target::Target;
pub use tensor::{DType, Element, Tensor};
