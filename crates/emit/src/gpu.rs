//! Prints kernels for a GPU's driver to compile: as one SPIR-V module, OpenCL C source or PTX text.
//!
//! `legalise` first rewrites each kernel in the part of the IR that all three languages have, so that
//! what an operation means is decided once, and `spirv`, `opencl` and `ptx` only spell it.

mod layout;
mod legalise;
mod opencl;
mod ptx;
mod spirv;

use precast_artifact::{CodeFormat, Feature, Target};
use precast_kernel::Kernel;
use precast_tensor::DType;

use crate::live::pruned;
use legalise::legalise;
use ptx::Ptx;

/// The code of a GPU's variant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// SPIR-V, OpenCL C or PTX, with an entry point named after each kernel.
    pub code: Vec<u8>,
    /// The extension of a file that holds it.
    pub extension: &'static str,
    /// The target that was asked for, with `f64` added if some kernel needs it.
    pub target: Target,
}

impl Module {
    /// Prints `kernels` in the form of code that `target` likes best.
    pub fn new(kernels: &[Kernel], target: &Target) -> Self {
        let mut target = target.clone();
        let has_f64 = kernels.iter().any(needs_f64);
        target.features.extend(has_f64.then_some(Feature::F64));
        if let Some(ptx) = Ptx::of(&target) {
            let legal =
                |kernel| pruned(&legalise(kernel, |op, _| ptx.has(op), |step| ptx.takes(kernel, step)));
            let kernels: Vec<_> = kernels.iter().map(legal).collect();
            return Self { code: ptx.print(&kernels).into_bytes(), extension: "ptx", target };
        }
        if target.code_format() == CodeFormat::Spirv {
            let kernels: Vec<_> =
                kernels.iter().map(|kernel| legalise(kernel, |op, _| spirv::has(op), |_| false)).collect();
            return Self { code: spirv::print(&kernels), extension: "spv", target };
        }
        let has_dots = target.units.is_some();
        let kernels: Vec<_> = kernels
            .iter()
            .map(|kernel| legalise(kernel, |op, _| opencl::has(op, has_dots), |_| false))
            .collect();
        Self { code: opencl::print(&kernels, has_f64, has_dots).into_bytes(), extension: "cl", target }
    }
}

/// Whether a kernel has values of `f64`, which many GPUs lack.
pub fn needs_f64(kernel: &Kernel) -> bool {
    kernel.values.iter().any(|ty| ty.dtype == DType::F64)
}
