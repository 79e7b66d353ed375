//! Builds cases in one library, and runs them in the harness.

use std::path::Path;

use precast_artifact::Target;
use precast_emit::{BuildOptions, Toolchain};
use precast_harness::{Call, Harness};
use precast_tensor::Tensor;

use crate::case::Case;

/// A way to build and run kernels.
#[derive(Clone)]
pub struct Machine {
    pub target: Target,
    pub options: BuildOptions,
    /// The C compiler, unless it is the usual one.
    pub cc: Option<&'static str>,
}

impl Machine {
    pub fn new(target: &str) -> Self {
        Self { target: target.parse().unwrap(), options: BuildOptions::default(), cc: None }
    }

    /// What each case leaves in its last buffer.
    pub fn run(&self, cases: &[Case]) -> Vec<Tensor> {
        let kernels: Vec<_> = cases.iter().map(|case| case.kernel.clone()).collect();
        kernels.iter().for_each(|kernel| precast_kernel::verify(kernel).unwrap());
        let toolchain = Toolchain::find(self.cc.map(Path::new)).unwrap();
        let library = toolchain.build(&kernels, &self.target, &self.options, |_, _| ());
        let library = library.unwrap_or_else(|error| panic!("{error}"));
        let arch = if self.options.portable { Target::host().arch } else { self.target.arch };
        let mut harness = Harness::start(&library.code, arch, self.options.sanitise);
        cases.iter().map(|case| run(&mut harness, case)).collect()
    }
}

fn run(harness: &mut Harness, case: &Case) -> Tensor {
    let Case { kernel, scalars, inputs, expected, .. } = case;
    let output = vec![Case::UNTOUCHED; expected.bytes().len()];
    for (buffer, bytes) in inputs.iter().map(|input| &input.bytes()[..]).chain([&output[..]]).enumerate() {
        harness.allocate(buffer, bytes.len());
        harness.write(buffer, 0, bytes);
    }
    let bindings: Vec<_> = (0..=inputs.len()).collect();
    let call =
        Call { entry_point: &kernel.name, bindings: &bindings, scalars, grid: [1; 3], scratch_bytes: 128 };
    assert_eq!(harness.dispatch(&call), case.faults, "the fault word of {}", kernel.name);
    let bytes = harness.read(inputs.len(), 0, output.len());
    Tensor::from_bytes(expected.dtype(), expected.shape().to_vec(), bytes.into()).unwrap()
}
