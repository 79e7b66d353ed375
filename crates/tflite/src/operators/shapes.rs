//! Operators that reshape, join, split and pad.

use precast_graph::{Builder, Coordinate, MAX_RANK, Op, Operand, Value, View, bail, check_limits, ensure};
use precast_tensor::{DType, Size};

use super::Rule;
use super::conversions::round_away;
use crate::Result;
use crate::coding::Activation;
use crate::node::{Input, Node, axis, sizes};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("BATCH_TO_SPACE_ND", Rule::One(batch_to_space)),
    ("BROADCAST_ARGS", Rule::One(broadcast_args)),
    ("BROADCAST_TO", Rule::One(|node, g| broadcast(node, 0, 1, g))),
    ("CONCATENATION", Rule::One(concatenation)),
    ("DENSIFY", Rule::One(|node, _| node.value(0))),
    ("DEPTH_TO_SPACE", Rule::One(depth_to_space)),
    (
        "EXPAND_DIMS",
        Rule::One(|node, g| g.unsqueeze(node.value(0)?, node.axis_from(1, node.input(0)?.rank() + 1, g)?)),
    ),
    ("FILL", Rule::One(|node, g| broadcast(node, 1, 0, g))),
    ("MATRIX_DIAG", Rule::One(matrix_diag)),
    ("MATRIX_SET_DIAG", Rule::One(|node, g| with_diagonal(node.value(0)?, node.value(1)?, g))),
    ("MIRROR_PAD", Rule::One(mirror_pad)),
    ("PACK", Rule::One(|node, g| g.stack(&node.values(), node.axis_option(1, node.input(0)?.rank() + 1)?))),
    ("PAD", Rule::One(pad)),
    ("PADV2", Rule::One(pad)),
    ("RANK", Rule::One(|node, g| g.scalar(DType::I32, node.input(0)?.rank()))),
    ("RESHAPE", Rule::One(reshape)),
    ("SHAPE", Rule::One(|node, g| shape_value(node, &node.input(0)?.shape, g))),
    ("SPACE_TO_BATCH_ND", Rule::One(space_to_batch)),
    ("SPACE_TO_DEPTH", Rule::One(space_to_depth)),
    ("SPLIT", Rule::Many(split)),
    ("SPLIT_V", Rule::Many(split_v)),
    ("SQUEEZE", Rule::One(squeeze)),
    ("TILE", Rule::One(tile)),
    ("TRANSPOSE", Rule::One(transpose)),
    ("UNPACK", Rule::Many(unpack)),
    ("ZEROS_LIKE", Rule::One(|node, g| g.full(node.input(0)?.dtype, &node.input(0)?.shape, 0))),
];

fn shape_value(node: &Node, shape: &[Size], g: &mut Builder) -> Result<Value> {
    let shape = g.vector(shape);
    g.cast(shape, node.output.dtype()?)
}

/// One of a node's inputs, under the shape that another gives.
fn broadcast(node: &Node, data: usize, shape: usize, g: &mut Builder) -> Result<Value> {
    let shape = node.extents(shape, g)?;
    g.broadcast(node.value(data)?, &shape)
}

fn broadcast_args(node: &Node, g: &mut Builder) -> Result<Value> {
    let shapes = [node.extents(0, g)?, node.extents(1, g)?];
    let shape = g.common_shape(&shapes)?;
    shape_value(node, &shape, g)
}

/// Sizes of which one may be -1, with that one replaced. `rest` is given the others, among which it is `neutral`.
fn with_rest(
    given: &[Size],
    neutral: i64,
    g: &mut Builder,
    rest: impl FnOnce(&[Size]) -> Size,
) -> Result<Vec<Size>> {
    let are_open: Vec<_> = given.iter().map(|size| size.less_than(0)).collect();
    g.require_at_most(
        are_open.iter().sum::<Size>(),
        1,
        "{left} of its sizes are negative, and only one may be",
    )?;
    let mut others = Vec::new();
    for (size, is_open) in given.iter().zip(&are_open) {
        g.require_at_most(-1, size, "it has a size of {right}, which is below -1")?;
        others.push(g.extent(if is_open.is(0) {
            size.clone()
        } else {
            size.greater(0) + is_open * neutral
        })?);
    }
    let rest = rest(&others);
    // A size that the model computes is -1 only in some runs.
    let rest = if are_open.iter().all(|is_open| is_open.fixed().is_some()) { rest } else { g.shorten(rest)? };
    are_open.iter().zip(others).map(|(is_open, size)| g.extent(is_open.choose(&rest, size))).collect()
}

