//! All that decides how C is spelt: the target, the options and the compiler.

use precast_artifact::{Arch, Feature, Target};

use crate::options::BuildOptions;

/// The width of an HVX register.
pub const HVX_BYTES: usize = 128;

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
    pub fn arch(&self) -> Option<Arch> {
        (!self.options.portable).then_some(self.target.arch)
    }

    /// Whether this is strict C99 for firmware.
    pub fn is_c99(&self) -> bool {
        self.arch() == Some(Arch::Microcontroller)
    }

    /// Whether the instructions of `feature` may be named.
    pub fn has(&self, feature: Feature) -> bool {
        !self.options.portable && self.target.has(feature)
    }

    /// The width of the registers that the code really gets.
    pub fn register_bytes(&self) -> usize {
        match self.arch() {
            None => 16,
            Some(Arch::Hexagon) => HVX_BYTES,
            Some(_) => self.target.vector_bytes(),
        }
    }

    /// Whether a `bool` vector is an integer with a bit for each lane. Otherwise it has an `i32`
    /// for each lane, which is 0 or -1.
    pub fn bit_masks(&self) -> bool {
        self.has(Feature::V4)
    }
}
