//! Compiling a model: to a file, to bytes, or to a folder of C.

use std::path::PathBuf;

use precast::{ExportOptions, LoadOptions};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::files::File;
use crate::settings::Settings;
use crate::waiting;

#[pyfunction]
pub fn compile(py: Python<'_>, model: File, out: PathBuf, settings: Settings) -> PyResult<()> {
    waiting::compile(py, settings.into_options(py)?, move |options| {
        model.read()?.compile(out, &options).map(drop)
    })
}

#[pyfunction]
pub fn compile_static_library(
    py: Python<'_>,
    model: File,
    folder: PathBuf,
    name: String,
    settings: Settings,
) -> PyResult<()> {
    waiting::compile(py, settings.into_options(py)?, move |options| {
        model.read()?.compile_static_library(folder, &name, &options).map(drop)
    })
}

/// The bytes that loading would run, for another process to run.
#[pyfunction]
pub fn compile_cached(py: Python<'_>, model: File, settings: Settings) -> PyResult<Bound<'_, PyBytes>> {
    let is_declared = matches!(model, File::ArtifactContents { .. } | File::ArtifactPath { .. });
    let artifact = waiting::compile(py, settings.into_options(py)?, move |options| {
        model.read()?.compiled(&LoadOptions::new().artifact(is_declared).compile(options))
    })?;
    Ok(PyBytes::new(py, artifact.bytes()))
}

/// The class of this name in `_exporting.py`.
#[derive(FromPyObject)]
pub struct Layout {
    name: Option<String>,
    pools: Vec<(String, usize)>,
    constant_pools: Vec<(String, usize)>,
    microtvm: bool,
    fields: Vec<(String, String)>,
    float_io: bool,
}

/// Gives the fields of a `Footprint`, in order.
#[pyfunction]
pub fn export_c(
    py: Python<'_>,
    model: File,
    folder: PathBuf,
    layout: Layout,
    settings: Settings,
) -> PyResult<[usize; 6]> {
    let mut export = ExportOptions::new().microtvm(layout.microtvm).float_io(layout.float_io);
    if let Some(name) = layout.name {
        export = export.name(name);
    }
    for (name, bytes) in layout.pools {
        export = export.pool(name, bytes);
    }
    for (name, bytes) in layout.constant_pools {
        export = export.constant_pool(name, bytes);
    }
    for (tensor, field) in layout.fields {
        export = export.field(tensor, field);
    }
    let needs = waiting::compile(py, settings.into_options(py)?, move |options| {
        model.read()?.export_c(folder, &export.compile(options))
    })?;
    Ok([
        needs.ram_bytes,
        needs.constant_bytes,
        needs.unpatched_ram_bytes,
        needs.patched_layers,
        needs.streamed_layers,
        needs.extra_instructions_percent as usize,
    ])
}
