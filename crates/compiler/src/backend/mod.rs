//! Back ends: all that differs between kinds of machine. Each is a folder that knows no other, and
//! [`for_target`] is the only place outside them that looks at an architecture.

mod cpu;
mod gpu;
mod hexagon;
mod interface;
mod microcontroller;

use precast_artifact::{Arch, Target};

pub use interface::{Backend, Schedules};

/// The back end that compiles for `target`.
pub fn for_target(target: &Target) -> Box<dyn Backend> {
    let backend: Box<dyn Backend> = match target.arch {
        Arch::X86_64 | Arch::Aarch64 => Box::new(cpu::Cpu::new(target)),
        Arch::Gpu => Box::new(gpu::Gpu::new(target)),
        Arch::Hexagon => Box::new(hexagon::Hexagon::new(target)),
        Arch::Microcontroller => Box::new(microcontroller::Microcontroller::new(target)),
    };
    debug_assert!(
        backend.machine().matrix_instructions.iter().all(|instruction| instruction.is_consistent())
    );
    debug_assert!(backend.machine().tensor_cores.iter().all(|core| core.is_consistent()));
    backend
}
