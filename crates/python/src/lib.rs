//! `precast._native`: the part of the Python package that cannot be Python.
//!
//! Nothing here is public. The modules in `python/precast` hold the API, its documentation and
//! every conversion that is not on a run's fast path; `_native.pyi` there has these types.

mod arrays;
mod compiling;
mod description;
mod dlpack;
mod errors;
mod initialisers;
mod running;
mod waiting;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::compiling::{compile, compile_cached, is_artifact};
    #[pymodule_export]
    use crate::description::{describe, onnx_types};
    #[pymodule_export]
    use crate::dlpack::relabel_as_unsigned;
    #[pymodule_export]
    use crate::initialisers::without_initialisers;
    #[pymodule_export]
    use crate::running::{Model, Session};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        precast_runtime::watch_for_interrupts(crate::waiting::has_signal_raised);
        Ok(())
    }

    #[pyfunction]
    fn devices(py: Python<'_>) -> Vec<(String, bool, String, Option<String>, usize)> {
        let fields = |device: precast::DeviceInfo| {
            let target = device.target.map(|target| target.to_string());
            (device.name, device.available, device.description, target, device.compute_units)
        };
        py.detach(precast::devices).into_iter().map(fields).collect()
    }

    #[pyfunction]
    fn keep_compiler_in_reserve(program: PathBuf) {
        precast_emit::Toolchain::keep_in_reserve(program);
    }

    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| precast_cli::main(arguments))
    }
}
