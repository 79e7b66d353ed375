//! Models and artifacts, as `_compiling.py` hands them over.

use std::collections::BTreeMap;
use std::path::PathBuf;

use precast::{LoadOptions, Source};
use pyo3::prelude::*;

use crate::arrays::Lent;
use crate::settings::Arrays;
use crate::values::tensor;
use crate::waiting;

/// A model or an artifact.
#[derive(FromPyObject)]
pub enum File {
    Snapshot(Py<Snapshot>),
    Contents(Lent),
    Path(PathBuf),
    /// What the caller has said is an artifact.
    ArtifactContents {
        artifact: Lent,
    },
    ArtifactPath {
        artifact: PathBuf,
    },
}

impl File {
    /// Whether loading it would run it.
    pub fn is_artifact(&self) -> bool {
        match self {
            Self::Snapshot(_) | Self::Contents(_) => false,
            Self::Path(path) => LoadOptions::new().is_artifact(path),
            Self::ArtifactContents { .. } | Self::ArtifactPath { .. } => true,
        }
    }

    /// Its bytes, whatever they are.
    pub fn read(self) -> precast::Result<Source> {
        match self {
            Self::Snapshot(snapshot) => Ok(snapshot.get().source.clone()),
            Self::Contents(bytes) | Self::ArtifactContents { artifact: bytes } => {
                Ok(Source::from_bytes(bytes))
            }
            Self::Path(path) | Self::ArtifactPath { artifact: path } => Source::open(path),
        }
    }

    pub fn load(self, options: LoadOptions) -> precast::Result<precast::Model> {
        match self {
            Self::Snapshot(snapshot) => precast::Model::from_source(&snapshot.get().source, &options),
            Self::Contents(bytes) => precast::Model::from_bytes(bytes, &options),
            Self::Path(path) => precast::Model::load_with(path, &options),
            Self::ArtifactContents { artifact } => {
                precast::Model::from_bytes(artifact, &options.artifact(true))
            }
            Self::ArtifactPath { artifact } => precast::Model::load_with(artifact, &options.artifact(true)),
        }
    }
}

/// A model and its external weights as they were when this was made, for compiling at any later time.
#[pyclass(frozen, module = "precast._native")]
pub struct Snapshot {
    source: Source,
    /// The names that were given values, and of which the model has no initialiser.
    #[pyo3(get)]
    unknown_initialisers: Vec<String>,
}

/// The class of this name in `_compiling.py`.
#[derive(Default, FromPyObject)]
pub struct Weights {
    folder: Option<PathBuf>,
    files: BTreeMap<String, Lent>,
    initialisers: Arrays,
}

#[pymethods]
impl Snapshot {
    #[new]
    #[pyo3(signature = (model, weights = None))]
    fn new(py: Python<'_>, model: File, weights: Option<Weights>) -> PyResult<Self> {
        let Weights { folder, files, initialisers } = weights.unwrap_or_default();
        waiting::run(py, || {
            let files = files.iter().map(|(location, bytes)| (location.clone(), bytes.as_ref().to_vec()));
            let (mut source, mut unknown) = (model.read()?, Vec::new());
            if let Some(folder) = folder {
                source = source.with_weights_folder(folder);
            }
            if files.len() > 0 {
                source = source.with_weights_files(files);
            }
            if !initialisers.is_empty() {
                let values =
                    initialisers.iter().map(|(name, array)| Ok((name.clone(), tensor(array.as_ref())?)));
                (source, unknown) = source.with_initialisers(values.collect::<precast::Result<Vec<_>>>()?)?;
            }
            source.read_weights();
            Ok(Self { source, unknown_initialisers: unknown })
        })
    }
}

#[pyfunction]
pub fn is_artifact(file: File) -> bool {
    file.is_artifact()
}

/// Writes a copy that appears whole, and that only those can read who can read the original.
#[pyfunction]
pub fn write_copy(py: Python<'_>, file: File, out: PathBuf, weights: Option<&str>) -> PyResult<()> {
    waiting::run(py, || file.read()?.write_copy(out, weights))
}

/// Nothing, for a file of any other kind: loading it will say what is wrong, if anything is.
#[pyfunction]
pub fn onnx_header(py: Python<'_>, file: File) -> PyResult<Option<String>> {
    waiting::run(py, || if file.is_artifact() { Ok(None) } else { Ok(file.read()?.onnx_header()) })
}
