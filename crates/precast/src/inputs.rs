//! Finding a tensor for each input of a model.

use crate::{CompileOptions, Error, Model, Result, Tensor, TensorSet};

impl Model {
    /// The tensor in `set` for each of its inputs, in order. Another width of the same kind of number is converted,
    /// with a [note](CompileOptions::notes). The error lists every tensor that is missing or does not fit.
    pub fn match_inputs(&self, set: &TensorSet, options: &CompileOptions) -> Result<Vec<Tensor>> {
        let (TensorSet { read, added }, note) = (set.clone(), &mut |text: String| options.0.note(&text));
        let tensors = precast_driver::match_inputs(self.loaded.interface(), read, added, note);
        Ok(tensors.map_err(Error::driver)?.into_iter().map(Tensor).collect())
    }

    /// A made-up tensor for each of its inputs, the same every time. A symbolic size that `options` does not give is
    /// 1 on a first axis and 32 elsewhere.
    pub fn seeded_inputs(&self, options: &CompileOptions) -> Result<Vec<Tensor>> {
        let (interface, options) = (self.loaded.interface(), &options.0);
        if self.is_from_artifact {
            precast_driver::note_idle_sizes(interface, options);
        }
        let note = &mut |text| options.note(&format!("{text}; give inputs of your own for real ones"));
        let tensors = precast_driver::seeded_inputs(interface, options, note);
        Ok(tensors.map_err(Error::driver)?.into_iter().map(Tensor).collect())
    }
}
