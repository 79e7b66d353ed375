//! A Level Zero driver for tests, which the real loader takes through `ZE_ENABLE_ALT_DRIVERS`.
//!
//! It runs SPIR-V on an OpenCL device, and is as strict as the specification allows. No work starts
//! until the host waits for it, and device memory has addresses that the host cannot follow. A
//! missing barrier, a use after free, or anything else that a real driver might get away with is a
//! *violation*: the call fails, and so does the process when it ends. So does a process that leaks.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments)]

mod control;
mod devices;
mod lists;
mod memory;
mod modules;
mod queues;
mod signature;
mod state;
mod tables;
