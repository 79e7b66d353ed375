//! Removes the channels of an integer network that never change.
//!
//! A filter of zeros gives a constant channel, and so do the maps and the depthwise layers after
//! it. The next dense layer takes that channel into its bias, and nothing before need compute it.

use std::collections::HashSet;

use precast_graph::{Builder, Error, Graph, Node, Op, Type, Value, View, evaluate, integer_tensor, integers};
use precast_tensor::{DType, Tensor};

use super::rewrite::{Attempt, Required, optional, require, rewrite};
use crate::pattern::Nodes;

/// The channels that stay are a multiple of this, so that tiles and vectors stay whole.
const GRANULE: usize = 8;

/// How many nodes back from a layer the one before it is looked for.
const DEPTH: usize = 48;

/// For each channel, the number that it always holds, if there is one.
type Channels = Vec<Option<i128>>;

/// Prunes the input of each dense convolution.
pub fn prune_channels(graph: &Graph) -> Result<Graph, Error> {
    let mut readers = vec![0; graph.nodes.len()];
    graph
        .nodes
        .iter()
        .flat_map(|node| &node.inputs)
        .chain(&graph.outputs)
        .for_each(|value| readers[value.index()] += 1);
    let (mut readers, mut shared) = (readers.into_iter(), HashSet::new());
    rewrite(graph, |b, node| {
        let value = optional(pruned(b, node, &shared))?
            .unwrap_or_else(|| b.add(node.op.clone(), &node.inputs, node.ty.clone()));
        if readers.next() > Some(1) {
            shared.insert(value);
        }
        Ok(value)
    })
}

/// The weights of an `i32` convolution, if they are constant.
fn weights<'a>(b: &'a Builder, node: &Node) -> Option<&'a Tensor> {
    (matches!(node.op, Op::Conv(_)) && node.ty.dtype == DType::I32).then(|| b.tensor(node.inputs[1]))?
}

fn pruned(b: &mut Builder, node: &Node, shared: &HashSet<Value>) -> Attempt {
    let weights = weights(b, node).required()?.clone();
    require(weights.shape()[0] == 1 && !weights.is_empty())?;
    let channels = constant_channels(b, node.inputs[0], shared, DEPTH)?;
    let (mut kept, constant): (Vec<_>, Vec<_>) =
        (0..channels.len()).partition(|&channel| channels[channel].is_none());
    let missing = kept.len().max(1).next_multiple_of(GRANULE) - kept.len();
    require(missing < constant.len())?;
    let (spare, dropped) = constant.split_at(missing);
    kept.extend(spare);

    let rank = weights.shape().len();
    let outputs = weights.shape()[rank - 1];
    let mut biases = vec![0; outputs];
    for (row, weights) in integers(&taken(&weights, rank - 2, dropped)).chunks(outputs).enumerate() {
        let code = channels[dropped[row % dropped.len()]].required()?;
        biases.iter_mut().zip(weights).for_each(|(bias, weight)| *bias += code * weight);
    }
    let origin = b.origin();
    let inputs = [narrowed(b, node.inputs[0], &kept), b.constant(taken(&weights, rank - 2, &kept))];
    b.set_origin(origin);
    let sums = b.add(node.op.clone(), &inputs, node.ty.clone());
    let biases = b.constant(integer_tensor(DType::I32, vec![outputs], biases.into_iter()));
    Ok(b.plus(sums, biases)?)
}

/// The constant that `value` repeats, if it changes along the last axis alone.
fn by_channel(b: &Builder, value: Value) -> Option<&Tensor> {
    b.repeated_tensor(value).filter(|tensor| tensor.shape().last() == Some(&tensor.len()))
}

