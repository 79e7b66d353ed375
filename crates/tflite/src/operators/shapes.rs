//! Operators that reshape, join, split and pad.

use precast_graph::{Builder, Operand, Value, bail, ensure};
use precast_tensor::{DType, Size};

use super::Rule;
use super::arithmetic::round_away;
use crate::Result;
use crate::coding::Activation;
use crate::node::{Input, Node, axis, sizes};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("BATCH_TO_SPACE_ND", Rule::One(batch_to_space)),
    ("BROADCAST_ARGS", Rule::One(broadcast_args)),
    ("BROADCAST_TO", Rule::One(|node, g| g.broadcast(node.value(0)?, &sizes(&node.counts(1, g)?)))),
    ("CONCATENATION", Rule::One(concatenation)),
    ("DEPTH_TO_SPACE", Rule::One(depth_to_space)),
    (
        "EXPAND_DIMS",
        Rule::One(|node, g| g.unsqueeze(node.value(0)?, node.axis_from(1, node.input(0)?.rank() + 1, g)?)),
    ),
    ("FILL", Rule::One(|node, g| g.broadcast(node.value(1)?, &sizes(&node.counts(0, g)?)))),
    ("MIRROR_PAD", Rule::One(mirror_pad)),
    ("PACK", Rule::One(|node, g| g.stack(&node.values(), node.axis_option(1, node.input(0)?.rank() + 1)?))),
    ("PAD", Rule::One(pad)),
    ("PADV2", Rule::One(pad)),
    ("RANK", Rule::One(|node, g| g.scalar(DType::I32, node.input(0)?.rank()))),
    ("RESHAPE", Rule::One(reshape)),
    ("SHAPE", Rule::One(|node, g| shape_value(node, &sizes(&node.input(0)?.shape), g))),
    ("SPACE_TO_BATCH_ND", Rule::One(space_to_batch)),
    ("SPACE_TO_DEPTH", Rule::One(space_to_depth)),
    ("SPLIT", Rule::Many(split)),
    ("SPLIT_V", Rule::Many(split_v)),
    ("SQUEEZE", Rule::One(squeeze)),
    ("TILE", Rule::One(tile)),
    ("TRANSPOSE", Rule::One(transpose)),
    ("UNPACK", Rule::Many(unpack)),
    ("ZEROS_LIKE", Rule::One(|node, g| g.full(node.input(0)?.dtype, &sizes(&node.input(0)?.shape), 0))),
];

fn shape_value(node: &Node, shape: &[Size], g: &mut Builder) -> Result<Value> {
    let shape = g.vector(shape);
    g.cast(shape, node.output.dtype()?)
}

fn broadcast_args(node: &Node, g: &mut Builder) -> Result<Value> {
    shape_value(node, &Builder::common_shape(&[sizes(&node.counts(0, g)?), sizes(&node.counts(1, g)?)])?, g)
}

/// TFLite Micro goes by the output's declared shape, so that is tried first.
fn reshape(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let count = |shape: &[usize]| shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    let (elements, declared) = (count(&input.shape), &node.output.shape);
    if !node.is_resized && !declared.is_empty() && count(declared) == elements {
        return g.reshape(input.value, &sizes(declared));
    }
    let wanted = match node.optional(1) {
        Some(shape) if shape.rank() == 1 => node.integers(1, g)?,
        _ => node.options.list::<i32>(0)?.into_iter().map(i64::from).collect(),
    };
    let open: Vec<_> = wanted.iter().filter(|&&size| size < 0).collect();
    ensure!(
        matches!(open[..], [] | [-1]),
        "the shape {wanted:?} may have one -1, and no other negative size"
    );
    let given: Vec<_> = wanted.iter().filter_map(|&size| usize::try_from(size).ok()).collect();
    let rest = elements.checked_div(count(&given)).unwrap_or(0);
    let shape: Vec<_> = wanted.iter().map(|&size| usize::try_from(size).unwrap_or(rest)).collect();
    g.reshape(input.value, &sizes(&shape))
}

