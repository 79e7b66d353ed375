//! Prints kernels for a GPU's driver to compile: as one SPIR-V module, or one OpenCL C source.
//!
//! `legalise` first rewrites each kernel in the part of the IR that both languages have, so that
//! what an operation means is decided once, and `spirv` and `opencl` only spell it.

mod layout;
mod legalise;
mod opencl;
mod spirv;

use precast_artifact::{CodeFormat, Feature, Target};
use precast_kernel::Kernel;
use precast_tensor::DType;

use legalise::legalise;

/// The code of a GPU's variant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// SPIR-V or OpenCL C, with an entry point named after each kernel.
    pub code: Vec<u8>,
    /// The extension of a file that holds it.
    pub extension: &'static str,
    /// The target that was asked for, with `f64` added if some kernel needs it.
    pub target: Target,
}

impl Module {
    /// Prints `kernels` as SPIR-V if `target` takes that, and else as OpenCL C.
    pub fn new(kernels: &[Kernel], target: &Target) -> Self {
        let mut target = target.clone();
        let has_f64 = kernels.iter().any(needs_f64);
        target.features.extend(has_f64.then_some(Feature::F64));
        if target.code_format() == CodeFormat::Spirv {
            let kernels: Vec<_> =
                kernels.iter().map(|kernel| legalise(kernel, |op, _| spirv::has(op))).collect();
            return Self { code: spirv::print(&kernels), extension: "spv", target };
        }
        let has_dots = target.units.is_some();
        let kernels: Vec<_> =
            kernels.iter().map(|kernel| legalise(kernel, |op, _| opencl::has(op, has_dots))).collect();
        Self { code: opencl::print(&kernels, has_f64, has_dots).into_bytes(), extension: "cl", target }
    }
}

/// Whether a kernel has values of `f64`, which many GPUs lack.
pub fn needs_f64(kernel: &Kernel) -> bool {
    kernel.values.iter().any(|ty| ty.dtype == DType::F64)
}
