//! From a source to the graph IR.

use std::cell::RefCell;
use std::collections::BTreeMap;

use precast_access::Readers;
use precast_artifact::{Arch, FixedInput};
use precast_graph::Model;
use precast_graph::import::{Declared, ImportOptions, Summary};
use precast_tensor::Quantisation;

use crate::external::Weights;
use crate::inputs::{convert, type_of};
use crate::{Error, Files, Options, Source};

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
    /// Imports the model, with the tensors named in `extra_outputs` as outputs after its own.
    pub fn import(&self, options: &Options, extra_outputs: &[String]) -> Result<Imported, Error> {
        Files::of(self, options).check()?;
        options.progress.report("importing", 0, 0);
        let Summary { inputs, outputs, .. } = self.summary(options.signature.as_deref())?;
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
        // Hexagon's fast schedules need fixed sizes.
        let is_for_dsp = options.distinct_targets().iter().any(|target| target.arch == Arch::Hexagon);
        let dims = if is_for_dsp { self.with_default_sizes(options)?.dims } else { options.dims.clone() };
        let settled = ImportOptions {
            dims: dims.into_iter().collect(),
            shapes: options.shapes.clone().into_iter().collect(),
            declared: options.declared.clone().into_iter().collect(),
            constants: constants.into_iter().collect(),
            extra_outputs: extra_outputs.into(),
            signature: options.signature.clone(),
        };

        let external = RefCell::new(BTreeMap::new());
        let fetch = |location: &str| {
            let weights = self.weights(location)?;
            external.borrow_mut().insert(location.to_owned(), weights.clone());
            Ok(weights.bytes)
        };
        let model = match self.is_tflite() {
            true => precast_tflite::import(self.bytes().clone(), &settled),
            false => precast_onnx::import(self.bytes().clone(), &settled, fetch),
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