fn squeeze(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let named = node.options.list::<i32>(0)?.into_iter().map(|given| axis(given.into(), input.rank()));
    let named = named.collect::<Result<Vec<_>>>()?;
    let goes = |axis: &usize| if named.is_empty() { input.shape[*axis] == 1 } else { named.contains(axis) };
    (0..input.rank()).filter(goes).try_rfold(input.value, |x, axis| g.squeeze(x, axis))
}

fn tile(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, counts) = (node.input(0)?, node.counts(1, g)?);
    ensure!(counts.len() == input.rank(), "it has {} multiples for {} axes", counts.len(), input.rank());
    counts.into_iter().enumerate().try_fold(input.value, |x, (axis, count)| g.tile(x, axis, count))
}

fn transpose(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let order = node.integers(1, g)?.into_iter().map(|given| axis(given, input.rank()));
    g.transpose(input.value, &order.collect::<Result<Vec<_>>>()?)
}

fn concatenation(node: &Node, g: &mut Builder) -> Result<Value> {
    // Only unsigned codes are brought to the output's scale.
    let part = |input: &Input| {
        if input.dtype != DType::U8 || !input.is_quantised() || input.coding()? == node.coding()? {
            return Ok(input.value);
        }
        let (from, to) = (input.coding()?, node.coding()?);
        let (codes, ratio) = (g.cast(input.value, DType::F32)?, from.scale * (1.0 / to.scale));
        let steps = g.mul_add(codes, ratio, -from.zero as f32 * ratio)?;
        to.encode(round_away(steps, g)?, Activation::default(), g)
    };
    ensure!(!node.options.flag(1)?, "a fused activation is not supported");
    let parts = node.inputs.iter().flatten().map(part).collect::<Result<Vec<_>>>()?;
    g.concat(&parts, node.axis_option(0, node.input(0)?.rank())?)
}

/// `x` cut along an axis into parts of these sizes.
fn parts(input: &Input, axis: usize, counts: &[usize], g: &mut Builder) -> Result<Vec<Value>> {
    let (total, mut start) = (input.shape[axis], 0);
    ensure!(
        counts.iter().sum::<usize>() == total,
        "an axis of size {total} cannot be split into those parts"
    );
    let part = |&count: &usize| {
        start += count;
        g.slice_axis(input.value, axis, start - count, count)
    };
    counts.iter().map(part).collect()
}

fn split(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let input = node.input(1)?;
    let axis = node.axis_from(0, input.rank(), g)?;
    parts(input, axis, &vec![input.shape[axis] / node.output_count; node.output_count], g)
}

fn split_v(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (input, counts) = (node.input(0)?, node.sizes_or_rest(1, g)?);
    let axis = node.axis_from(2, input.rank(), g)?;
    let rest = input.shape[axis].saturating_sub(counts.iter().map(|&count| count.max(0) as usize).sum());
    parts(
        input,
        axis,
        &counts.iter().map(|&count| usize::try_from(count).unwrap_or(rest)).collect::<Vec<_>>(),
        g,
    )
}

fn unpack(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let input = node.input(0)?;
    let axis = node.axis_option(1, input.rank())?;
    parts(input, axis, &vec![1; node.output_count], g)?
        .into_iter()
        .map(|part| g.squeeze(part, axis))
        .collect()
}

/// The amounts before and after each of `count` axes.
fn amounts(node: &Node, position: usize, count: usize, g: &Builder) -> Result<Vec<(usize, usize)>> {
    let amounts = node.counts(position, g)?;
    ensure!(amounts.len() == 2 * count, "it has {} amounts for {count} axes", amounts.len());
    Ok(amounts.chunks(2).map(|pair| (pair[0], pair[1])).collect())
}

/// The element of the output that stands for 0.
fn zero(node: &Node) -> Result<Operand> {
    Ok(if node.input(0)?.is_quantised() { node.coding()?.zero } else { 0 }.into())
}

