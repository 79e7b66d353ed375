//! Writes a compiled model as a folder of C for microcontrollers, or as a [`StaticLibrary`].
//!
//! [`Export::plan`] gives every buffer its place in the pools, [`Export::folder`] prints the files,
//! and [`Folder::write`] puts them on the disk. Only that last step does I/O.

mod error;
mod folder;
mod names;
mod options;
mod plan;
mod sources;
mod static_library;

use bytes::Bytes;
use precast_artifact::{Interface, Program, Target};
use precast_kernel::Kernel;
use precast_tensor::Tensor;

pub use error::Error;
pub use folder::{Folder, exported_files};
pub use options::{Options, Pool};
use plan::Plan;
pub use static_library::StaticLibrary;

/// A model that has been compiled for a microcontroller, with its sizes fixed.
#[derive(Clone, Copy)]
pub struct Model<'a> {
    /// What it was compiled for.
    pub target: &'a Target,
    /// Its inputs and outputs, as users are shown them.
    pub interface: &'a Interface,
    /// Its buffers and steps.
    pub program: &'a Program,
    /// The kernel of each entry point.
    pub kernels: &'a [Kernel],
    /// The bytes of each constant.
    pub constants: &'a [Bytes],
    /// Whether a loop, like a kernel, may write a result over an operand that it is done with.
    pub overlaps_loops: bool,
}

/// What the first run after a reset must give for some inputs.
pub struct Answer {
    /// A tensor for each input.
    pub inputs: Vec<Tensor>,
    /// A tensor for each output.
    pub outputs: Vec<Tensor>,
    /// Whether no float is rounded on the way, so that integers must be equal and not just close.
    pub is_exact: bool,
}

/// A model with its memory planned.
pub struct Export<'a> {
    model: Model<'a>,
    options: &'a Options,
    plan: Plan,
}

impl<'a> Export<'a> {
    /// Plans the memory of `model`, if it fits the pools.
    pub fn plan(model: Model<'a>, options: &'a Options) -> Result<Self, Error> {
        options.check()?;
        Ok(Self { model, options, plan: Plan::of(model, options)? })
    }

    /// The bytes of all workspace pools.
    pub fn ram_bytes(&self) -> usize {
        self.plan.pools.iter().sum()
    }

    /// The bytes of all constant pools.
    pub fn constant_bytes(&self) -> usize {
        self.plan.constant_pools.iter().map(Vec::len).sum()
    }

    /// All the files. Without an answer there is no self-test.
    pub fn folder(&self, answer: Option<&Answer>) -> Result<Folder, Error> {
        let mut files = sources::direct(self);
        files.extend(sources::executor(self));
        files.extend(sources::strings(self));
        if self.options.microtvm {
            files.extend(sources::microtvm(self)?);
        }
        files.extend(answer.map(|answer| sources::example(self, answer)).unwrap_or_default());
        files.extend(sources::guide(self, &files));
        Ok(Folder { files: files.into_iter().map(|(path, text)| (path, text.into())).collect() })
    }
}