/// What is known of each channel, if `value` can be [`narrowed`] with nothing computed twice.
fn constant_channels(b: &Builder, value: Value, shared: &HashSet<Value>, depth: usize) -> Attempt<Channels> {
    let node = b.node(value);
    require(depth > 0 && node.ty.dtype.is_integer() && node.ty.dtype.bits() <= 32)?;
    let count = node.ty.fixed_shape().and_then(|mut shape| shape.pop()).required()?;
    if let Some(tensor) = by_channel(b, value) {
        return Ok(integers(tensor).into_iter().cycle().take(count).map(Some).collect());
    }
    require(!shared.contains(&value))?;
    let of = |input: Value| constant_channels(b, input, shared, depth - 1);
    match &node.op {
        Op::Map(_) => {
            let operands: Vec<Channels> =
                node.inputs.iter().map(|&input| of(input)).collect::<Attempt<_>>()?;
            let tensor = |(&input, channels): (&Value, &Channels)| {
                integer_tensor(b.dtype(input), vec![count], channels.iter().map(|number| number.unwrap_or(0)))
            };
            let tensors: Vec<_> = node.inputs.iter().zip(&operands).map(tensor).collect();
            let row = Node { ty: Type { dtype: node.ty.dtype, shape: vec![count.into()] }, ..node.clone() };
            let results = integers(&evaluate(&row, &tensors.iter().collect::<Vec<_>>())?);
            Ok((0..count)
                .map(|n| operands.iter().all(|operand| operand[n].is_some()).then_some(results[n]))
                .collect())
        }
        Op::Pad(_) => {
            let (inner, fill) = (of(node.inputs[0])?, b.uniform(node.inputs[1]).required()? as i128);
            require(inner.len() == count)?;
            Ok(inner.into_iter().map(|number| number.filter(|&own| own == fill)).collect())
        }
        _ => {
            let weights = weights(b, node).filter(|weights| !weights.is_empty()).required()?;
            let all = integers(weights);
            if weights.shape()[0] == 1 {
                let is_zero =
                    |channel: usize| all[channel..].iter().step_by(count).all(|&weight| weight == 0);
                return Ok((0..count).map(|channel| is_zero(channel).then_some(0)).collect());
            }
            let inner = of(node.inputs[0])?;
            require([inner.len(), weights.shape()[0]] == [count; 2])?;
            let sum = |(code, filter): (Option<i128>, &[i128])| {
                Some((code? * filter.iter().sum::<i128>()) as i32 as i128)
            };
            Ok(inner.into_iter().zip(all.chunks(all.len() / count)).map(sum).collect())
        }
    }
}

/// Computes only the `kept` channels of a value for which [`constant_channels`] has an answer.
fn narrowed(b: &mut Builder, value: Value, kept: &[usize]) -> Value {
    let mut node = b.node(value).clone();
    let last = node.ty.rank() - 1;
    node.ty.shape[last] = kept.len().into();
    if let Some(tensor) = by_channel(b, value).cloned() {
        let row = b.constant(if tensor.len() == 1 { tensor } else { taken(&tensor, last, kept) });
        return b.add(Op::View(View::Broadcast), &[row], node.ty);
    }
    let mut narrow_inputs = if let Op::Map(_) = node.op { node.inputs.len() } else { 1 };
    if let Some(weights) = weights(b, &node).cloned() {
        let is_dense = weights.shape()[0] == 1;
        node.inputs[1] =
            b.constant(taken(&weights, if is_dense { weights.shape().len() - 1 } else { 0 }, kept));
        narrow_inputs = usize::from(!is_dense);
    }
    node.inputs[..narrow_inputs].iter_mut().for_each(|input| *input = narrowed(b, *input, kept));
    b.set_origin(node.origin);
    b.add(node.op, &node.inputs, node.ty)
}

/// The slices of `tensor` at these positions along an axis.
fn taken(tensor: &Tensor, axis: usize, positions: &[usize]) -> Tensor {
    let mut shape = tensor.shape().to_vec();
    let slice = shape[axis + 1..].iter().product::<usize>() * tensor.dtype().bytes();
    let blocks = tensor.bytes().chunks(shape[axis] * slice);
    let bytes = blocks.flat_map(|block| positions.iter().flat_map(move |at| &block[at * slice..][..slice]));
    shape[axis] = positions.len();
    Tensor::from_bytes(tensor.dtype(), shape, bytes.copied().collect()).expect("the slices fill the shape")
}
