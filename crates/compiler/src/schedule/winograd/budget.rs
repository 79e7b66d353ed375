//! Decides which convolutions get Winograd's method. Its weights are up to four times as large,
//! so the convolutions with the most positions come first, until the artifact has grown enough.

use std::cmp::Reverse;
use std::collections::HashMap;

use precast_graph::{Graph, Op, Value, Window};
use precast_tensor::{DType, Size, Tensor};

use super::patch::Patch;
use crate::pattern::Nodes;

/// With fewer channels the transforms cost more than they save.
const FEWEST_CHANNELS: usize = 16;

/// With fewer patches the larger weights take longer to read than the arithmetic that they save.
const FEWEST_PATCHES: usize = 16;

/// The weights may grow by this much, and by a tenth of all the constants.
const FREE_BYTES: usize = 56_000_000;

/// The weights of `conv`, if the method applies to it.
pub fn weights(graph: &Graph, conv: Value) -> Option<&Tensor> {
    let unit = Window { stride: 1, dilation: 1 };
    matches!(&graph[conv].op, Op::Conv(windows) if windows[..] == [unit, unit]).then_some(())?;
    graph.tensor(graph[conv].inputs[1]).filter(|weights| match *weights.shape() {
        [1, 3, 3, inputs, outputs] => weights.dtype() == DType::F32 && inputs.min(outputs) >= FEWEST_CHANNELS,
        _ => false,
    })
}

/// How many patches cover the result of `conv` along its batch, down and across.
pub fn layout(graph: &Graph, conv: Value, patch: Patch) -> [Size; 3] {
    let shape = &graph[conv].ty.shape;
    [shape[0].clone(), shape[1].ceil_div(patch.outputs()), shape[2].ceil_div(patch.outputs())]
}

/// The patch of each convolution for which the method pays and has room.
pub fn choose_patches(graph: &Graph) -> HashMap<Value, Patch> {
    let constant_bytes: usize =
        graph.values().filter_map(|value| graph.tensor(value)).map(|tensor| tensor.bytes().len()).sum();
    let mut room = FREE_BYTES + constant_bytes / 10;
    // Where sizes are symbolic, fewer channels are the sign of more positions.
    let mut convs: Vec<(Value, usize)> =
        graph.values().filter_map(|conv| Some((conv, weights(graph, conv)?.bytes().len()))).collect();
    convs.sort_by_key(|&(conv, bytes)| {
        (Reverse(graph[conv].ty.shape[1..3].iter().product::<Size>().fixed()), bytes)
    });

    let choose = |(conv, bytes): (Value, usize)| {
        let growth = |patch: Patch| bytes / 9 * (patch.inputs().pow(2) - 9);
        let pays = |&patch: &Patch| {
            let [batch, down, across] = layout(graph, conv, patch);
            growth(patch) <= room
                && !(down * across * batch.fixed().unwrap_or(1)).known_at_most(FEWEST_PATCHES - 1)
        };
        let patch = [Patch::Four, Patch::Two].into_iter().find(pays)?;
        room -= growth(patch);
        Some((conv, patch))
    };
    convs.into_iter().filter_map(choose).collect()
}
