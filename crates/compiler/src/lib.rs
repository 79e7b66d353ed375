//! precast's compiler: passes over the graph, fusion, and the schedules that write kernels.
//! It does no I/O. [`compile`] shows the whole order.

mod choices;
mod frame;
mod fuse;
mod index;
mod lower;
mod passes;
mod pattern;
mod pipeline;
mod schedule;
mod storage;
mod summation;

use bytes::Bytes;
use precast_artifact::{Feature, Program, Target};
use precast_graph::{Model, Value};
use precast_kernel::Kernel;

pub use choices::{Choices, Knob, Site};
pub use pipeline::compile;

/// What the user can ask of the compiler.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Leaves out Winograd's method.
    pub direct: bool,
    /// Adds the result of each group to the program's outputs, so that it can be checked.
    pub observe: bool,
    /// The least precision that the operands of products may have.
    pub precision: Precision,
    /// What tuning has found better than the schedules' own choices.
    pub choices: Choices,
}

impl Options {
    /// Whether products take `bf16`. Without the instruction, rounding would cost accuracy and gain nothing.
    fn multiplies_bf16(&self, target: &Target) -> bool {
        self.precision == Precision::Bf16 && target.has(Feature::Bf16)
    }
}

/// The least precision that the operands of products may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// As the model has them.
    #[default]
    F32,
    /// `bf16`, on a target that multiplies it faster.
    Bf16,
    /// `f16`, on a GPU.
    F16,
}

/// A model compiled for one target, but for building its kernels.
#[derive(Debug)]
pub struct Compiled {
    /// Its buffers and steps.
    pub program: Program,
    /// The kernel of each of the program's entry points.
    pub kernels: Vec<Kernel>,
    /// The bytes of each of the program's constants.
    pub constants: Vec<Bytes>,
    /// The model as the passes left it.
    pub model: Model,
    /// What each output after the model's own holds.
    pub observed: Vec<Observed>,
    /// The choices that were made, and what else could have been chosen.
    pub sites: Vec<Site>,
}

/// The result of one group, which [`Options::observe`] has made an output.
#[derive(Clone, Debug)]
pub struct Observed {
    /// The value of [`Compiled::model`] that it is.
    pub value: Value,
    /// The entry point that computed it.
    pub kernel: String,
    /// The source nodes that were fused into it.
    pub nodes: Vec<String>,
}

/// Why a model was not compiled. Whatever imports also compiles, if the target has room for it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It needs more memory of some kind than the target has.
    #[error("{0}")]
    TooLarge(String),
    /// A fault of the compiler's own, which a verifier caught after this stage.
    #[error("the compiler's IR is invalid after {0}: {1}")]
    Internal(String, String),
}
