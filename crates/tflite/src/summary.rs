//! What a file declares and which operators it uses, found without importing it.

use std::collections::BTreeMap;

use bytes::Bytes;
use precast_graph::import::{Declared, Dimension, Error, OperatorUse, Refusal, Summary};
use precast_tensor::Quantisation;

use crate::coding::Coding;
use crate::operators;
use crate::schema::{File, Subgraph, TensorInfo};

/// What the TFLite file in `bytes` declares.
pub fn summarise(bytes: Bytes) -> Result<Summary, Error> {
    let file = File::read(&bytes)?;
    let main = &file.subgraphs[0];
    let [inputs, outputs] = [&main.inputs, &main.outputs]
        .map(|ports| ports.iter().map(|&n| declared(&main.tensors[n])).collect());
    let (operators, intermediates) = (census(&file), intermediates(main).collect());
    Ok(Summary { inputs, outputs, metadata: file.metadata, operators, intermediates })
}

fn declared(tensor: &TensorInfo) -> Declared {
    let coding = Coding::of(tensor).ok().filter(|_| tensor.scales.len() == 1);
    Declared {
        name: tensor.name.clone(),
        dtype: tensor.dtype().ok(),
        shape: Some(tensor.shape.iter().copied().map(Dimension::Fixed).collect()),
        quantisation: coding.map(|Coding { scale, zero, .. }| Quantisation { scale, zero_point: zero }),
    }
}

/// The names of the tensors that a subgraph's operators give.
pub(crate) fn intermediates<'a>(subgraph: &'a Subgraph) -> impl Iterator<Item = String> + 'a {
    let results = subgraph.operators.iter().flat_map(|operator| &operator.outputs);
    results.map(|&tensor| subgraph.tensors[tensor].name.clone())
}

fn census(file: &File) -> Vec<OperatorUse> {
    let mut uses = BTreeMap::new();
    for subgraph in &file.subgraphs {
        for operator in &subgraph.operators {
            let code = &file.operator_codes[operator.code];
            let refusal = match (code.is_custom, operators::find(&code.name)) {
                (true, _) => Some("custom operators are not supported"),
                (_, None) => Some("this built-in operator is not supported"),
                _ => None,
            };
            let first = || OperatorUse {
                name: code.name.clone(),
                opset: None,
                first_node: subgraph.name_of(operator).into(),
                count: 0,
                refusal: refusal.map(Into::into),
            };
            uses.entry((&code.name, code.is_custom)).or_insert_with(first).count += 1;
        }
    }
    uses.into_values().collect()
}

/// The operators that cannot be compiled.
pub(crate) fn refusals(file: &File) -> Vec<Refusal> {
    census(file).into_iter().filter_map(OperatorUse::into_refusal).collect()
}
