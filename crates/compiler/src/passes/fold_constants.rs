//! Computes now whatever depends on constants alone, unless that would make much more data.

use std::collections::HashSet;

use precast_graph::{Builder, Graph, Map, Node, Op, Type, Value, View, evaluate};
use precast_tensor::{DType, Tensor};

use crate::pattern::Nodes;

/// A result of up to this many elements is folded, however small its operands are.
const ALWAYS: usize = 1 << 20;

/// A larger one may have this many times the elements of the largest constant behind it.
const GROWTH: usize = 4;

/// A view of a repetition that has up to this many elements is spelt out.
const SPELT_OUT: usize = 4096;

/// The most multiply-adds of a product that is folded.
const MOST_WORK: usize = 1 << 28;

/// What is known of a value.
#[derive(Clone, Default)]
struct Fact {
    /// Its elements, while some node has yet to read them.
    tensor: Option<Tensor>,
    /// The elements of the largest constant behind it, if it depends on constants alone.
    weight: Option<usize>,
    /// The elements of the largest repetition that a reader must spell out.
    spelling: usize,
    /// What stands for it in the new graph, once something there has needed it.
    rebuilt: Option<Value>,
}

/// Folds constants, but leaves codes as they are, for the quantisation pass to find.
pub fn fold_constants(graph: &Graph) -> Graph {
    fold_all_but(graph, |value| match graph.map_operands(value, Map::Cast) {
        Some([codes]) => graph[codes].ty.dtype.bits() == 8 && graph[value].ty.dtype == DType::I32,
        None => graph[value].op == Op::Map(Map::Dequantise),
    })
}

/// Folds constants, but for codes that kernels unpack: a matrix product's weights, and a large
/// table that is looked up.
pub fn fold_dequantised(graph: &Graph) -> Graph {
    let is_large = |table: &Value| !graph[*table].ty.elements().known_at_most(ALWAYS);
    let unpacked = |node: &Node| match node.op {
        Op::MatMul => Some(graph.viewed(node.inputs[1])),
        Op::Gather(_) => Some(graph.viewed(node.inputs[0])).filter(is_large),
        _ => None,
    };
    let weights: HashSet<Value> = graph.nodes.iter().filter_map(unpacked).collect();
    fold_all_but(graph, |value| graph[value].op == Op::Map(Map::Dequantise) && weights.contains(&value))
}

fn fold_all_but(graph: &Graph, is_kept: impl Fn(Value) -> bool) -> Graph {
    let mut last_reader = vec![None; graph.nodes.len()];
    for value in graph.values() {
        // A repetition is spelt out only when it is read, so it holds on to its operand.
        let reader = if is_repetition(graph, value) { Value(u32::MAX) } else { value };
        graph[value]
            .inputs
            .iter()
            .for_each(|input| last_reader[input.index()] = last_reader[input.index()].max(Some(reader)));
    }
    graph.outputs.iter().for_each(|output| last_reader[output.index()] = None);

    let mut folder =
        Folder { graph, facts: vec![Fact::default(); graph.nodes.len()], b: Builder::rebuilding() };
    for value in graph.values() {
        if is_kept(value) || folder.fold(value).is_none() {
            folder.rebuilt(value);
        }
        for input in graph[value].inputs.iter().filter(|input| last_reader[input.index()] == Some(value)) {
            folder.facts[input.index()].tensor = None;
        }
    }
    let outputs = graph.outputs.iter().map(|&output| folder.rebuilt(output)).collect();
    folder.b.into_graph(outputs)
}

/// Whether a node is cheaper to compute in place than to read from memory.
fn is_repetition(graph: &Graph, value: Value) -> bool {
    let repeats =
        |value: Value| matches!(graph[value].op, Op::Iota | Op::View(View::Broadcast | View::Windows(..)));
    let chain = graph.through_views(value);
    repeats(value) || !graph[value].ty.elements().known_at_most(SPELT_OUT) && chain.take(8).any(repeats)
}

struct Folder<'a> {
    graph: &'a Graph,
    facts: Vec<Fact>,
    b: Builder,
}

impl Folder<'_> {
    /// Learns the value's elements if it can. A node that fails is left to fail if it ever runs.
    fn fold(&mut self, value: Value) -> Option<()> {
        let node = &self.graph[value];
        let elements = node.ty.fixed_shape()?.into_iter().try_fold(1, usize::checked_mul)?;
        let weight = match &node.op {
            Op::Input(_) | Op::Bind(_) | Op::Check(_) | Op::If(_) | Op::Loop(_) | Op::Result(_) => {
                return None;
            }
            Op::Constant(_) => elements,
            _ => node
                .inputs
                .iter()
                .try_fold(0, |most, input| Some(self.facts[input.index()].weight?.max(most)))?,
        };
        let work = match node.op {
            Op::MatMul | Op::Conv(_) => {
                elements.saturating_mul(crate::frame::depth(self.graph, value).fixed()? as usize)
            }
            _ => 0,
        };
        let mut is_fixed = true;
        node.for_each_size(&mut |size| is_fixed &= size.fixed().is_some());
        // A repeated scalar may be of any size, since what it meets may be a constant as large.
        let largest =
            node.inputs.iter().map(|input| self.facts[input.index()].spelling).fold(elements, usize::max);
        let (tensor, spelling) = match is_repetition(self.graph, value) {
            _ if !is_fixed || work > MOST_WORK => return None,
            true => (None, largest),
            false if largest > ALWAYS.max(weight.saturating_mul(GROWTH)) => return None,
            false => (Some(self.tensor(value)?), 0),
        };
        self.facts[value.index()] = Fact { tensor, weight: Some(weight), spelling, rebuilt: None };
        Some(())
    }

    fn tensor(&self, value: Value) -> Option<Tensor> {
        self.facts[value.index()].tensor.clone().or_else(|| {
            let node = &self.graph[value];
            let operands: Vec<Tensor> =
                node.inputs.iter().map(|&input| self.tensor(input)).collect::<Option<_>>()?;
            evaluate(node, &operands.iter().collect::<Vec<_>>()).ok()
        })
    }

    fn rebuilt(&mut self, value: Value) -> Value {
        let (node, fact) = (&self.graph[value], self.facts[value.index()].clone());
        let rebuilt = match (fact.rebuilt, fact.tensor) {
            (Some(rebuilt), _) => rebuilt,
            (None, Some(tensor)) => self.constant(tensor, &node.ty),
            (None, None) => {
                let inputs: Vec<Value> = node.inputs.iter().map(|&input| self.rebuilt(input)).collect();
                self.b.set_origin(node.origin.clone());
                self.b.add(node.op.clone(), &inputs, node.ty.clone())
            }
        };
        self.facts[value.index()].rebuilt = Some(rebuilt);
        rebuilt
    }

    /// A constant. One whose elements are all the same becomes a repeated scalar.
    fn constant(&mut self, tensor: Tensor, ty: &Type) -> Value {
        self.b.set_origin("".into());
        let (bytes, width) = (tensor.bytes(), tensor.dtype().bytes());
        if tensor.len() < 2 || bytes[width..] != bytes[..bytes.len() - width] {
            return self.b.constant(tensor);
        }
        let scalar = self.b.constant(tensor.strided(vec![1; ty.rank()], 0, &vec![0; ty.rank()]));
        self.b.add(Op::View(View::Broadcast), &[scalar], ty.clone())
    }
}
