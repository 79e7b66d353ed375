//! Reads ONNX models into the graph IR.
//!
//! [`import`] walks a model's nodes and asks each one's row of the operator table to say it in the
//! builder's words. Nothing here touches a file: the caller fetches external data.

mod error;
mod flow;
mod inputs;
mod node;
mod operators;
mod order;
pub mod proto;
mod scope;
mod sequence;
mod summary;
mod tensors;

use bytes::Bytes;
pub use error::{Error, Refusal};
pub use operators::operator_manual;
use precast_graph::{Builder, Model, bail};
use precast_tensor::Tensor;
pub use summary::{Declared, Dimension, OperatorUse, Summary, summarise};

use crate::proto::text;
use crate::scope::{Context, Scope};

/// What the user settles about a model that its file leaves open.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// Values for named sizes.
    pub dims: Vec<(String, usize)>,
    /// Shapes for inputs, in place of the declared ones. They fix the sizes that those name, too.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// Values for inputs, which then are inputs no more.
    pub constants: Vec<(String, Tensor)>,
    /// Tensors of the outermost graph to give as outputs, after the model's own.
    pub extra_outputs: Vec<String>,
}

/// The model in an ONNX file. Its weights are slices of `bytes`, or of the whole files that
/// `external` gives for the locations that the model names.
pub fn import(
    bytes: Bytes,
    options: &ImportOptions,
    external: impl Fn(&str) -> Result<Bytes, String>,
) -> Result<Model, Error> {
    let (file, graph) = proto::decode(bytes)?;
    let refusals = summary::refusals(&file, &graph);
    if !refusals.is_empty() {
        return Err(Error::Unsupported(refusals));
    }
    let (context, mut g) = (Context::new(&file, &external), Builder::importing());
    let mut scope = Scope::outermost(&context, &file.opset_import);
    inputs::declare(&graph, options, &mut scope, &mut g)?;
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
