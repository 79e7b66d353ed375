//! The CPU as a device: host memory, kernels in a shared library, and a pool of threads.
#![allow(unsafe_code)]

mod abi;
mod device;
mod library;
mod linked;
mod list;
mod memory;
mod pool;
mod replay;
mod stream;
mod transfer;

pub use device::{CpuDevice, CpuDriver};
pub use linked::StaticTable;
