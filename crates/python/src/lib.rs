//! `precast._native`: the part of the Python package that cannot be Python.
//!
//! Nothing here is public. The modules in `python/precast` hold the API, its documentation and
//! every conversion that is not on a run's fast path; `_native.pyi` there has these types.

mod arrays;
mod buffers;
mod compiling;
mod dlpack;
mod errors;
mod files;
mod pending;
mod ports;
mod reports;
mod running;
mod settings;
mod values;
mod waiting;

use std::sync::atomic::AtomicBool;

use pyo3::prelude::*;

/// Whether any call may have opened a device or started a thread, after which a server must not fork.
static HAS_USED_DEVICES: AtomicBool = AtomicBool::new(false);

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;
    use std::sync::atomic::Ordering::Relaxed;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::buffers::Memory;
    #[pymodule_export]
    use crate::compiling::{compile, compile_cached, compile_static_library, export_c};
    #[pymodule_export]
    use crate::dlpack::{cuda_capsule, describe_capsule, relabel_as_unsigned};
    #[pymodule_export]
    use crate::files::{Snapshot, is_artifact, onnx_header, write_copy};
    #[pymodule_export]
    use crate::pending::PendingRun;
    #[pymodule_export]
    use crate::reports::{inspect, verify};
    #[pymodule_export]
    use crate::running::{Model, Session};
    #[pymodule_export]
    use crate::waiting::Cancellation;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn devices(py: Python<'_>) -> Vec<(String, bool, String, Option<String>, usize)> {
        let fields = |device: precast::DeviceInfo| {
            let target = device.target.map(|target| target.to_string());
            (device.name, device.available, device.description, target, device.compute_units)
        };
        crate::HAS_USED_DEVICES.store(true, Relaxed);
        py.detach(precast::devices).into_iter().map(fields).collect()
    }

    #[pyfunction]
    fn register_compiler(program: PathBuf) {
        precast::register_compiler(program);
    }

    #[pyfunction]
    #[allow(unsafe_code)]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<u8> {
        let is_alone = py.import("threading")?.call_method0("active_count")?.extract::<usize>()? == 1;
        let is_fresh = is_alone && !crate::HAS_USED_DEVICES.load(Relaxed);
        if !is_fresh && arguments.get(1).is_some_and(|command| command == "serve") {
            let reason =
                "`precast serve` forks, so it needs a process of its own, with no other thread or device";
            return Err(crate::errors::failure(py, precast::ErrorKind::Input, reason));
        }
        crate::HAS_USED_DEVICES.store(true, Relaxed);
        // SAFETY: just seen. The threads that NumPy keeps for BLAS are idle, and it prepares them for a fork.
        Ok(py.detach(|| unsafe { precast_cli::main(arguments) }))
    }
}
