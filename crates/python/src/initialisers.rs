//! Turns an ONNX model's initialisers into inputs, for the runs that feed them.

use precast::ErrorKind;
use precast_onnx::proto::{self, text};
use prost::Message;
use pyo3::prelude::*;

use crate::errors::failure;
use crate::files::{File, Snapshot};
use crate::waiting;

/// The model in which the inputs of these names have no initialisers.
#[pyfunction]
pub fn without_initialisers(py: Python<'_>, model: File, names: Vec<String>) -> PyResult<Snapshot> {
    let source = waiting::run(py, || model.read())?;
    let (mut file, mut graph) =
        proto::decode(source.bytes().clone()).map_err(|error| failure(py, ErrorKind::Model, error))?;
    graph.initializer.retain(|tensor| !names.iter().any(|name| *name == text(&tensor.name)));
    if graph.initializer.iter().any(|tensor| !tensor.external_data.is_empty()) {
        let limit = "a model that has weights in other files cannot be fed an initialiser";
        return Err(failure(py, ErrorKind::Input, limit));
    }
    file.graph = Some(graph);
    Ok(Snapshot(source.with_bytes(file.encode_to_vec().into())))
}