fn pad(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let amounts =
        amounts(node, 1, input.rank(), g)?.into_iter().map(|(before, after)| (before.into(), after.into()));
    let fill = node.optional(2).map_or_else(|| zero(node), |fill| Ok(fill.value.into()))?;
    g.pad(input.value, &amounts.collect::<Vec<_>>(), fill)
}

fn mirror_pad(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, skipped) = (node.input(0)?, usize::from(!node.options.flag(0)?));
    let mut x = input.value;
    for (axis, (before, after)) in amounts(node, 1, input.rank(), g)?.into_iter().enumerate() {
        if before + after > 0 {
            let (head, mirrored) = (g.slice_axis(x, axis, skipped, before)?, g.reverse(x, axis)?);
            let parts = [g.reverse(head, axis)?, x, g.slice_axis(mirrored, axis, skipped, after)?];
            x = g.concat(&parts, axis)?;
        }
    }
    Ok(x)
}

/// `x` seen under the shape `split`, with those axes in another order, under the shape `merged`.
fn shuffle(x: Value, split: &[usize], order: &[usize], merged: &[usize], g: &mut Builder) -> Result<Value> {
    let x = g.reshape(x, &sizes(split))?;
    let x = g.transpose(x, order)?;
    g.reshape(x, &sizes(merged))
}

fn depth_to_space(node: &Node, g: &mut Builder) -> Result<Value> {
    let ([batch, height, width, channels], block) =
        (node.input(0)?.dims()?, node.positive(0, 0, "block size")?);
    let depth = channels / (block * block);
    let merged = [batch, height * block, width * block, depth];
    shuffle(node.value(0)?, &[batch, height, width, block, block, depth], &[0, 1, 3, 2, 4, 5], &merged, g)
}

fn space_to_depth(node: &Node, g: &mut Builder) -> Result<Value> {
    let ([batch, height, width, depth], block) = (node.input(0)?.dims()?, node.positive(0, 0, "block size")?);
    let (rows, columns) = (height / block, width / block);
    let merged = [batch, rows, columns, (block * block).saturating_mul(depth)];
    shuffle(node.value(0)?, &[batch, rows, block, columns, block, depth], &[0, 1, 3, 2, 4, 5], &merged, g)
}

/// The size of the block along each axis from 1 on, with the amounts at that axis's ends.
fn blocks(node: &Node, g: &Builder) -> Result<Vec<(usize, (usize, usize))>> {
    let blocks = node.counts(1, g)?;
    if blocks.contains(&0) || blocks.len() >= node.input(0)?.rank() {
        bail!("its block, {blocks:?}, does not suit its input");
    }
    let amounts = amounts(node, 2, blocks.len(), g)?;
    Ok(blocks.into_iter().zip(amounts).collect())
}

fn space_to_batch(node: &Node, g: &mut Builder) -> Result<Value> {
    let mut x = node.value(0)?;
    for (axis, (block, (before, after))) in (1..node.input(0)?.rank()).zip(blocks(node, g)?).rev() {
        x = g.pad_axis(x, axis, before, after, zero(node)?)?;
        x = g.reshape_axes(x, axis..axis + 1, &[g.axis_size(x, axis)?.floor_div(block), block.into()])?;
        x = g.move_axis(x, axis + 1, 0)?;
        x = g.merge_axes(x, 0..2)?;
    }
    Ok(x)
}

fn batch_to_space(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, mut x) = (node.input(0)?, node.value(0)?);
    for (axis, (block, (before, after))) in (1..).zip(blocks(node, g)?) {
        x = g.reshape_axes(x, 0..1, &[block.into(), g.axis_size(x, 0)?.floor_div(block)])?;
        x = g.move_axis(x, 0, axis + 1)?;
        x = g.merge_axes(x, axis..axis + 2)?;
        let Some(size) = (input.shape[axis] * block).checked_sub(before + after) else {
            bail!("it crops more than there is along axis {axis}")
        };
        x = g.slice_axis(x, axis, before, size)?;
    }
    Ok(x)
}
