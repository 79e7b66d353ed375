//! Finding a tensor for each input of a model.

use precast_artifact::Interface;

use crate::model::Code;
use crate::{CompileOptions, Error, Model, Result, Tensor, TensorSet};

fn named(interface: Interface, tensors: Vec<precast_tensor::Tensor>) -> Vec<(String, Tensor)> {
    interface.inputs.into_iter().map(|input| input.name).zip(tensors.into_iter().map(Tensor)).collect()
}

impl Model {
    /// The name of each of its inputs, in order, with its tensor in `set`; then any initialisers that the set replaces.
    ///
    /// Another width of the same kind of number is converted, and arrays from a file that the model does not take are
    /// left out, each with a [note](CompileOptions::notes). The error says which tensors are missing or do not fit.
    pub fn match_inputs(&self, set: &TensorSet, options: &CompileOptions) -> Result<Vec<(String, Tensor)>> {
        let (TensorSet { read, added }, note) = (set.clone(), &mut |text: String| options.0.note(&text));
        let interface = self.interface_for(set);
        let tensors = precast_driver::match_inputs(&interface, read, added, note).map_err(Error::driver)?;
        Ok(named(interface, tensors))
    }

    /// The name of each of its inputs, with a made-up tensor that is the same every time. A symbolic size that
    /// `options` does not give is 1 on a first axis and 32 elsewhere.
    pub fn seeded_inputs(&self, options: &CompileOptions) -> Result<Vec<(String, Tensor)>> {
        let (interface, options) = (self.interface_for(&TensorSet::new()), &options.0);
        if self.is_from_artifact {
            precast_driver::note_idle_sizes(&interface, options);
        }
        let note = &mut |text| options.note(&format!("{text}; give inputs of your own for real ones"));
        let tensors = precast_driver::seeded_inputs(&interface, options, note).map_err(Error::driver)?;
        Ok(named(interface, tensors))
    }

    fn interface_for(&self, set: &TensorSet) -> Interface {
        match &self.code {
            Code::Fixed(loaded) => loaded.model.interface().clone(),
            Code::Specialising(model) => {
                let general = model.general.as_ref().ok().map(|general| general.model.interface());
                model.signature.interface(general, &set.all())
            }
        }
    }
}
