//! Prints kernels for a GPU's driver to compile: as one SPIR-V module, or one OpenCL C source.
//!
//! `legalise` first rewrites each kernel in the part of the IR that both languages have, so that
//! what an operation means is decided once, and `spirv` and `opencl` only spell it.

mod legalise;
mod opencl;
mod spirv;

use precast_artifact::{Feature, GPU_DIRECT_ARGUMENTS, Target};
use precast_kernel::{ArrayDecl, Kernel, Scope, Type};
use precast_tensor::{DType, Size, Symbol};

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
        target.features.extend(kernels.iter().any(needs_f64).then_some(Feature::F64));
        let keeps_dots = target.units.is_some() && !target.has(Feature::Spirv);
        let kernels: Vec<Kernel> =
            kernels.iter().map(|kernel| legalise::legalise(kernel, keeps_dots)).collect();
        match target.has(Feature::Spirv) {
            true => Self { code: spirv::print(&kernels), extension: "spv", target },
            false => Self { code: opencl::print(&kernels, keeps_dots).into_bytes(), extension: "cl", target },
        }
    }
}

/// Whether a kernel has values of `f64`, which many GPUs lack.
pub fn needs_f64(kernel: &Kernel) -> bool {
    kernel.values.iter().any(|ty| ty.dtype == DType::F64)
}

/// How many of a kernel's bindings and scalars are arguments. The others are found through a table.
struct Arguments {
    bindings: usize,
    scalars: usize,
    /// Where the scalars start in the table, if there is one.
    table_scalars: Option<usize>,
}

impl Arguments {
    fn of(kernel: &Kernel) -> Self {
        let all = kernel.arrays.iter().filter(|array| matches!(array.scope, Scope::Global { .. })).count();
        let [bindings, scalars] = [all, kernel.scalars.len()].map(|count| count.min(GPU_DIRECT_ARGUMENTS));
        let has_table = all > bindings || kernel.scalars.len() > scalars;
        Self { bindings, scalars, table_scalars: has_table.then_some(all - bindings) }
    }
}

/// A size of a legal kernel: `step * index + constant`.
struct Linear<'a> {
    index: Option<(i64, &'a Symbol)>,
    constant: i64,
}

impl<'a> Linear<'a> {
    fn of(size: &'a Size) -> Self {
        let mut linear = Self { index: None, constant: 0 };
        for term in size.terms() {
            match &term.factors[..] {
                [] => linear.constant = term.coefficient,
                [precast_tensor::Atom::Symbol(index)] => linear.index = Some((term.coefficient, index)),
                _ => unreachable!("legalising leaves no arithmetic in a size"),
            }
        }
        linear
    }
}

/// The greatest power of two that is known to divide the address of an array's element.
fn alignment(array: &ArrayDecl, offset: &Size) -> usize {
    let start = if matches!(array.scope, Scope::Global { .. } | Scope::Local(_)) { 16 } else { 64 };
    let bits = offset.terms().iter().fold(start, |bits, term| bits | term.coefficient);
    ((1 << bits.trailing_zeros()) * array.dtype.bytes()).min(start as usize)
}

/// The width of a value in memory.
fn bytes(ty: Type) -> usize {
    ty.lanes * ty.dtype.bytes()
}

/// The narrower of `i32` and `i64` that holds every value of `size`. GPUs count in 32 bits.
fn index_type(size: &Size) -> DType {
    let (least, most) = size.bounds();
    if least >= i32::MIN.into() && most <= i32::MAX.into() { DType::I32 } else { DType::I64 }
}
