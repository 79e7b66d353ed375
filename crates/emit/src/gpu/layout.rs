//! What the printers must agree on: a kernel's arguments, and the form and alignment of its addresses.

use precast_artifact::GPU_DIRECT_ARGUMENTS;
use precast_kernel::{ArrayDecl, Kernel, Scope, Type};
use precast_tensor::{DType, Size, Symbol};

/// How many of a kernel's bindings and scalars are arguments. The others are found through a table.
pub struct Arguments {
    pub bindings: usize,
    pub scalars: usize,
    /// Where the scalars start in the table, if there is one.
    pub table_scalars: Option<usize>,
}

impl Arguments {
    pub fn of(kernel: &Kernel) -> Self {
        let all = kernel.arrays.iter().filter(|array| matches!(array.scope, Scope::Global { .. })).count();
        let [bindings, scalars] = [all, kernel.scalars.len()].map(|count| count.min(GPU_DIRECT_ARGUMENTS));
        let has_table = all > bindings || kernel.scalars.len() > scalars;
        Self { bindings, scalars, table_scalars: has_table.then_some(all - bindings) }
    }
}

/// A size of a legal kernel: `step * index + constant`.
pub struct Linear<'a> {
    pub index: Option<(i64, &'a Symbol)>,
    pub constant: i64,
}

impl<'a> Linear<'a> {
    pub fn of(size: &'a Size) -> Self {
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
pub fn alignment(array: &ArrayDecl, offset: &Size) -> usize {
    let start = if matches!(array.scope, Scope::Global { .. } | Scope::Local(_)) { 16 } else { 64 };
    let bits = offset.terms().iter().fold(start, |bits, term| bits | term.coefficient);
    ((1 << bits.trailing_zeros()) * array.dtype.bytes()).min(start as usize)
}

/// The width of a value in memory.
pub fn bytes(ty: Type) -> usize {
    ty.lanes * ty.dtype.bytes()
}

/// The narrower of `i32` and `i64` that holds every value of `size`. GPUs count in 32 bits.
pub fn index_type(size: &Size) -> DType {
    let (least, most) = size.bounds();
    if least >= i32::MIN.into() && most <= i32::MAX.into() { DType::I32 } else { DType::I64 }
}
