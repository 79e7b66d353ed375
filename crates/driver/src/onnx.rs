//! What an ONNX file holds that its import leaves out, and that ONNX Runtime's users rely on.

use precast_onnx::proto::{self, DimensionProto, GraphProto, ModelProto, ValueInfoProto, text};
use precast_onnx::{Declared, initialised_inputs, true_inputs};
use serde_json::{Value, json};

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
    let tensor = info.tensors().map(|(tensor, _)| tensor);
    let shape =
        tensor.and_then(|tensor| Some(tensor.shape.as_ref()?.dim.iter().map(size).collect::<Value>()));
    let Declared { name, dtype, container, .. } = info.into();
    json!({ "name": name, "type": dtype, "shape": shape, "container": container })
}
