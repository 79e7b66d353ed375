//! What schedules need to know of a target: its vectors, registers and caches.

use std::num::NonZeroU8;

use super::{Arch, Feature, Target};

impl Target {
    /// Whether it is a processor that runs the runtime itself.
    pub fn is_cpu(&self) -> bool {
        matches!(self.arch, Arch::X86_64 | Arch::Aarch64)
    }

    /// The capacity of VTCM, the memory that lies beside a Hexagon's vector unit. Unless it is given, it is
    /// the least that a chip of the architecture is known to have.
    pub fn vtcm_bytes(&self) -> usize {
        match self.vtcm {
            Some(bytes) => bytes as usize,
            None if self.arch != Arch::Hexagon => 0,
            None if self.has(Feature::V68) => 2 << 20,
            None => 256 << 10,
        }
    }

    /// How many threads of a Hexagon can use HVX at once.
    pub fn hvx_contexts(&self) -> usize {
        if self.arch == Arch::Hexagon { self.units.map_or(4, |units| units.get().into()) } else { 0 }
    }

    /// The most work-items that a workgroup of a GPU may have.
    pub fn workgroup_items(&self) -> usize {
        self.items.map_or(256, |items| items.get().into())
    }

    /// The same target for a driver that takes at most so many work-items, if that is fewer than this
    /// one allows. CUDA's never does.
    pub fn with_fewer_items(&self, most: usize) -> Option<Self> {
        (self.arch == Arch::Gpu && !self.has(Feature::Sm75) && most < self.workgroup_items()).then_some(())?;
        Some(Self { items: NonZeroU8::new(1 << most.checked_ilog2()?), ..self.clone() })
    }

    /// The least compute capability of the NVIDIA cards that it serves: 80 for 8.0.
    pub fn compute_capability(&self) -> Option<u32> {
        let levels = [(Feature::Sm90, 90), (Feature::Sm80, 80), (Feature::Sm75, 75)];
        levels.into_iter().find_map(|(feature, capability)| self.has(feature).then_some(capability))
    }

    /// Whether each of its kernels waits for the one before, and so may be started while that runs.
    pub fn kernels_start_early(&self) -> bool {
        self.has(Feature::Sm90)
    }

    /// The width of an address, and so of the integers that index arrays.
    pub fn index_bits(&self) -> u32 {
        if matches!(self.arch, Arch::Hexagon | Arch::Microcontroller) { 32 } else { 64 }
    }

    /// The width of a vector that every operation can take. Where only a few integer instructions
    /// have vectors, or work-items take their place, it is one 32-bit lane.
    pub fn vector_bytes(&self) -> usize {
        match self.arch {
            Arch::X86_64 if self.has(Feature::V4) => 64,
            Arch::X86_64 if self.has(Feature::V3) => 32,
            Arch::X86_64 | Arch::Aarch64 => 16,
            Arch::Gpu | Arch::Hexagon | Arch::Microcontroller => 4,
        }
    }

    /// How many vector registers there are.
    pub fn vector_registers(&self) -> usize {
        if self.arch == Arch::Aarch64 || self.has(Feature::V4) { 32 } else { 16 }
    }

    /// Whether a fused multiply-add is one instruction.
    pub fn has_fma(&self) -> bool {
        matches!(self.arch, Arch::Aarch64 | Arch::Gpu) || self.has(Feature::V3)
    }
}
