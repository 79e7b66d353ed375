//! Compiles a trained ONNX or TFLite model ahead of time into one file, called an artifact, and runs it.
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
//! Many threads can run one [`Model`] at once. Create a [`Session`] to write outputs into your own memory
//! or into a [`DeviceBuffer`], to keep a KV cache from one run to the next, or to start a [`PendingRun`] in
//! the background.
//!
//! A [`Source`] is a model file that has been read but not compiled. You can inspect it, verify it, compile
//! it, or export it as C.
//!
//! | feature | on by default | what it adds |
//! |---|---|---|
//! | `compiler` | yes | ONNX and TFLite models. Without it, the crate only loads and runs artifacts. |
//! | `accelerators` | yes | GPUs and the Hexagon DSP. |
//! | `remote` | yes | Devices on other machines. |
//! | `server` | no | Offering this machine's devices to others. |
//!
//! `docs/rust.md` in the repository is a longer guide.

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
mod static_library;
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
pub use static_library::StaticLibrary;
#[cfg(feature = "compiler")]
pub use static_library::compile_static_library;
pub use stream::{Event, Stream};
pub use target::Target;
pub use tensor::{DType, Element, Tensor};
#[cfg(feature = "compiler")]
pub use verify::{Verification, VerifyOptions};

// Makes doctests of the guide's examples.
#[cfg(all(doctest, feature = "compiler"))]
#[doc = include_str!("../../../docs/rust.md")]
struct Guide;
