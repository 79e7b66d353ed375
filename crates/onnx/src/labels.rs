//! The keys of the maps that a `ZipMap` gives. The importer makes those maps a tensor with a column for each key.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::proto::{GraphProto, NodeProto, ValueInfoProto, text};

/// An entry of metadata for each output that is such a tensor: `precast.labels.OUTPUT`, and a list in JSON.
pub(crate) fn labels(graph: &GraphProto) -> Vec<(String, String)> {
    let mut makers = HashMap::new();
    for node in &graph.node {
        let maker = match &node.op_type[..] {
            b"ZipMap" => Some(node),
            b"Identity" => node.input.first().and_then(|input| makers.get(input).copied()),
            _ => None,
        };
        makers.extend(node.output.first().zip(maker));
    }
    let entry = |port: &ValueInfoProto| {
        Some((format!("precast.labels.{}", text(&port.name)), keys(makers.get(&port.name)?).to_string()))
    };
    graph.output.iter().filter_map(entry).collect()
}

fn keys(node: &NodeProto) -> Value {
    let attribute = |name: &str| node.attribute.iter().find(|attribute| attribute.name == name);
    match attribute("classlabels_strings").filter(|words| !words.strings.is_empty()) {
        Some(words) => words.strings.iter().map(|word| text(word)).collect(),
        None => json!(attribute("classlabels_int64s").map_or(&[][..], |numbers| &numbers.ints)),
    }
}
