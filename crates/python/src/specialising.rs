//! A model that is compiled for what each run is given.

use std::cell::Cell;
use std::sync::OnceLock;

use precast::{ErrorKind, LoadOptions, Source};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::from_precast;
use crate::files::File;
use crate::ports::{Port, Ports, as_inputs, by_name};
use crate::settings::{Placement, Settings};
use crate::waiting::{self, Cancellation};

type Described<'py> = Option<Vec<Bound<'py, PyAny>>>;

#[pyclass(frozen, weakref, module = "precast._native")]
pub struct Specialiser {
    specialiser: precast::Specialiser,
    /// Its outputs are left out, since a model need not declare their types.
    ports: Ports,
    /// Those of the first compile to run. They have the same names and types in all.
    outputs: OnceLock<Vec<Port>>,
}

#[pymethods]
impl Specialiser {
    #[new]
    fn new(py: Python<'_>, file: File, placement: Placement, settings: Settings) -> PyResult<Self> {
        let specialiser = waiting::compile(py, settings.into_options(py)?, |options| {
            precast::Specialiser::new(file.read()?, &placement.into_options(options)?)
        })?;
        let inputs = specialiser.input_types().map(|(name, dtype)| Port::new(py, name, dtype));
        let ports = Ports { inputs: inputs.collect::<PyResult<_>>()?, outputs: Vec::new() };
        Ok(Self { specialiser, ports, outputs: OnceLock::new() })
    }

    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Described<'py>> {
        self.specialiser.general().map(|model| Port::describe(py, model.inputs())).transpose()
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Described<'py>> {
        self.specialiser.general().map(|model| Port::describe(py, model.outputs())).transpose()
    }

    fn metadata(&self) -> Vec<(String, String)> {
        self.specialiser.general().map_or(Vec::new(), |model| model.metadata().into())
    }

    fn set_seed(&self, seed: u64) {
        self.specialiser.set_seed(seed);
    }

    /// The GIL is held but for compiling and running, so no fork finds the specialiser's lock held.
    #[pyo3(signature = (inputs, cancellation = None))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: &Bound<'py, PyAny>,
        cancellation: Option<&Bound<'py, Cancellation>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (given, raised) = (self.ports.borrow(inputs)?, Cell::new(None));
        // An exception of Python's own ends the search, and is raised below.
        let stop = |exception| {
            raised.set(Some(exception));
            precast::Error::from(ErrorKind::Cancelled)
        };
        let load = |source: Source, mut options: LoadOptions| {
            let compile = std::mem::take(options.as_mut());
            let load = move |compile| Ok(precast::Model::from_source(&source, &options.compile(compile)));
            waiting::compile(py, compile, load).map_err(stop)?
        };
        let outputs = self.specialiser.run_by(&as_inputs(&given), load, |model, inputs| {
            let tensors = waiting::run_model(py, cancellation, |options| Ok(model.run_with(inputs, options)))
                .map_err(stop)??;
            let ports = match self.outputs.get() {
                Some(ports) => ports,
                None => Port::all(py, model.outputs())
                    .map(|ports| self.outputs.get_or_init(|| ports))
                    .map_err(stop)?,
            };
            by_name(py, ports.iter(), tensors).map_err(stop)
        });
        outputs.map_err(|error| raised.take().unwrap_or_else(|| from_precast(py, error)))
    }
}
