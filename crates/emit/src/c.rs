//! Prints kernels as freestanding C in GCC's vector extensions.
//!
//! Every operation can be written in plain C, in `operations`. Where compilers do not reliably turn
//! that into the instruction that it stands for, `x86` and `arm` name the instruction in a one-line
//! `asm`, which gcc and clang read alike and which needs no header. `hexagon` uses builtins. A target
//! operation that has no instruction is expanded to its definition before anything is printed.

mod arm;
mod blocks;
pub mod c99;
mod dialect;
mod function;
mod hexagon;
mod memory;
mod operations;
mod size;
pub mod steps;
mod writer;
mod x86;

use precast_artifact::{Arch, KERNEL_ABI_HEADER};
use precast_kernel::Kernel;

pub use dialect::{Dialect, Family};

/// A generated file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// Its name, as debug information has it.
    pub name: String,
    /// Its contents.
    pub text: String,
}

/// A file that is compiled by itself.
pub struct Unit {
    pub source: Source,
    /// How many kernels it holds.
    pub kernels: usize,
}

/// A unit is closed at this length. Starting the compiler is then about a tenth of its cost, and
/// how kernels are grouped does not depend on the number of cores.
const UNIT_BYTES: usize = 32 << 10;

/// The files that units include.
pub fn headers(dialect: Dialect) -> Vec<Source> {
    let hvx = (dialect.arch() == Some(Arch::Hexagon)).then_some(("hvx.h", include_str!("c/hvx.h")));
    let headers = [("precast_kernel.h", KERNEL_ABI_HEADER), ("prelude.h", include_str!("c/prelude.h"))];
    headers
        .into_iter()
        .chain(hvx)
        .map(|(name, text)| Source { name: name.into(), text: text.into() })
        .collect()
}

/// The files that together define `kernels`.
pub fn units(kernels: &[Kernel], dialect: Dialect) -> Vec<Unit> {
    let unit = |name, text: &str| Unit { source: Source { name, text: text.into() }, kernels: 0 };
    let mut units = Vec::<Unit>::new();
    for kernel in kernels {
        if units.last().is_none_or(|unit| unit.source.text.len() >= UNIT_BYTES) {
            units.push(unit(format!("kernels_{}.c", units.len()), "#include \"prelude.h\"\n"));
        }
        let last = units.len() - 1;
        units[last].source.text += &function::print(kernel, dialect);
        units[last].kernels += 1;
    }
    units.push(unit("support.c".into(), include_str!("c/support.c")));
    if dialect.options.portable {
        units.push(unit("fused.c".into(), include_str!("c/fused.c")));
    }
    units
}
