//! Decides which convolutions get Winograd's method. Its weights are up to five times as large, or eight for bytes,
//! so the convolutions with the most positions come first, until the artifact has grown enough.

use std::cmp::Reverse;
use std::collections::HashMap;

use half::bf16;
use precast_graph::{Graph, Op, Value, Window};
use precast_tensor::{DType, Size, Tensor};

use super::patch::Patch;
use crate::machine::{Machine, MatrixInstruction};
use crate::pattern::Nodes;

/// With fewer channels the transforms cost more than they save.
const FEWEST_CHANNELS: usize = 16;

/// With fewer patches the larger weights take longer to read than the arithmetic that they save.
const FEWEST_PATCHES: usize = 16;

/// The weights may grow by this much, and by a quarter of all the constants. With its code, an artifact
/// then stays within 1.25 times the model and 64 MB.
const FREE_BYTES: usize = 62_000_000;

/// With greater weights, inputs that the guard lets through could overflow.
const GREATEST_WEIGHT: f32 = 4e9;

/// An eighth of the weights of each output channel must be within this factor of its greatest. In
/// trained networks most are.
const WIDEST_RATIO: f32 = 256.0;

/// The greatest sum of products of bytes that [`Patch::exact_sum`] can recover.
const GREATEST_SUM: i64 = (1 << 25) - 1;

/// The weights of `conv` and the step that multiplies their points, if the method applies to it.
/// Points of bytes take two bytes each, which loses to an instruction that multiplies four at once.
pub fn weights<'a>(
    graph: &'a Graph,
    conv: Value,
    machine: &Machine,
) -> Option<(&'a Tensor, MatrixInstruction)> {
    let (node, unit) = (&graph[conv], Window { stride: 1, dilation: 1 });
    matches!(&node.op, Op::Conv(windows) if windows[..] == [unit, unit]).then_some(())?;
    let weights = graph.tensor(node.inputs[1])?;
    let &[1, 3, 3, inputs, outputs] = weights.shape() else { return None };
    (inputs.min(outputs) >= FEWEST_CHANNELS).then_some(())?;
    let types = [graph[node.inputs[0]].ty.dtype, weights.dtype(), node.ty.dtype];
    let step = machine.multiplying(types).find(|step| !step.saturates)?;
    match weights.dtype() {
        DType::F32 if are_moderate::<f32>(&weights.words(), outputs) => Some((weights, step)),
        DType::BF16 if are_moderate::<bf16>(&weights.words(), outputs) => Some((weights, step)),
        DType::I8 if step.terms() == 2 && sums_fit(&weights.words(), outputs) => {
            Some((weights, machine.multiplying([DType::I16, DType::I16, DType::I32]).next()?))
        }
        _ => None,
    }
}

/// Whether the weights are finite, and no output channel has a few that dwarf its others. Those
/// would spoil outputs in which they meet zeros.
fn are_moderate<T: Copy + Into<f32>>(weights: &[T], outputs: usize) -> bool {
    let (mut peaks, mut counts, mut are_finite) = (vec![0f32; outputs], vec![[0usize; 2]; outputs], true);
    for row in weights.chunks_exact(outputs) {
        for (peak, &weight) in peaks.iter_mut().zip(row) {
            are_finite &= weight.into().abs() <= GREATEST_WEIGHT;
            *peak = peak.max(weight.into().abs());
        }
    }
    for row in weights.chunks_exact(outputs) {
        for (([all, large], peak), &weight) in counts.iter_mut().zip(&peaks).zip(row) {
            *all += usize::from(weight.into() != 0.0);
            *large += usize::from(weight.into().abs() * WIDEST_RATIO >= *peak);
        }
    }
    are_finite && counts.iter().all(|[all, large]| large * 8 >= *all)
}

/// Whether no input can take the sum of any output channel past [`GREATEST_SUM`], either way.
fn sums_fit(weights: &[i8], outputs: usize) -> bool {
    let mut reach = vec![[0; 2]; outputs];
    for row in weights.chunks_exact(outputs) {
        for (reach, &weight) in reach.iter_mut().zip(row) {
            reach[usize::from(weight < 0)] += 255 * i64::from(weight).abs();
        }
    }
    reach.iter().flatten().all(|&sum| sum <= GREATEST_SUM)
}

/// How many patches cover the result of `conv` along its batch, down and across.
pub fn layout(graph: &Graph, conv: Value, patch: Patch) -> [Size; 3] {
    let shape = &graph[conv].ty.shape;
    [shape[0].clone(), shape[1].ceil_div(patch.outputs()), shape[2].ceil_div(patch.outputs())]
}

/// The patch of each convolution for which the method pays and has room.
pub fn choose_patches(graph: &Graph, machine: &Machine) -> HashMap<Value, Patch> {
    let constant_bytes: usize =
        graph.values().filter_map(|value| graph.tensor(value)).map(|tensor| tensor.bytes().len()).sum();
    let mut room = FREE_BYTES + constant_bytes / 4;
    // Where sizes are symbolic, fewer channels are the sign of more positions.
    let mut convs: Vec<_> =
        graph.values().filter_map(|conv| Some((conv, weights(graph, conv, machine)?))).collect();
    convs.sort_by_key(|&(conv, (weights, _))| {
        (Reverse(graph[conv].ty.shape[1..3].iter().product::<Size>().fixed()), weights.len())
    });

    let choose = |(conv, (weights, product)): (Value, (&Tensor, MatrixInstruction))| {
        let growth = |patch: Patch| {
            weights.len() / 9 * patch.matrices(product) * 4 / product.terms() - weights.bytes().len()
        };
        let pays = |&patch: &Patch| {
            let [batch, down, across] = layout(graph, conv, patch);
            growth(patch) <= room
                && !(down * across * batch.fixed().unwrap_or(1)).known_at_most(FEWEST_PATCHES - 1)
        };
        let patch = Patch::all(product).iter().copied().find(pays)?;
        room -= growth(patch);
        Some((conv, patch))
    };
    convs.into_iter().filter_map(choose).collect()
}
