//! What a file declares and which operators it uses, found without importing it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use precast_graph::import::{Declared, Error, OperatorUse, Refusal, Summary};
use precast_tensor::Quantisation;

use crate::coding::Coding;
use crate::ports::{Entry, Port};
use crate::schema::{File, Subgraph};
use crate::{flow, operators};

/// What the TFLite file in `bytes` declares for one signature, or with none, for its first subgraph.
pub fn summarise(bytes: Bytes, signature: Option<&str>) -> Result<Summary, Error> {
    let file = File::read(&bytes)?;
    let entry = Entry::choose(&file, signature)?;
    let [inputs, outputs] = [&entry.inputs, &entry.outputs].map(|ports| ports.iter().map(declared).collect());
    let intermediates = intermediates(&file.subgraphs[entry.subgraph]).collect();
    Ok(Summary {
        inputs,
        initialisers: Vec::new(),
        outputs,
        metadata: entry.metadata(&file),
        operators: census(&file, &entry),
        intermediates,
    })
}

fn declared(port: &Port) -> Declared {
    let tensor = port.info;
    let coding = Coding::of(tensor).ok().filter(|_| tensor.scales.len() == 1);
    Declared {
        container: Default::default(),
        name: port.name.into(),
        alias: port.alias.filter(|&alias| alias != port.name).map(Into::into),
        dtype: tensor.dtype().ok(),
        shape: Some(port.dimensions()),
        quantisation: coding.map(|Coding { scale, zero, .. }| Quantisation { scale, zero_point: zero }),
    }
}

/// The names of the tensors that a subgraph's operators give.
pub(crate) fn intermediates<'a>(subgraph: &'a Subgraph) -> impl Iterator<Item = String> + 'a {
    let results = subgraph.operators.iter().flat_map(|operator| &operator.outputs);
    let results = results.map(|&tensor| &subgraph.tensors[tensor]);
    results.filter(|tensor| !tensor.is_complex()).map(|tensor| tensor.name.clone())
}

/// The subgraphs that a run can reach.
fn reachable<'a>(file: &'a File, entry: &Entry) -> impl Iterator<Item = &'a Subgraph<'a>> + use<'a> {
    let (mut found, mut waiting) = (BTreeSet::new(), vec![entry.subgraph]);
    while let Some(number) = waiting.pop() {
        if number < file.subgraphs.len() && found.insert(number) {
            for operator in &file.subgraphs[number].operators {
                waiting.extend(flow::callees(file, operator).unwrap_or_default());
            }
        }
    }
    found.into_iter().map(|number| &file.subgraphs[number])
}

fn census(file: &File, entry: &Entry) -> Vec<OperatorUse> {
    let mut uses = BTreeMap::new();
    for subgraph in reachable(file, entry) {
        for operator in &subgraph.operators {
            let code = &file.operator_codes[operator.code];
            let refusal = match (operators::find(code, &file.functions), code.is_custom) {
                (Some(_), _) => None,
                (None, true) => Some("unknown custom operator"),
                (None, false) => Some("this built-in operator is not supported"),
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
pub(crate) fn refusals(file: &File, entry: &Entry) -> Vec<Refusal> {
    census(file, entry).into_iter().filter_map(OperatorUse::into_refusal).collect()
}
