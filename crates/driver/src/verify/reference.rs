//! The interpreter, running beside a compiled model.

use precast_graph::{Error, Model, Value, interpret_observed};
use precast_tensor::Tensor;

use super::allowance::{Allowances, Rounding};
use crate::Progress;

/// Is shown a value with its allowance, and may give a kernel's result for the run to go on with.
pub type Visitor<'a> = dyn FnMut(Value, &Tensor, Option<&[f64]>) -> Option<Tensor> + 'a;

/// A model with its inputs.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    pub model: &'a Model,
    pub inputs: &'a [Tensor],
    pub progress: &'a Progress,
}

impl Reference<'_> {
    /// Interprets the model. Allowances take several times as long, so they are worked out only if
    /// there is a `rounding`, and callers first try to do without.
    pub fn run(&self, rounding: Option<Rounding>, visit: &mut Visitor) -> Result<(), Error> {
        let graph = &self.model.graph;
        let mut allowances = rounding.map(|rounding| Allowances::new(graph, rounding));
        let stage = if rounding.is_some() { "bounding the rounding errors" } else { "interpreting" };
        let outputs = interpret_observed(self.model, self.inputs, &mut |at, tensor| {
            self.progress.report(stage, at.value.index(), graph.nodes.len());
            let Some(allowances) = &mut allowances else {
                return visit(at.value, &tensor, None).unwrap_or(tensor);
            };
            allowances.advance(at, &tensor);
            let given = visit(at.value, &tensor, allowances.of(at.value));
            given.inspect(|result| allowances.replace(at.value, &tensor, result)).unwrap_or(tensor)
        });
        outputs.map(drop)
    }

    /// The positions at which a value is among the model's outputs, of the first `count`.
    pub fn outputs_of(&self, value: Value, count: usize) -> impl Iterator<Item = usize> {
        (0..count).filter(move |&position| self.model.graph.outputs[position] == value)
    }
}
