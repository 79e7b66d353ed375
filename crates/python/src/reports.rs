//! Inspecting and verifying. Each gives its report as JSON and as text.

use precast::{LoadOptions, TensorSet, VerifyOptions};
use pyo3::prelude::*;

use crate::files::File;
use crate::settings::{Arrays, Placement, Settings};
use crate::values::tensor;
use crate::waiting;

/// With settings, a model is compiled first.
#[pyfunction]
pub fn inspect(py: Python<'_>, file: File, settings: Option<Settings>) -> PyResult<(String, String)> {
    let inspection = match settings {
        None => waiting::run(py, || file.read()?.inspect()),
        Some(settings) => waiting::compile(py, settings.into_options(py)?, |options| {
            file.read()?.compiled(&LoadOptions::new().compile(options))?.inspect()
        }),
    }?;
    Ok((inspection.to_json(), inspection.to_string()))
}

fn set(arrays: Arrays) -> precast::Result<TensorSet> {
    arrays
        .iter()
        .try_fold(TensorSet::new(), |set, (name, array)| Ok(set.with(Some(name), tensor(array.as_ref())?)))
}

/// The class of this name in `_reports.py`.
#[derive(FromPyObject)]
pub struct Trial {
    inputs: Option<Arrays>,
    expected: Option<Arrays>,
    tolerance: Option<f64>,
    seed: u64,
}

#[pyfunction]
pub fn verify(
    py: Python<'_>,
    model: File,
    trial: Trial,
    placement: Placement,
    settings: Settings,
) -> PyResult<(String, String)> {
    let verification = waiting::compile(py, settings.into_options(py)?, move |compile| {
        let mut options = VerifyOptions::new().load(placement.into_options(compile)?.seed(trial.seed));
        if let Some(inputs) = trial.inputs {
            options = options.inputs(set(inputs)?);
        }
        if let Some(expected) = trial.expected {
            options = options.expected(set(expected)?);
        }
        if let Some(tolerance) = trial.tolerance {
            options = options.tolerance(tolerance);
        }
        model.read()?.verify(&options)
    })?;
    Ok((verification.to_json(), verification.to_string()))
}
