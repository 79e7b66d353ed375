//! Finds where a compiled model first parts from the reference interpreter, or from the user's results.

mod expected;
mod kernels;

use std::sync::Arc;

use bytes::Bytes;
use precast_device::Device;
use precast_runtime::{Input, LoadOptions, Model};
use precast_tensor::Tensor;

use crate::{Difference, Error};
pub use expected::verify_outputs;
pub use kernels::{KernelComparison, verify_kernels};

/// A named tensor against its reference.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The name of the tensor, or of the kernel that computed it.
    pub name: String,
    /// How far it is from its reference.
    pub difference: Difference,
    /// Whether that is within the tolerance.
    pub agrees: bool,
}

impl Comparison {
    fn new(name: &str, found: &Tensor, reference: &Tensor, tolerance: f64) -> Self {
        let difference = Difference::between(found, reference);
        Self { name: name.into(), agrees: difference.is_within(tolerance, found.dtype()), difference }
    }
}

fn run(artifact: Bytes, device: &Arc<dyn Device>, inputs: &[Tensor]) -> Result<Vec<(String, Tensor)>, Error> {
    let model = Model::load(artifact, device.clone(), &LoadOptions::default())?;
    let interface = model.interface();
    let inputs: Vec<_> =
        interface.inputs.iter().zip(inputs).map(|(input, tensor)| Input::new(&input.name, tensor)).collect();
    Ok(interface.outputs.iter().map(|output| output.name.clone()).zip(model.run(&inputs)?).collect())
}
