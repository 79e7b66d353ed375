//! Finds out which target this machine is.

use super::{Arch, Feature, Target};

impl Target {
    /// The target to compile for on this machine: what is [detected](Self::detected), without
    /// the features that others supersede.
    pub fn host() -> Self {
        let mut host = Self::detected();
        if host.has(Feature::V4) {
            host.features.remove(&Feature::AvxVnni);
        }
        host
    }

    /// This machine, with every feature that both its CPU and its operating system support.
    #[cfg(target_arch = "x86_64")]
    pub fn detected() -> Self {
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
            (Feature::AvxVnni, v3 && all!("avxvnni")),
            (Feature::Bf16, v4 && all!("avx512bf16")),
        ];
        Self::with_found(Arch::X86_64, &found)
    }

    /// This machine, with every feature that both its CPU and its operating system support.
    #[cfg(target_arch = "aarch64")]
    pub fn detected() -> Self {
        let [i8mm, bf16] = precast_os::cpus::matrix_extensions();
        let dotprod = std::arch::is_aarch64_feature_detected!("dotprod");
        let found = [(Feature::DotProd, dotprod), (Feature::I8mm, i8mm), (Feature::Bf16, bf16)];
        Self::with_found(Arch::Aarch64, &found)
    }

    fn with_found(arch: Arch, found: &[(Feature, bool)]) -> Self {
        let features = found.iter().filter_map(|&(feature, has)| has.then_some(feature)).collect();
        Self { features, ..Self::new(arch, &[]) }
    }
}
