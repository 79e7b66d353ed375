//! Finds out which target this machine is.

use super::{Arch, Feature, Target};

impl Target {
    /// This machine, with every feature that both its CPU and its operating system support.
    #[cfg(target_arch = "x86_64")]
    pub fn host() -> Self {
        macro_rules! all {
            ($($name:tt)*) => { $(std::arch::is_x86_feature_detected!($name))&&* };
        }
        // A hypervisor can hide any one feature, and a C compiler may use any of a level's.
        let v2 = all!("cmpxchg16b" "popcnt" "sse3" "ssse3" "sse4.1" "sse4.2");
        let v3 = v2 && all!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe" "xsave");
        let v4 = v3 && all!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl");
        let found = [
            (Feature::V3, v3),
            (Feature::V4, v4),
            (Feature::Vnni, v4 && all!("avx512vnni")),
            (Feature::Bf16, v4 && all!("avx512bf16")),
        ];
        let features = found.into_iter().filter_map(|(feature, has)| has.then_some(feature)).collect();
        Self { features, ..Self::new(Arch::X86_64, &[]) }
    }

    /// This machine, with every feature that both its CPU and its operating system support.
    #[cfg(target_arch = "aarch64")]
    pub fn host() -> Self {
        let dot_product = std::arch::is_aarch64_feature_detected!("dotprod");
        Self::new(Arch::Aarch64, if dot_product { &[Feature::DotProd] } else { &[] })
    }
}
