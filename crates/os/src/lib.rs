//! All that precast asks of an operating system. No other crate knows which system it is on.
#![allow(unsafe_code)]

pub mod code;
pub mod cpus;
pub mod drivers;
pub mod emulation;
pub mod files;
pub mod folders;
pub mod fork;
pub mod huge_pages;
pub mod memory;
pub mod permissions;
pub mod process;
pub mod programs;
pub mod sockets;
#[cfg(target_vendor = "apple")]
mod sysctl;
