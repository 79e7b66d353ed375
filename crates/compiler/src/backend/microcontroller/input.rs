//! Looks through the padding and the centring of a layer's input, to the codes underneath.

use precast_graph::{Binary, Graph, Map, Op, Value};
use precast_tensor::{DType, Size};

use crate::codegen::Context;
use crate::index;
use crate::pattern::Nodes;

/// A layer's input as `codes - zero`, where the codes are `fill` outside their bounds.
pub struct Input {
    pub codes: Value,
    pub dtype: DType,
    pub zero: i64,
    pub fill: f64,
    /// Whether the codes are in memory, with neighbouring channels side by side.
    pub is_contiguous: bool,
    /// The views and the paddings on the way to the codes.
    moves: Vec<Value>,
}

/// An index lies inside a padded tensor's interior only if `coordinate` is in `0..extent`.
pub struct Bound {
    pub coordinate: Size,
    pub extent: Size,
}

impl Input {
    pub fn of(context: &Context, operand: Value) -> Self {
        let graph = context.graph;
        let (symbols, probe) = index::probe(&graph[operand].ty.shape);
        let channel = &symbols[symbols.len() - 1];
        let (mut codes, mut at, mut moves, mut zero, mut fill) = (operand, probe, Vec::new(), 0, None);
        while context.placement[codes.index()].is_none() {
            let (node, mut bounds) = (&graph[codes], Vec::new());
            let moved = step(graph, codes, &at, &mut bounds);
            codes = match (&node.op, centred(graph, codes)) {
                (Op::Pad(_), _) => {
                    let own =
                        graph.uniform(node.inputs[1]).filter(|&own| fill.is_none_or(|fill| fill == own));
                    if own.is_none() || bounds.iter().any(|bound| bound.coordinate.mentions(channel)) {
                        break;
                    }
                    fill = own;
                    moves.push(codes);
                    node.inputs[0]
                }
                (Op::View(_), _) => {
                    moves.push(codes);
                    node.inputs[0]
                }
                (_, Some((narrow, own))) if holds(graph[narrow].ty.dtype, fill.unwrap_or(0.0) + own) => {
                    (zero, fill) = (zero + own as i64, fill.map(|fill| fill + own));
                    narrow
                }
                _ => break,
            };
            at = moved;
        }
        let step = |storage: &crate::codegen::Storage| Some(storage.address(&at).linear_in(channel)?.1);
        let is_contiguous =
            context.placement[codes.index()].as_ref().and_then(step).is_some_and(|step| step.is(1));
        Self { codes, dtype: graph[codes].ty.dtype, zero, fill: fill.unwrap_or(0.0), is_contiguous, moves }
    }

    /// The index of the code that the layer reads at `index`, and the bounds within which there is one.
    pub fn pull(&self, graph: &Graph, index: &[Size]) -> (Vec<Size>, Vec<Bound>) {
        let mut bounds = Vec::new();
        (self.moves.iter().fold(index.to_vec(), |at, &value| step(graph, value, &at, &mut bounds)), bounds)
    }

    /// Whether any of it is padding.
    pub fn is_padded(&self, graph: &Graph) -> bool {
        self.moves.iter().any(|&value| matches!(graph[value].op, Op::Pad(_)))
    }
}

/// The index of its first operand that `value` reads at `index`.
fn step(graph: &Graph, value: Value, index: &[Size], bounds: &mut Vec<Bound>) -> Vec<Size> {
    let node = &graph[value];
    match &node.op {
        Op::View(_) => index::pull(graph, value, index),
        Op::Pad(before) => {
            let inner: Vec<Size> = index.iter().zip(before).map(|(at, before)| at - before).collect();
            let sizes = graph[node.inputs[0]].ty.shape.iter().zip(&node.ty.shape);
            let padded = inner.iter().zip(sizes).filter(|(_, (interior, whole))| interior != whole);
            bounds.extend(
                padded.map(|(at, (extent, _))| Bound { coordinate: at.clone(), extent: extent.clone() }),
            );
            inner
        }
        _ => index.to_vec(),
    }
}

/// `(codes, zero)` if `value` is narrower integers less a number, which cannot overflow.
fn centred(graph: &Graph, value: Value) -> Option<(Value, f64)> {
    let (wide, zero) = match graph.binary_operands(value, Binary::Sub) {
        Some([wide, zero]) => (wide, graph.uniform(zero)?),
        None => (value, 0.0),
    };
    let [codes] = graph.map_operands(wide, Map::Cast)?;
    let (from, to) = (graph[codes].ty.dtype, graph[wide].ty.dtype);
    let is_code = matches!(from, DType::I8 | DType::U8 | DType::I16 | DType::U16);
    (is_code && matches!(to, DType::I32 | DType::I64) && holds(from, zero)).then_some((codes, zero))
}

fn holds(dtype: DType, number: f64) -> bool {
    dtype.integer_range().is_some_and(|(least, most)| (least as f64..=most as f64).contains(&number))
}
