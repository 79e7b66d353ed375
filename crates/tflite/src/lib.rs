//! Reads TFLite models into the graph IR.
//!
//! A quantised operator is said in integer primitives, step for step as TFLite Micro computes it,
//! so every back end gives the same bits and none needs to know the format.

mod coding;
mod fixed_point;
mod flatbuffer;
mod flow;
mod node;
mod operators;
mod schema;
mod scope;
mod state;
mod summary;

use bytes::Bytes;
use precast_graph::import::{Error, ImportOptions, known_names};
use precast_graph::{Builder, Model, Type, Value, bail, ensure};
pub use summary::summarise;

use crate::schema::{File, Subgraph};
use crate::scope::{Context, Scope};
use crate::state::States;

/// The result of importing a part of a model.
type Result<T, E = precast_graph::Error> = std::result::Result<T, E>;

/// Whether `bytes` begin as a TFLite file does.
pub fn is_tflite(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"TFL3")
}

/// The model in a TFLite file. Its weights are slices of `bytes`.
pub fn import(bytes: Bytes, options: &ImportOptions) -> Result<Model, Error> {
    let file = File::read(&bytes)?;
    let refusals = summary::refusals(&file);
    if !refusals.is_empty() {
        return Err(Error::Unsupported(refusals));
    }
    let (main, mut g) = (&file.subgraphs[0], Builder::importing());
    let inputs = declare_inputs(main, options, &mut g)?;
    let is_resized = main
        .inputs
        .iter()
        .zip(&inputs)
        .any(|(&tensor, &value)| g.ty(value).fixed_shape().as_ref() != Some(&main.tensors[tensor].shape));
    let context = Context::new(&file, is_resized);
    let mut states = States::declare(&context, &mut g)?;
    g.declare_seed()?;
    let mut scope = Scope::new(&context, 0, 0)?;
    let results = scope.run(&inputs, &mut states, &mut g)?;

    let names = main.outputs.iter().map(|&tensor| main.tensors[tensor].name.clone());
    let mut outputs: Vec<(String, Value)> = Vec::new();
    for (name, value) in names.zip(results) {
        if outputs.iter().all(|(earlier, _)| *earlier != name) {
            outputs.push((name, value));
        }
    }
    for name in &options.extra_outputs {
        let Some(tensor) = main.tensors.iter().position(|tensor| tensor.name == *name) else {
            bail!("the model has no tensor {name:?}; {}", known_names(summary::intermediates(main)));
        };
        if outputs.iter().all(|(output, _)| output != name) {
            outputs.push((name.clone(), scope.value(tensor, &states, &mut g)?));
        }
    }
    let (next, states) = states.finish();
    outputs.extend(next);
    Ok(Model { metadata: file.metadata.clone(), states, ..g.into_model(outputs) })
}

/// The value of each of the model's inputs, as the user's options settle it.
fn declare_inputs(main: &Subgraph, options: &ImportOptions, g: &mut Builder) -> Result<Vec<Value>> {
    let inputs = || main.inputs.iter().map(|&tensor| &main.tensors[tensor]);
    if let Some((name, _)) = options.dims.first() {
        bail!("--dim {name}: a TFLite model names no sizes; change an input's with --shape");
    }
    let shapes = options.shapes.iter().map(|(name, shape)| ("--shape", name, shape.len()));
    let constants = options.constants.iter().map(|(name, tensor)| ("--const", name, tensor.shape().len()));
    for (flag, name, rank) in shapes.chain(constants) {
        let Some(input) = inputs().find(|input| input.name == *name) else {
            let known = known_names(inputs().map(|input| input.name.clone()));
            bail!("{flag} {name}: the model has no input of that name; {known}");
        };
        ensure!(input.shape.len() == rank, "{flag} {name}: it has {} axes, not {rank}", input.shape.len());
    }
    let declare = |input: &schema::TensorInfo| {
        let (name, dtype) = (&input.name, input.dtype()?);
        if let Some((_, tensor)) = options.constants.iter().rfind(|(given, _)| given == name) {
            ensure!(tensor.dtype() == dtype, "--const {name}: the input is {dtype}, not {}", tensor.dtype());
            return Ok(g.constant(tensor.clone()));
        }
        let given = options.shapes.iter().rfind(|(given, _)| given == name);
        g.input(name, Type { dtype, shape: node::sizes(given.map_or(&input.shape, |(_, shape)| shape)) })
    };
    inputs().map(declare).collect()
}
