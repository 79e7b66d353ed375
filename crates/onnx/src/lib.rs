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

use crate::proto::{GraphProto, text};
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
    let mut context = Context::new(&file, &external, &options.extra_outputs);
    let is_costly = uses.iter().any(|operator| operators::is_costly(&operator.name));
    context.has_many_reshapes =
        is_costly && uses.iter().any(|operator| operator.name == "Reshape" && operator.count > 1);
    let model = Model::in_versions(|g| {
        if is_costly {
            g.presume_modest_sizes();
        }
        if !options.declared.is_empty() {
            g.rule_out_ones();
        }
        build(&graph, Scope::outermost(&context, &file.opset_import), options, g)
    })?;
    Ok(Model { metadata: summary::metadata(&file), ..model })
}

/// One version of the model.
fn build<'a>(
    graph: &'a GraphProto,
    mut scope: Scope<'a>,
    options: &ImportOptions,
    g: &mut Builder,
) -> error::Result<Model> {
    inputs::declare(graph, options, &mut scope, g)?;
    g.declare_seed()?;
    scope.import_graph(graph, g)?;

    let mut outputs = Vec::new();
    for output in &graph.output {
        outputs.push((text(&output.name).into(), scope.output(&output.name)?));
    }
    for name in &options.extra_outputs {
        let same = |known: &&Bytes| text(known) == **name;
        let Some(known) = summary::tensor_names(graph).find(same) else {
            let known = summary::tensor_names(graph).map(|name| text(name).into());
            bail!("the model has no tensor {name:?}; {}", error::known_names(known));
        };
        if outputs.iter().all(|(output, _)| output != name) {
            outputs.push((name.clone(), scope.output(known)?));
        }
    }
    Ok(g.finish(outputs))
}