/// TFLite Micro goes by the output's declared shape, so that is tried first.
fn reshape(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, declared) = (node.value(0)?, sizes(&node.output.shape));
    check_limits(&declared)?;
    let elements = g.ty(x).elements();
    if !node.is_resized && node.output.has_shape() && declared.iter().product::<Size>() == elements {
        return g.reshape(x, &declared);
    }
    let stated = node.options.list::<i32>(0)?;
    let wanted = match node.optional(1) {
        Some(shape) if shape.rank() == 1 => g.sizes_of_shape(shape.value)?,
        _ if stated.is_empty() => (0..)
            .zip(declared)
            .map(|(axis, size)| if node.output.is_open_along(axis) { (-1).into() } else { size })
            .collect(),
        _ => stated.into_iter().map(Size::from).collect(),
    };
    ensure!(wanted.len() <= MAX_RANK, "its shape has more than {MAX_RANK} axes");
    let shape = with_rest(&wanted, 1, g, |others| quotient(&elements, others))?;
    g.reshape(x, &shape)
}

/// `total` over the product of `sizes`, or 0 where that is.
fn quotient(total: &Size, sizes: &[Size]) -> Size {
    let product: Size = sizes.iter().product();
    let exact = total.floor_div(&product);
    if !product.is(0) && &exact * &product == *total { exact } else { total.floor_div(product.greater(1)) }
}

fn squeeze(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let named = node.options.list::<i32>(0)?.into_iter().map(|given| axis(given.into(), input.rank()));
    let mut named = named.collect::<Result<Vec<_>>>()?;
    if named.is_empty() {
        named.extend((0..input.rank()).filter(|&axis| input.shape[axis].is(1)));
        // The declared rank tells whether a symbolic size is meant to go too.
        if input.rank() - named.len() != node.output.shape.len() {
            input
                .shape
                .iter()
                .try_for_each(|size| g.fixed_size(size, "which of its sizes are 1").map(drop))?;
        }
    }
    g.remove_axes(input.value, &named)
}

fn tile(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, counts) = (node.input(0)?, node.extents(1, g)?);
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
    let parts = node.inputs.iter().flatten().map(part).collect::<Result<Vec<_>>>()?;
    let axis = node.axis_option(0, node.input(0)?.rank())?;
    ensure!(!node.options.flag(1)?, "a fused activation is not supported");
    as_update(&parts, axis, g).unwrap_or_else(|| g.concat(&parts, axis))
}

/// Converters write to a list by joining its head, the new item and its tail. Where the head's length is not
/// fixed, this does the same with no size that changes.
fn as_update(parts: &[Value], axis: usize, g: &mut Builder) -> Option<Result<Value>> {
    let &[head, item, tail] = parts else { return None };
    // The tensor that a part is cut from along the axis alone, and where it starts and ends there.
    let cut = |part: Value| {
        let (Op::View(View::Slice(axes)), &[whole]) = (&g.node(part).op, &g.node(part).inputs[..]) else {
            return None;
        };
        let is_whole = |n: usize| axes[n].0.is(0) && g.ty(part).shape[n] == g.ty(whole).shape[n];
        let fits =
            axis < axes.len() && (0..axes.len()).all(|n| axes[n].1.is(1) && (n == axis || is_whole(n)));
        fits.then(|| (whole, axes[axis].0.clone(), &axes[axis].0 + &g.ty(part).shape[axis]))
    };
    let ((list, first, start), (other, end, last)) = (cut(head)?, cut(tail)?);
    let (mut shape, count) = (g.shape(list), g.axis_size(item, axis).ok()?);
    let fits = list == other && first.is(0) && last == shape[axis] && &start + &count == end;
    (fits && start.fixed().is_none()).then(|| {
        shape[axis] = count.clone();
        let item = g.respell(item, &shape, "an item has a size of {left}, and the list's have {right}")?;
        let positions = g.iota_along(count, axis, shape.len()).and_then(|offsets| g.plus(offsets, start))?;
        g.scatter(list, item, &g.indexed_along(list, axis), &[positions], None)
    })
}

/// Matrices with these vectors as their diagonals.
fn with_diagonal(matrices: Value, diagonals: Value, g: &mut Builder) -> Result<Value> {
    let last = axis(-1, g.rank(diagonals))?;
    g.scatter(
        matrices,
        diagonals,
        &(0..=last).chain([last]).map(Coordinate::Axis).collect::<Vec<_>>(),
        &[],
        None,
    )
}

fn matrix_diag(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let shape = [&input.shape[..], &input.shape[axis(-1, input.rank())?..]].concat();
    with_diagonal(g.full(input.dtype, &shape, 0)?, input.value, g)
}

