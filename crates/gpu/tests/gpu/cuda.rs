//! The CUDA device.

mod calls;
mod card;

use std::sync::{Arc, LazyLock};

use precast_cuda::CudaDriver;
use precast_device::{Device, Driver, OpenOptions};

pub static DRIVER: LazyLock<CudaDriver> = LazyLock::new(CudaDriver::default);

/// `cuda:N`.
pub fn open(n: usize) -> Arc<dyn Device> {
    DRIVER.open(&format!("cuda:{n}"), &OpenOptions::default()).unwrap()
}
