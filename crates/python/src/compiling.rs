//! Compiling, and its options as `_compiling.py` hands them over.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use precast::{CompileOptions, ErrorKind, Precision, Target};
use precast_graph::import::Dimension;
use precast_tensor::{DType, Tensor};
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arrays::Lent;
use crate::errors::{failure, from_precast};
use crate::files::File;
use crate::waiting;

#[derive(FromPyObject)]
enum Size {
    Fixed(usize),
    Named(String),
}

/// The class of this name in `_compiling.py`.
#[derive(FromPyObject)]
pub struct Settings {
    targets: Vec<String>,
    dims: BTreeMap<String, usize>,
    shapes: BTreeMap<String, Vec<usize>>,
    declared: BTreeMap<String, Vec<Size>>,
    constants: BTreeMap<String, (String, Lent)>,
    precision: String,
    direct: bool,
    tune: Option<f64>,
    debug: bool,
    cc: Option<PathBuf>,
    emit: Option<PathBuf>,
}

impl Settings {
    pub fn into_options(self, py: Python<'_>) -> PyResult<CompileOptions> {
        let refusal = |message: String| failure(py, ErrorKind::Input, message);
        let mut options = CompileOptions::new().direct(self.direct).debug(self.debug);
        for name in &self.targets {
            options = options.targets(Target::named(name).map_err(|error| from_precast(py, error))?);
        }
        options = options.precision(match &*self.precision {
            "f32" => Precision::F32,
            "bf16" => Precision::Bf16,
            "f16" => Precision::F16,
            other => {
                return Err(refusal(format!(
                    "precision must be \"f32\", \"bf16\" or \"f16\", not {other:?}"
                )));
            }
        });
        if let Some(seconds) = self.tune {
            let not_a_time = |_| refusal(format!("tune must be a number of seconds, not {seconds}"));
            options = options.tune(Duration::try_from_secs_f64(seconds).map_err(not_a_time)?);
        }
        let inner = options.as_mut();
        (inner.dims, inner.shapes, inner.cc, inner.emit) = (self.dims, self.shapes, self.cc, self.emit);
        inner.notes = Some(warn);
        for (input, shape) in self.declared {
            let dimension = |size| match size {
                Size::Fixed(size) => Dimension::Fixed(size),
                Size::Named(name) => Dimension::Named(name),
            };
            inner.declared.insert(input, shape.into_iter().map(dimension).collect());
        }
        for (input, (dtype, array)) in self.constants {
            let dtype = DType::ALL.iter().find(|known| known.name() == dtype);
            let bytes = Bytes::copy_from_slice(array.as_ref());
            let tensor = dtype.and_then(|&dtype| Tensor::from_bytes(dtype, array.shape, bytes).ok());
            let tensor =
                tensor.ok_or_else(|| refusal(format!("the constant {input:?} does not hold numbers")))?;
            inner.constants.insert(input, tensor);
        }
        Ok(options)
    }
}

fn warn(note: &str) {
    Python::try_attach(|py| {
        // The compiler's thread has no caller to raise to, where warnings are errors.
        py.import("warnings")?.call_method1("warn", (note, py.get_type::<PyUserWarning>())).map(drop)
    });
}

#[pyfunction]
pub fn compile(py: Python<'_>, model: File, out: PathBuf, settings: Settings) -> PyResult<()> {
    waiting::compile(py, settings.into_options(py)?, move |options| {
        precast_driver::compile_to_file(&model.read()?, options.as_ref(), &out)
            .map_err(precast::Error::driver)
    })
}

/// The bytes of a model's artifact, or of the file itself if it is one.
#[pyfunction]
pub fn compile_cached(py: Python<'_>, model: File, settings: Settings) -> PyResult<Bound<'_, PyBytes>> {
    let artifact = waiting::compile(py, settings.into_options(py)?, move |options| {
        model.into_artifact(options.as_ref())
    })?;
    Ok(PyBytes::new(py, &artifact))
}
