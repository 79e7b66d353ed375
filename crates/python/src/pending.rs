//! Runs that have been submitted.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use precast::ErrorKind;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::failure;
use crate::ports::{Ports, by_name};
use crate::waiting;

#[pyclass(frozen, module = "precast._native")]
pub struct PendingRun {
    /// Until its outputs have been taken. The lock is taken only with the GIL released.
    run: RwLock<Option<precast::PendingRun>>,
    cancellation: precast::Cancellation,
    ports: Arc<Ports>,
    /// The positions of the outputs that are not fed back.
    returned: Vec<usize>,
}

impl PendingRun {
    pub fn new(run: precast::PendingRun, ports: Arc<Ports>, returned: Vec<usize>) -> Self {
        Self { cancellation: run.cancellation(), run: RwLock::new(Some(run)), ports, returned }
    }
}

impl Drop for PendingRun {
    /// A run that is dropped is waited for, and what holds it up may need the GIL.
    fn drop(&mut self) {
        if let Some(run) = self.run.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
            Python::try_attach(|py| py.detach(|| drop(run)));
        }
    }
}

#[pymethods]
impl PendingRun {
    /// Says whether it has ended within the time.
    fn wait(&self, py: Python<'_>, seconds: f64) -> bool {
        let timeout = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        py.detach(|| {
            let run = self.run.read().unwrap_or_else(PoisonError::into_inner);
            run.as_ref().is_none_or(|run| run.wait_timeout(timeout))
        })
    }

    fn take_outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let tensors = waiting::run(py, || {
            let run = self.run.write().unwrap_or_else(PoisonError::into_inner).take();
            run.map(precast::PendingRun::wait_writable).transpose()
        })?;
        let tensors =
            tensors.ok_or_else(|| failure(py, ErrorKind::Input, "the run's result has been taken"))?;
        by_name(py, self.returned.iter().map(|&position| &self.ports.outputs[position]), tensors)
    }

    fn cancel(&self) {
        self.cancellation.cancel();
    }
}
