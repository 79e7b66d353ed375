//! Models and artifacts, as `_compiling.py` hands them over.

use std::io::Write;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use precast::LoadOptions;
use precast_artifact::is_artifact_name;
use precast_driver::{Files, Source};
use precast_tensor::file::Replacement;
use pyo3::prelude::*;

use crate::arrays::Lent;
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
            Self::Path(path) => is_artifact_name(path),
            Self::ArtifactContents { .. } | Self::ArtifactPath { .. } => true,
        }
    }

    /// Its bytes, whatever they are.
    pub fn read(self) -> precast::Result<Source> {
        match self {
            Self::Snapshot(snapshot) => Ok(snapshot.get().0.clone()),
            Self::Contents(bytes) | Self::ArtifactContents { artifact: bytes } => {
                Ok(Source::from_bytes(Bytes::from_owner(bytes)))
            }
            Self::Path(path) | Self::ArtifactPath { artifact: path } => {
                Source::open(&path).map_err(precast::Error::driver)
            }
        }
    }

    pub fn load(self, options: LoadOptions) -> precast::Result<precast::Model> {
        match self {
            Self::Snapshot(snapshot) => precast::Model::from_source(&snapshot.get().0, &options),
            Self::Contents(bytes) => precast::Model::from_bytes(bytes, &options),
            Self::Path(path) => precast::Model::load_with(path, &options),
            Self::ArtifactContents { artifact } => {
                precast::Model::from_bytes(artifact, &options.artifact(true))
            }
            Self::ArtifactPath { artifact } => precast::Model::load_with(artifact, &options.artifact(true)),
        }
    }

    /// The bytes that [`load`](Self::load) would run, for another process to run.
    pub fn into_artifact(self, options: &precast_driver::Options) -> precast::Result<Bytes> {
        if let Self::Path(path) = &self
            && let Some(artifact) = precast::open_artifact(path, false)?
        {
            return artifact.all().map_err(io_error("read", path));
        }
        let (is_artifact, source) = (self.is_artifact(), self.read()?);
        if is_artifact {
            return Ok(source.bytes().clone());
        }
        precast::check_is_no_artifact(source.bytes(), source.path())?;
        precast_driver::compile_cached(&source, options).map_err(precast::Error::driver)
    }
}

fn io_error(verb: &'static str, path: &Path) -> impl Fn(std::io::Error) -> precast::Error {
    move |cause| precast::Error::driver(precast_driver::Error::Io { verb, path: path.into(), cause })
}

/// A model and its external weights as they were when this was made, for compiling at any later time.
#[pyclass(frozen, module = "precast._native")]
pub struct Snapshot(pub Source);

#[pymethods]
impl Snapshot {
    #[new]
    fn new(py: Python<'_>, model: File) -> PyResult<Self> {
        waiting::run(py, || model.read().inspect(Source::read_all_weights).map(Self))
    }
}

#[pyfunction]
pub fn is_artifact(file: File) -> bool {
    file.is_artifact()
}

/// Writes a copy that appears whole, and that only those can read who can read the original.
#[pyfunction]
pub fn write_copy(py: Python<'_>, file: File, out: PathBuf) -> PyResult<()> {
    waiting::run(py, || {
        let source = file.read()?;
        Files::of(&source, &Default::default()).writing([&out]).check().map_err(precast::Error::driver)?;
        let write = || {
            let mut copy = Replacement::for_readers(&out, source.readers())?;
            copy.write_all(source.bytes())?;
            copy.commit()
        };
        write().map_err(io_error("write", &out))
    })
}
