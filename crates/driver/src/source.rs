//! The file that a user names, and its import.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use precast_access::Readers;
use precast_artifact::FixedInput;
use precast_graph::Model;
use precast_graph::import::{Declared, ImportOptions, Summary};
use precast_tensor::Quantisation;
use precast_tensor::file::read_open;

use crate::error::NAMELESS;
use crate::external::{ExternalFiles, Weights};
use crate::inputs::convert;
use crate::recognise::not_a_model;
use crate::{Error, Files, Options, type_of};

/// The bytes of a model or an artifact, and where they came from. No file is read twice, so all
/// that is made of one source is made of the same bytes.
#[derive(Clone, Debug)]
pub struct Source {
    path: Option<PathBuf>,
    bytes: Bytes,
    readers: Readers,
    external: Arc<ExternalFiles>,
}

/// A model in the graph IR.
#[derive(Debug)]
pub struct Imported {
    /// What it computes.
    pub model: Model,
    /// The inputs that were made constants.
    pub fixed: Vec<FixedInput>,
    /// What the integers of its quantised inputs and outputs stand for, by name.
    pub quantisation: BTreeMap<String, Quantisation>,
    /// The other files that its weights lie in, by the model's names for them.
    pub(crate) external: BTreeMap<String, Weights>,
    /// Who can read all of its files, and so may read what is made of it.
    pub(crate) readers: Readers,
}

impl Source {
    /// Bytes from the caller's memory. What is made of them is for this user alone.
    pub fn from_bytes(bytes: Bytes) -> Self {
        Self { path: None, bytes, readers: Readers::default(), external: Arc::default() }
    }

    /// Reads a file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(Error::reading(path))?;
        let bytes = read_open(&file).map_err(Error::reading(path))?;
        Ok(Self { path: Some(path.into()), readers: Readers::of(&file, path), ..Self::from_bytes(bytes) })
    }

    /// An edited copy of the model.
    pub fn with_bytes(self, bytes: Bytes) -> Self {
        Self { bytes, ..self }
    }

    /// The file's contents.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Who can read the file.
    pub fn readers(&self) -> &Readers {
        &self.readers
    }

    pub(crate) fn readers_with<'a>(
        &self,
        options: &Options,
        external: impl IntoIterator<Item = &'a Weights>,
    ) -> Readers {
        let others = external.into_iter().map(|file| &file.readers).chain(&options.readers_of_constants);
        others.fold(self.readers.clone(), Readers::and)
    }

    /// The path that it was read from, if any.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(crate) fn name(&self) -> String {
        self.path().map_or(NAMELESS.into(), |path| path.display().to_string())
    }

    /// Whether it is an artifact, or was one before its first bytes were damaged. That is enough to
    /// describe it, and no reason to run it.
    pub fn is_artifact(&self) -> bool {
        let is_called_one = self.path().is_some_and(precast_artifact::is_artifact_name);
        precast_artifact::is_artifact(&self.bytes) || (is_called_one && self.mistake().is_none())
    }

    /// Whether it is a TFLite model, or was one before its first bytes were damaged.
    pub fn is_tflite(&self) -> bool {
        precast_tflite::is_tflite(&self.bytes)
            || self.path().and_then(Path::extension).is_some_and(|extension| extension == "tflite")
    }

    fn mistake(&self) -> Option<&'static str> {
        not_a_model(self.path().unwrap_or(Path::new("")), &self.bytes)
    }

    /// Fails if it is plainly a file of some other kind.
    pub fn check_is_model(&self) -> Result<(), Error> {
        let compiled = precast_artifact::is_artifact(&self.bytes)
            .then_some("it is an artifact; give the model that it was compiled from");
        compiled
            .or_else(|| self.mistake())
            .map_or(Ok(()), |what| Err(Error::NotAModel { name: self.name(), what }))
    }

    /// What the model declares, whether or not it can be compiled.
    pub fn summary(&self) -> Result<Summary, Error> {
        self.check_is_model()?;
        let summarise = if self.is_tflite() { precast_tflite::summarise } else { precast_onnx::summarise };
        summarise(self.bytes.clone()).map_err(|cause| Error::Import { name: self.name(), cause })
    }

    pub(crate) fn weights(&self, location: &str) -> Result<Weights, String> {
        let in_memory = || format!("its weights are in {location:?}, so it must be loaded by its path");
        self.external.get(self.path().ok_or_else(in_memory)?, location)
    }

    /// Reads all of its external data now, so that no later import reads a file. What cannot be read
    /// is for the import that needs it to report.
    pub fn read_all_weights(&self) {
        for location in precast_onnx::external_locations(self.bytes.clone()) {
            self.weights(&location).ok();
        }
    }

    /// Imports the model, with the tensors named in `extra_outputs` as outputs after its own.
    pub fn import(&self, options: &Options, extra_outputs: &[String]) -> Result<Imported, Error> {
        Files::of(self, options).check()?;
        options.progress.report("importing", 0, 0);
        let Summary { inputs, outputs, .. } = self.summary()?;
        let (mut constants, mut fixed) = (options.constants.clone(), Vec::new());
        for (position, input) in inputs.iter().enumerate() {
            let (Some(value), Some(dtype)) = (constants.get_mut(&input.name), input.dtype) else { continue };
            *value = convert(value, dtype).map_err(|why| {
                Error::Input(format!(
                    "the constant {:?} is {}, but must be {dtype}; {why}",
                    input.name,
                    type_of(value)
                ))
            })?;
            fixed.push(FixedInput::new(input.name.clone(), position, value));
        }
        let settled = ImportOptions {
            dims: options.dims.clone().into_iter().collect(),
            shapes: options.shapes.clone().into_iter().collect(),
            declared: options.declared.clone().into_iter().collect(),
            constants: constants.into_iter().collect(),
            extra_outputs: extra_outputs.into(),
        };

        let external = RefCell::new(BTreeMap::new());
        let fetch = |location: &str| {
            let weights = self.weights(location)?;
            external.borrow_mut().insert(location.to_owned(), weights.clone());
            Ok(weights.bytes)
        };
        let model = match self.is_tflite() {
            true => precast_tflite::import(self.bytes.clone(), &settled),
            false => precast_onnx::import(self.bytes.clone(), &settled, fetch),
        };
        let quantised = |port: Declared| Some((port.name, port.quantisation?));
        let quantisation = inputs.into_iter().chain(outputs).filter_map(quantised).collect();
        let model = model.map_err(|cause| Error::Import { name: self.name(), cause })?;
        let model = Model { seed: model.seed.and(Some(options.seed)), ..model };
        let external = external.into_inner();
        let readers = self.readers_with(options, external.values());
        Ok(Imported { model, fixed, quantisation, external, readers })
    }
}
