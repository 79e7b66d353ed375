//! The CPU as a device: host memory, kernels in a shared library, and a pool of threads.
#![allow(unsafe_code)]

mod abi;
mod device;
mod library;
mod memory;
mod os;
mod pool;
mod stream;

pub use device::{CpuDevice, CpuDriver};
