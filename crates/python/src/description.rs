//! What an ONNX file says of itself, word for word, which ONNX Runtime's users read.

use std::collections::{BTreeMap, HashMap, HashSet};

use precast_onnx::proto::{self, DimensionProto, GraphProto, NodeProto, ValueInfoProto, text};
use precast_onnx::true_inputs;
use pyo3::prelude::*;

use crate::files::File;
use crate::waiting;

/// Before this version of the format, every initialiser had to be listed as an input.
const FIRST_WITH_DEFAULTS: i64 = 4;

#[derive(IntoPyObject)]
enum Size {
    Fixed(i64),
    Named(String),
}

#[derive(IntoPyObject)]
enum Labels {
    Numbers(Vec<i64>),
    Words(Vec<String>),
}

/// A name, an element type unless it is no tensor of numbers, and a shape unless the rank is open.
type Port = (String, Option<&'static str>, Option<Vec<Option<Size>>>);

#[derive(IntoPyObject)]
pub struct Description {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// The inputs that have an initialiser, which a run may replace.
    defaulted: Vec<Port>,
    /// The outputs that are lists of maps, with their keys.
    maps: Vec<(String, Labels)>,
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

/// The outputs that a `ZipMap` gives, with their keys. The importer makes each a tensor of its values.
fn maps(graph: &GraphProto) -> Vec<(String, Labels)> {
    let mut makers = HashMap::new();
    for node in &graph.node {
        let maker = match &node.op_type[..] {
            b"ZipMap" => Some(node),
            b"Identity" => node.input.first().and_then(|input| makers.get(input).copied()),
            _ => None,
        };
        makers.extend(node.output.first().zip(maker));
    }
    let labels = |node: &NodeProto| {
        let attribute = |name: &str| node.attribute.iter().find(|attribute| attribute.name == name);
        match attribute("classlabels_strings").filter(|words| !words.strings.is_empty()) {
            Some(words) => Labels::Words(words.strings.iter().map(|word| text(word).into()).collect()),
            None => {
                Labels::Numbers(attribute("classlabels_int64s").map_or(Vec::new(), |all| all.ints.clone()))
            }
        }
    };
    let map = |port: &ValueInfoProto| Some((text(&port.name).into(), labels(makers.get(&port.name)?)));
    graph.output.iter().filter_map(map).collect()
}

/// precast's name for each of ONNX's numbered types that it has.
#[pyfunction]
pub fn onnx_types() -> BTreeMap<i32, &'static str> {
    let named = |number| Some((number, precast_tensor::proto::dtype(number).ok()?.name()));
    (0..=u8::MAX.into()).filter_map(named).collect()
}

/// Nothing, for a file of any other kind: loading it will say what is wrong, if anything is.
#[pyfunction]
pub fn describe(py: Python<'_>, model: File) -> PyResult<Option<Description>> {
    waiting::run(py, || {
        if model.is_artifact() {
            return Ok(None);
        }
        let source = model.read()?;
        let decoded = (!source.is_tflite()).then(|| proto::decode(source.bytes().clone()).ok()).flatten();
        Ok(decoded.map(|(file, graph)| {
            let properties = file.metadata_props.iter();
            let initialised: HashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
            let has_default = |input: &&ValueInfoProto| {
                file.ir_version >= FIRST_WITH_DEFAULTS && initialised.contains(&input.name)
            };
            Description {
                inputs: true_inputs(&graph).map(port).collect(),
                outputs: graph.output.iter().map(port).collect(),
                defaulted: graph.input.iter().filter(has_default).map(port).collect(),
                maps: maps(&graph),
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
