//! Remote devices. Each test starts a server of its own, on a loopback port that the system picks.
#![allow(unsafe_code)]

#[path = "../../../cpu/tests/cpu/cc.rs"]
mod cc;
mod commands;
mod device;
mod faults;
#[path = "../../../hexagon/tests/hexagon/kernels.rs"]
mod hexagon;
mod keys;
mod protocol;
mod raw;
mod relay;
mod server;
mod strangers;

pub use server::Server;
