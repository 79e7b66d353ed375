//! Prints kernels as freestanding C in GCC's vector extensions.
//!
//! Every operation has a definition in plain C, in `portable`. Where compilers do not reliably
//! turn that into the instruction that it stands for, `x86` and `arm` name the instruction in a
//! one-line `asm`, which gcc and clang read alike and which needs no header. `hexagon` uses builtins.

mod arm;
mod blocks;
pub mod c99;
mod function;
mod hexagon;
mod memory;
mod portable;
mod size;
mod writer;
mod x86;

use precast_artifact::{Arch, Feature, KERNEL_ABI_HEADER, Target};
use precast_kernel::Kernel;

use crate::{BuildOptions, Source};

/// A kind of compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// gcc of this major version.
    Gcc(u32),
    /// clang.
    Clang,
    /// Whatever the user builds firmware with.
    Any,
}

/// All that decides how an operation is spelt.
#[derive(Clone, Copy)]
pub struct Dialect<'a> {
    pub target: &'a Target,
    pub options: &'a BuildOptions,
    pub family: Family,
}

impl Dialect<'_> {
    /// The architecture whose instructions may be named.
    fn arch(&self) -> Option<Arch> {
        (!self.options.portable).then_some(self.target.arch)
    }

    /// Whether this is strict C99 for firmware.
    fn is_c99(&self) -> bool {
        self.arch() == Some(Arch::Microcontroller)
    }

    /// Whether the instructions of `feature` may be named.
    fn has(&self, feature: Feature) -> bool {
        !self.options.portable && self.target.has(feature)
    }

    /// The width of the registers that the code really gets.
    fn register_bytes(&self) -> usize {
        match self.arch() {
            None => 16,
            Some(Arch::Hexagon) => hexagon::VECTOR_BYTES,
            Some(_) => self.target.vector_bytes(),
        }
    }

    /// Whether a `bool` vector is an integer with a bit for each lane. Otherwise it has an `i32`
    /// for each lane, which is 0 or -1.
    fn bit_masks(&self) -> bool {
        self.has(Feature::V4)
    }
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
