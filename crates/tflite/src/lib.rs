//! Reads TFLite models into the graph IR.
//!
//! A quantised operator is said in integer primitives, step for step as TFLite Micro computes it,
//! so every back end gives the same bits and none needs to know the format.

mod coding;
mod fixed_point;
mod flatbuffer;
mod flexbuffer;
mod flow;
mod loops;
mod node;
mod operators;
mod ports;
mod schema;
mod scope;
mod short_fixed_point;
mod sparsity;
mod state;
mod summary;

use std::collections::HashMap;

use bytes::Bytes;
pub use ports::{default_sizes, signatures};
use precast_graph::import::{Error, ImportOptions, known_names};
use precast_graph::{Builder, Model, Op, SymbolSource, Value, bail};
use precast_tensor::{Size, Symbol};
pub use summary::summarise;

use crate::ports::Entry;
use crate::schema::File;
use crate::scope::{Context, Scope};
use crate::state::States;

/// The result of importing a part of a model.
type Result<T, E = precast_graph::Error> = std::result::Result<T, E>;

/// Whether `bytes` begin as a TFLite file does.
pub fn is_tflite(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"TFL3")
}

/// The model in a TFLite file. Its weights are slices of `bytes`.
///
/// The sizes that its signature leaves open are symbolic, unless only their defaults give a model that
/// runs on inputs of those defaults.
pub fn import(bytes: Bytes, options: &ImportOptions) -> Result<Model, Error> {
    let file = File::read(&bytes)?;
    let entry = Entry::choose(&file, options.signature.as_deref())?;
    let refusals = summary::refusals(&file, &entry);
    if !refusals.is_empty() {
        return Err(Error::Unsupported(refusals));
    }
    let symbolic = build(&file, &entry, options, true);
    let is_sound = symbolic.as_ref().is_ok_and(|model| takes_default_sizes(model, &entry));
    if is_sound || entry.default_sizes().next().is_none() {
        return Ok(symbolic?);
    }
    Ok(build(&file, &entry, options, false).or(symbolic)?)
}

/// Whether the checks on the inputs' sizes hold for their defaults. One fails where such a size is 1 and
/// broadcasts.
fn takes_default_sizes(model: &Model, entry: &Entry) -> bool {
    let defaults: HashMap<_, _> = entry.default_sizes().collect();
    let default = |symbol: &Symbol| {
        let info =
            Some(&model.symbols[symbol.id as usize]).filter(|info| info.source == SymbolSource::Shape)?;
        Some(*defaults.get(&info.name)? as i64)
    };
    let value = |size: &Size| size.evaluate_with(&default);
    model.graph.nodes.iter().all(|node| match &node.op {
        Op::Check(check) => {
            value(&check.left).zip(value(&check.right)).is_none_or(|(left, right)| left == right)
        }
        _ => true,
    })
}

fn build(file: &File, entry: &Entry, options: &ImportOptions, is_symbolic: bool) -> Result<Model> {
    let (main, mut g) = (&file.subgraphs[entry.subgraph], Builder::importing());
    g.presume_modest_sizes();
    let inputs = entry.declare(options, is_symbolic, &mut g)?;
    let is_resized = entry.inputs.iter().zip(&inputs).any(|(port, &value)| {
        let differs = |(size, &own): (&Size, &usize)| size.fixed().is_some_and(|size| size != own as i64);
        g.ty(value).shape.iter().zip(&port.info.shape).any(differs)
    });
    let context = Context::new(file, entry.subgraph, is_resized);
    let mut states = States::declare(&context, &mut g)?;
    g.declare_seed()?;
    let mut scope = Scope::new(&context, entry.subgraph, 0)?;
    let results = scope.run(&inputs, &mut states, &mut g)?;

    let mut outputs: Vec<(String, Value)> = Vec::new();
    for (port, value) in entry.outputs.iter().zip(results) {
        if outputs.iter().all(|(earlier, _)| earlier != port.name) {
            outputs.push((port.name.into(), value));
        }
    }
    for name in &options.extra_outputs {
        if outputs.iter().any(|(output, _)| output == name) {
            continue;
        }
        let Some(tensor) = main.tensors.iter().position(|tensor| tensor.name == *name) else {
            bail!("the model has no tensor {name:?}; {}", known_names(summary::intermediates(main)));
        };
        outputs.push((name.clone(), scope.value(tensor, &states, &mut g)?));
    }
    let (next, states) = states.finish();
    outputs.extend(next);
    Ok(Model { metadata: entry.metadata(file), states, ..g.into_model(outputs) })
}
