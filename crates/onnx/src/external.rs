//! The other files that a model keeps tensors in, found without importing it.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::proto::{
    self, AttributeProto, FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto,
};

/// The locations of the external data of all tensors, used or not. Bytes that are no ONNX model have none.
pub fn external_locations(bytes: Bytes) -> BTreeSet<String> {
    let mut found = Locations::default();
    if let Ok((file, graph)) = proto::decode(bytes) {
        found.graph(&graph);
        file.functions.iter().for_each(|function| found.function(function));
    }
    found.0
}

pub(crate) fn has_external_data(function: &FunctionProto) -> bool {
    let mut found = Locations::default();
    found.function(function);
    !found.0.is_empty()
}

#[derive(Default)]
struct Locations(BTreeSet<String>);

impl Locations {
    fn graph(&mut self, graph: &GraphProto) {
        graph.initializer.iter().for_each(|tensor| self.dense(tensor));
        graph.sparse_initializer.iter().for_each(|tensor| self.sparse(tensor));
        self.nodes(&graph.node);
    }

    fn function(&mut self, function: &FunctionProto) {
        self.nodes(&function.node);
        function.attribute_proto.iter().for_each(|attribute| self.attribute(attribute));
    }

    fn nodes(&mut self, nodes: &[NodeProto]) {
        nodes.iter().flat_map(|node| &node.attribute).for_each(|attribute| self.attribute(attribute));
    }

    fn attribute(&mut self, attribute: &AttributeProto) {
        attribute.t.iter().for_each(|tensor| self.dense(tensor));
        attribute.sparse_tensor.iter().for_each(|tensor| self.sparse(tensor));
        attribute.g.iter().for_each(|body| self.graph(body));
    }

    fn sparse(&mut self, tensor: &SparseTensorProto) {
        self.dense(&tensor.values);
        self.dense(&tensor.indices);
    }

    fn dense(&mut self, tensor: &TensorProto) {
        let entries = tensor.external_data.iter().filter(|entry| entry.key == "location");
        self.0.extend(entries.map(|entry| entry.value.clone()));
    }
}
