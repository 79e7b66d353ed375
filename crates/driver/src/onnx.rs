//! What an ONNX file holds that its import leaves out, and that ONNX Runtime's users rely on.

use std::collections::HashMap;

use precast_onnx::proto::{self, DimensionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto, text};
use precast_onnx::{Declared, initialised_inputs, true_inputs};
use serde_json::{Map, Value, json};

use crate::Source;

/// Before this version of the format, every initialiser had to be listed as an input.
const FIRST_WITH_DEFAULTS: i64 = 4;

fn decode(source: &Source) -> Option<(ModelProto, GraphProto)> {
    (!source.is_tflite() && !source.is_artifact()).then(|| proto::decode(source.bytes().clone()).ok())?
}

/// What an ONNX file says of itself, word for word. A file of any other kind gives nothing.
pub fn onnx_header(source: &Source) -> Option<Value> {
    let (file, graph) = decode(source)?;
    let defaults = initialised_inputs(&graph).filter(|_| file.ir_version >= FIRST_WITH_DEFAULTS);
    let properties = file.metadata_props.iter().map(|entry| json!([text(&entry.key), text(&entry.value)]));
    Some(json!({
        "inputs": true_inputs(&graph).map(port).collect::<Value>(),
        "optional_inputs": defaults.map(port).collect::<Value>(),
        "outputs": graph.output.iter().map(port).collect::<Value>(),
        "labels": labels(&graph),
        "producer_name": text(&file.producer_name),
        "graph_name": text(&graph.name),
        "domain": text(&file.domain),
        "doc_string": text(&file.doc_string),
        "graph_doc_string": text(&graph.doc_string),
        "model_version": file.model_version,
        "metadata_props": properties.collect::<Value>(),
    }))
}

fn port(info: &ValueInfoProto) -> Value {
    let size = |size: &DimensionProto| match size.dim_value {
        Some(value @ 0..) => json!(value),
        _ => json!((!size.dim_param.is_empty()).then(|| text(&size.dim_param))),
    };
    let tensor = info.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref());
    let shape =
        tensor.and_then(|tensor| Some(tensor.shape.as_ref()?.dim.iter().map(size).collect::<Value>()));
    let Declared { name, dtype, .. } = info.into();
    json!({ "name": name, "type": dtype, "shape": shape })
}

/// The keys of each output that a `ZipMap` gives. The importer makes such an output a tensor of its values.
fn labels(graph: &GraphProto) -> Map<String, Value> {
    let mut makers = HashMap::new();
    for node in &graph.node {
        let maker = match &node.op_type[..] {
            b"ZipMap" => Some(node),
            b"Identity" => node.input.first().and_then(|input| makers.get(input).copied()),
            _ => None,
        };
        makers.extend(node.output.first().zip(maker));
    }
    let keys = |node: &NodeProto| {
        let attribute = |name: &str| node.attribute.iter().find(|attribute| attribute.name == name);
        match attribute("classlabels_strings").filter(|words| !words.strings.is_empty()) {
            Some(words) => words.strings.iter().map(|word| text(word)).collect(),
            None => json!(attribute("classlabels_int64s").map_or(&[][..], |numbers| &numbers.ints)),
        }
    };
    let entry = |port: &ValueInfoProto| Some((text(&port.name).into(), keys(makers.get(&port.name)?)));
    graph.output.iter().filter_map(entry).collect()
}