/// `x` cut along an axis into parts of these sizes.
fn parts(input: &Input, axis: usize, counts: &[Size], g: &mut Builder) -> Result<Vec<Value>> {
    let (message, mut start) = ("an axis of size {left} cannot be split into those parts", Size::from(0));
    g.require_equal(&input.shape[axis], counts.iter().sum::<Size>(), message)?;
    let part = |count: &Size| {
        let next = &start + count;
        g.stride_axis(input.value, axis, std::mem::replace(&mut start, next), 1, count)
    };
    counts.iter().map(part).collect()
}

fn split(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (input, count) = (node.input(1)?, node.outputs.len());
    let axis = node.axis_from(0, input.rank(), g)?;
    parts(input, axis, &vec![input.shape[axis].floor_div(count); count], g)
}

fn split_v(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (input, counts) = (node.input(0)?, node.sizes(1, g)?);
    let axis = node.axis_from(2, input.rank(), g)?;
    let counts = with_rest(&counts, 0, g, |others| &input.shape[axis] - others.iter().sum::<Size>())?;
    parts(input, axis, &counts, g)
}

fn unpack(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let input = node.input(0)?;
    let axis = node.axis_option(1, input.rank())?;
    parts(input, axis, &vec![1.into(); node.outputs.len()], g)?
        .into_iter()
        .map(|part| g.squeeze(part, axis))
        .collect()
}

/// The amounts before and after each of `count` axes.
fn amounts(node: &Node, position: usize, count: usize, g: &mut Builder) -> Result<Vec<(Size, Size)>> {
    let amounts = node.extents(position, g)?;
    ensure!(amounts.len() == 2 * count, "it has {} amounts for {count} axes", amounts.len());
    Ok(amounts.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect())
}

/// The element of the output that stands for 0.
fn zero(node: &Node) -> Result<Operand> {
    Ok(if node.input(0)?.is_quantised() { node.coding()?.zero } else { 0 }.into())
}

fn pad(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let amounts = amounts(node, 1, input.rank(), g)?;
    let fill = node.optional(2).map_or_else(|| zero(node), |fill| Ok(fill.value.into()))?;
    g.pad(input.value, &amounts, fill)
}

fn mirror_pad(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, skipped) = (node.input(0)?, usize::from(!node.options.flag(0)?));
    let mut x = input.value;
    for (axis, (before, after)) in amounts(node, 1, input.rank(), g)?.into_iter().enumerate() {
        if !(&before + &after).is(0) {
            let (head, mirrored) = (g.slice_axis(x, axis, skipped, before)?, g.reverse(x, axis)?);
            let parts = [g.reverse(head, axis)?, x, g.slice_axis(mirrored, axis, skipped, after)?];
            x = g.concat(&parts, axis)?;
        }
    }
    Ok(x)
}

/// `x` seen under the shape `split`, with those axes in another order, under the shape `merged`.
fn shuffle(x: Value, split: &[Size], order: &[usize], merged: &[Size], g: &mut Builder) -> Result<Value> {
    let x = g.reshape(x, split)?;
    let x = g.transpose(x, order)?;
    g.reshape(x, merged)
}

fn depth_to_space(node: &Node, g: &mut Builder) -> Result<Value> {
    let ([batch, height, width, channels], block) =
        (node.input(0)?.dims()?, node.positive(0, 0, "block size")?);
    let (depth, side) = (channels.floor_div(block * block), Size::from(block));
    let merged = [batch.clone(), &height * block, &width * block, depth.clone()];
    shuffle(
        node.value(0)?,
        &[batch, height, width, side.clone(), side, depth],
        &[0, 1, 3, 2, 4, 5],
        &merged,
        g,
    )
}

fn space_to_depth(node: &Node, g: &mut Builder) -> Result<Value> {
    let ([batch, height, width, depth], block) = (node.input(0)?.dims()?, node.positive(0, 0, "block size")?);
    let (rows, columns, side) = (height.floor_div(block), width.floor_div(block), Size::from(block));
    let split = [batch.clone(), rows.clone(), side.clone(), columns.clone(), side, depth.clone()];
    check_limits(&split)?;
    shuffle(node.value(0)?, &split, &[0, 1, 3, 2, 4, 5], &[batch, rows, columns, depth * (block * block)], g)
}

/// The size of the block along each axis from 1 on, with the amounts at that axis's ends.
fn blocks(node: &Node, g: &mut Builder) -> Result<Vec<(usize, (Size, Size))>> {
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
        let (size, cropped) = (&input.shape[axis] * block, &before + after);
        g.require_at_most(&cropped, &size, "it crops {left} elements along an axis that has {right}")?;
        x = g.stride_axis(x, axis, before, 1, size - cropped)?;
    }
    Ok(x)
}
