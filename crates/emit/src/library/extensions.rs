//! What a toolchain must know to build for each of a CPU's optional features.

use precast_artifact::Arch::{self, Aarch64, X86_64};
use precast_artifact::{Feature, Target};

/// An optional feature of one architecture.
pub struct Extension {
    arch: Arch,
    pub feature: Feature,
    /// What follows the compiler's `-march` flag.
    pub flag: &'static str,
    /// One of its instructions, which an assembler that is too old refuses.
    pub instruction: &'static str,
}

/// Those of each architecture, from the oldest.
pub const EXTENSIONS: [Extension; 6] = [
    Extension::new(X86_64, Feature::Vnni, " -mavx512vnni", "vpdpbusd %zmm0, %zmm0, %zmm0"),
    Extension::new(X86_64, Feature::Bf16, " -mavx512bf16", "vdpbf16ps %zmm0, %zmm0, %zmm0"),
    Extension::new(X86_64, Feature::AvxVnni, " -mavxvnni", "{vex} vpdpbusd %ymm0, %ymm0, %ymm0"),
    Extension::new(Aarch64, Feature::DotProd, "+dotprod", "sdot v0.4s, v0.16b, v0.16b"),
    Extension::new(Aarch64, Feature::I8mm, "+i8mm", "usmmla v0.4s, v0.16b, v0.16b"),
    Extension::new(Aarch64, Feature::Bf16, "+bf16", "bfmmla v0.4s, v0.8h, v0.8h"),
];

impl Extension {
    const fn new(arch: Arch, feature: Feature, flag: &'static str, instruction: &'static str) -> Self {
        Self { arch, feature, flag, instruction }
    }

    pub fn is_in(&self, target: &Target) -> bool {
        target.arch == self.arch && target.has(self.feature)
    }
}
