//! What the user can ask of the compiler.

use precast_kernel::TargetOp;

use crate::choices::Choices;
use crate::machine::Machine;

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
    pub(crate) fn multiplies_bf16(&self, machine: &Machine) -> bool {
        self.precision == Precision::Bf16 && machine.has(TargetOp::DotBf16)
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
