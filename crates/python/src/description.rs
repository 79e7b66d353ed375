//! What an ONNX file says of itself, word for word, which ONNX Runtime's users read.

use precast_onnx::proto::{self, DimensionProto, ValueInfoProto, text};
use precast_onnx::true_inputs;
use pyo3::prelude::*;

use crate::compiling::File;
use crate::waiting;

#[derive(IntoPyObject)]
enum Size {
    Fixed(i64),
    Named(String),
}

/// A name, an element type unless it is no tensor of numbers, and a shape unless the rank is open.
type Port = (String, Option<&'static str>, Option<Vec<Option<Size>>>);

#[derive(IntoPyObject)]
pub struct Description {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    producer_name: String,
    graph_name: String,
    domain: String,
    description: String,
    graph_description: String,
    version: Option<i64>,
    properties: Vec<(String, String)>,
}

fn port(info: &ValueInfoProto) -> Port {
    let size = |size: &DimensionProto| match size.dim_value {
        Some(value @ 0..) => Some(Size::Fixed(value)),
        _ => (!size.dim_param.is_empty()).then(|| Size::Named(text(&size.dim_param).into())),
    };
    let tensor = info.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref());
    let shape = tensor.and_then(|tensor| Some(tensor.shape.as_ref()?.dim.iter().map(size).collect()));
    let declared = precast_onnx::Declared::from(info);
    (declared.name, declared.dtype.map(|dtype| dtype.name()), shape)
}

/// Nothing, for a file of any other kind: loading it will say what is wrong, if anything is.
#[pyfunction]
pub fn describe(py: Python<'_>, model: File) -> PyResult<Option<Description>> {
    waiting::run(py, || {
        let source = model.open()?;
        let is_other = source.is_artifact() || source.is_tflite();
        let decoded = (!is_other).then(|| proto::decode(source.bytes().clone()).ok()).flatten();
        Ok(decoded.map(|(file, graph)| {
            let properties = file.metadata_props.iter();
            Description {
                inputs: true_inputs(&graph).map(port).collect(),
                outputs: graph.output.iter().map(port).collect(),
                producer_name: text(&file.producer_name).into(),
                graph_name: text(&graph.name).into(),
                domain: text(&file.domain).into(),
                description: text(&file.doc_string).into(),
                graph_description: text(&graph.doc_string).into(),
                version: file.model_version,
                properties: properties
                    .map(|entry| (text(&entry.key).into(), text(&entry.value).into()))
                    .collect(),
            }
        }))
    })
}
