//! The OpenCL device on real drivers: one that takes SPIR-V, and one that takes only source.

use std::sync::{Arc, LazyLock};

use precast_artifact::Feature;
use precast_device::{CodeFormat, Device, Driver, OpenOptions, conformance};
use precast_opencl::OpenClDriver;

use crate::kernels::{SOURCE, SPIRV};

pub static DRIVER: LazyLock<OpenClDriver> = LazyLock::new(OpenClDriver::default);

/// Every device that takes SPIR-V, or every one that does not.
pub fn devices(take_spirv: bool) -> Vec<Arc<dyn Device>> {
    let found = DRIVER.list().into_iter().filter_map(|listing| listing.status.ok());
    let found = found.filter(|device| device.target.has(Feature::Spirv) == take_spirv);
    let devices: Vec<_> =
        found.map(|device| DRIVER.open(&device.name, &OpenOptions::default()).unwrap()).collect();
    assert!(!devices.is_empty(), "a driver is missing; see `cargo xtask gpu-env`");
    devices
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_driver_that_takes_spirv_conforms_with_both_forms_of_code() {
    for device in devices(true) {
        for (format, image) in [(CodeFormat::Spirv, &SPIRV[..]), (CodeFormat::OpenClC, SOURCE.as_bytes())] {
            // SAFETY: these are the suite's kernels.
            unsafe { conformance::run(&device, format, image) };
        }
    }
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_driver_that_takes_only_source_conforms() {
    for device in devices(false) {
        // SAFETY: these are the suite's kernels.
        unsafe { conformance::run(&device, CodeFormat::OpenClC, SOURCE.as_bytes()) };
    }
}
