//! Reads ONNX models into the graph IR.
//!
//! [`import`] walks a model's nodes and asks each one's row of the operator table to say it in the
//! builder's words. Nothing here touches a file: the caller fetches external data.

mod error;
mod external;
mod flow;
mod inputs;
mod node;
mod operators;
mod order;
pub mod proto;
mod rewrite;
mod scope;
mod sequence;
mod summary;
mod tensors;
mod weights;

use bytes::Bytes;
pub use external::external_locations;
pub use operators::operator_manual;
pub use precast_graph::import::{Declared, Dimension, Error, ImportOptions, OperatorUse, Refusal, Summary};
use precast_graph::{Builder, Model, bail};
pub use summary::{initialised_inputs, summarise, true_inputs};
pub use weights::{Standalone, standalone, with_initialisers};

use crate::proto::text;
use crate::scope::{Context, Scope};

/// The model in an ONNX file. Its weights are slices of `bytes`, or of the whole files that
/// `external` gives for the locations that the model names.
pub fn import(
    bytes: Bytes,
    options: &ImportOptions,
    external: impl Fn(&str) -> Result<Bytes, String>,
) -> Result<Model, Error> {
    let (file, mut graph) = proto::decode(bytes)?;
    inputs::drop_replaced_initialisers(&mut graph, options);
    let uses = summary::census(&file, &graph);
    let refusals: Vec<_> = uses.iter().cloned().filter_map(OperatorUse::into_refusal).collect();
    if !refusals.is_empty() {
        return Err(Error::Unsupported(refusals));
    }
    let (mut context, mut g) = (Context::new(&file, &external, &options.extra_outputs), Builder::importing());
    if uses.iter().any(|operator| operators::is_costly(&operator.name)) {
        context.has_many_reshapes =
            uses.iter().any(|operator| operator.name == "Reshape" && operator.count > 1);
        g.presume_modest_sizes();
    }
    if !options.declared.is_empty() {
        g.presume_long_axes();
    }
    let mut scope = Scope::outermost(&context, &file.opset_import);
    inputs::declare(&graph, options, &mut scope, &mut g)?;
    g.declare_seed()?;
    scope.import_graph(&graph, &mut g)?;

    let mut outputs = Vec::new();
    for output in &graph.output {
        outputs.push((text(&output.name).into(), scope.output(&output.name)?));
    }
    for name in &options.extra_outputs {
        let same = |known: &&Bytes| text(known) == **name;
        let Some(known) = summary::tensor_names(&graph).find(same) else {
            let known = summary::tensor_names(&graph).map(|name| text(name).into());
            bail!("the model has no tensor {name:?}; {}", error::known_names(known));
        };
        if outputs.iter().all(|(output, _)| output != name) {
            outputs.push((name.clone(), scope.output(known)?));
        }
    }
    Ok(Model { metadata: summary::metadata(&file), ..g.into_model(outputs) })
}
