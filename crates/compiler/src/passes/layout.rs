//! Chooses layouts for the whole graph.
//!
//! Convolutions are channels-last, so an importer of channels-first models puts a transpose on
//! each side of one. This pass carries the transpose after a convolution forwards, through every
//! node that does not care about the order of axes, until it meets its inverse and both vanish.

use std::collections::HashSet;

use precast_graph::{Builder, Coordinate, Graph, Node, Op, Type, Value, View};

use super::rewrite;
use crate::index::{inverse, permute};
use crate::pattern::Nodes;

/// Sinks the transposes that follow convolutions.
pub fn choose_layouts(graph: &Graph) -> Graph {
    // The values whose layout is a convolution's.
    let mut settled = HashSet::new();
    rewrite(graph, |b, node| {
        let follows = |input: &Value| settled.contains(input);
        let keeps_channels_last = match &node.op {
            Op::View(View::Transpose(order)) => order.last() == Some(&(order.len().max(1) - 1)),
            op => matches!(op, Op::Map(_) | Op::View(View::Reshape | View::Slice(_))),
        };
        if matches!(node.op, Op::Conv(_)) || keeps_channels_last && node.inputs.iter().any(follows) {
            let value = b.add(node.op.clone(), &node.inputs, node.ty.clone());
            settled.insert(value);
            return Some(value);
        }
        let laid_out =
            if matches!(node.op, Op::Gather(_) | Op::Pad(_)) { &node.inputs[..1] } else { &node.inputs };
        let order = laid_out.iter().find_map(|&input| match &b.node(input).op {
            Op::View(View::Transpose(order)) if settled.contains(&b.node(input).inputs[0]) => {
                Some(order.clone())
            }
            _ => None,
        })?;
        let (value, order) = before_transpose(b, node, order)?;
        settled.insert(value);
        Some(transpose(b, value, order))
    })
}

fn transpose(b: &mut Builder, value: Value, order: Vec<usize>) -> Value {
    let ty = Type { dtype: b.dtype(value), shape: permute(&b.ty(value).shape, &order) };
    if let Some(source) = b.view_operand(value, &View::Broadcast) {
        let source = transpose(b, source, order);
        return b.add(Op::View(View::Broadcast), &[source], ty);
    }
    b.add(Op::View(View::Transpose(order)), &[value], ty)
}

/// `node` computed on operands whose transposes by `order` are undone, and the order that turns
/// that into the node's own result.
fn before_transpose(b: &mut Builder, node: &Node, mut order: Vec<usize>) -> Option<(Value, Vec<usize>)> {
    let back = inverse(&order);
    let op = match &node.op {
        Op::Map(_) | Op::View(View::Broadcast | View::Respell) => node.op.clone(),
        Op::Pad(before) => Op::Pad(permute(before, &back)),
        Op::Concat(axis) => Op::Concat(order[*axis]),
        Op::View(View::Slice(ranges)) => Op::View(View::Slice(permute(ranges, &back))),
        Op::View(View::Windows(axis, window)) => {
            order.push(order.len());
            Op::View(View::Windows(order[*axis], *window))
        }
        Op::Reduce(combine, axes) => {
            let mut axes: Vec<usize> = axes.iter().map(|&axis| order[axis]).collect();
            axes.sort_unstable();
            Op::Reduce(*combine, axes)
        }
        Op::Gather(coordinates) if node.ty.rank() == order.len() => {
            let moved = |coordinate| match coordinate {
                Coordinate::Axis(axis) => Coordinate::Axis(order[axis]),
                operand => operand,
            };
            Op::Gather(permute(coordinates, &back).into_iter().map(moved).collect())
        }
        _ => return None,
    };
    // The fill of a pad is a scalar, and has no axes to move.
    let undo =
        |&input: &Value| if b.rank(input) == back.len() { transpose(b, input, back.clone()) } else { input };
    let inputs: Vec<Value> = node.inputs.iter().map(undo).collect();
    let ty = Type { dtype: node.ty.dtype, shape: permute(&node.ty.shape, &inverse(&order)) };
    Some((b.add(op, &inputs, ty), order))
}
