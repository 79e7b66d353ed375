//! Operators that read or write at positions that a tensor gives, or that find such positions.

use precast_graph::{Binary, Builder, Combine, Coordinate, Value, bail, ensure};
use precast_tensor::{DType, Size};

use super::constants::positions;
use super::{Operator, many, one};
use crate::error::Result;
use crate::node::{Node, axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("Compress", 9, compress).exact(),
    one("Gather", 1, |node, g| g.take(node.input(0)?, node.axis(0, g.rank(node.input(0)?))?, node.input(1)?))
        .exact(),
    one("GatherElements", 11, gather_elements).exact(),
    one("GatherND", 11, gather_nd).exact(),
    one("NonZero", 9, non_zero).stepwise(),
    one("ReverseSequence", 10, reverse_sequence).exact(),
    one("Scatter", 9, scatter_elements).exact(),
    one("ScatterElements", 11, scatter_elements).exact(),
    one("ScatterND", 11, scatter_nd).exact(),
    one("TensorScatter", 24, tensor_scatter).exact(),
    many("TopK", 1, top_k).stepwise(),
];

fn gather_elements(node: &Node, g: &mut Builder) -> Result<Value> {
    let data = node.input(0)?;
    g.take_along(data, node.axis(0, g.rank(data))?, node.input(1)?)
}

/// The coordinates, the index operands and the shape with which the tuples along the last axis of
/// `indices` pick slices of `data`, after `batch` axes that the two share.
fn tuples(
    g: &mut Builder,
    data: Value,
    indices: Value,
    batch: usize,
) -> Result<(Vec<Coordinate>, Vec<Value>, Vec<Size>)> {
    let (shape, mut space) = (g.shape(data), g.shape(indices));
    let Some(length) = space.pop() else { bail!("its indices are a scalar") };
    let (length, outer) = (g.fixed_size(&length, "the length of an index tuple")? as usize, space.len());
    let fits = batch <= outer && batch + length <= shape.len();
    ensure!(fits, "{} cannot index {} after {batch} batch axes", g.ty(indices), g.ty(data));
    let inner = &shape[batch + length..];
    let mut operands = Vec::new();
    for n in 0..length {
        let column = g.slice_axis(indices, outer, n, 1)?;
        operands.push(g.reshape_axes(column, outer..outer + 1, &vec![1.into(); inner.len()])?);
    }
    let coordinates = (0..batch).map(Coordinate::Axis).chain((0..length).map(Coordinate::Operand));
    let coordinates = coordinates.chain((outer..outer + inner.len()).map(Coordinate::Axis));
    Ok((coordinates.collect(), operands, [&space, inner].concat()))
}

fn gather_nd(node: &Node, g: &mut Builder) -> Result<Value> {
    let (data, batch) = (node.input(0)?, node.int("batch_dims", 0)?);
    let (coordinates, indices, shape) = tuples(g, data, node.input(1)?, batch as usize)?;
    g.gather(data, &coordinates, &indices, &shape)
}

/// `data` with `updates` in the slices that the tuples along the last axis of `indices` pick.
pub(crate) fn scatter_tuples(
    g: &mut Builder,
    data: Value,
    indices: Value,
    updates: Value,
    combine: Option<Combine>,
) -> Result<Value> {
    let (coordinates, indices, shape) = tuples(g, data, indices, 0)?;
    let updates = g.respell(updates, &shape, "the updates have a size of {left} where {right} is needed")?;
    g.scatter(data, updates, &coordinates, &indices, combine)
}

/// Applies a node's `reduction` with `scatter(data, updates, combine)`.
fn scatter_reducing(
    node: &Node,
    g: &mut Builder,
    scatter: impl Fn(&mut Builder, Value, Value, Option<Combine>) -> Result<Value>,
) -> Result<Value> {
    use Combine::{Max, Min, Product, Sum};
    let (data, updates) = (node.input(0)?, node.input(2)?);
    let combining = [("add", Sum), ("mul", Product), ("max", Max), ("min", Min), ("mean", Sum)];
    let choices =
        [("none", None)].into_iter().chain(combining.map(|(name, combine)| (name, Some((name, combine)))));
    let Some((name, combine)) = node.choice("reduction", &choices.collect::<Vec<_>>())? else {
        return scatter(g, data, updates, None);
    };
    let stored = g.dtype(data);
    // The sum and the count behind a mean of narrow integers must not wrap.
    let wide = if name == "mean" && stored.is_integer() && stored.bits() < 64 {
        DType::I64
    } else {
        stored.arithmetic()
    };
    let combine = match (stored, combine) {
        (DType::Bool, Sum) => Max,
        (DType::Bool, Product) => Min,
        _ => combine,
    };
    let (data, updates) = (g.cast(data, wide)?, g.cast(updates, wide)?);
    let mut result = scatter(g, data, updates, Some(combine))?;
    if name == "mean" {
        let (own, each) = (g.full(wide, &g.shape(data), 1)?, g.full(wide, &g.shape(updates), 1)?);
        let counts = scatter(g, own, each, Some(Sum))?;
        if !wide.is_float() {
            let rest = g.floor_modulo(result, counts)?;
            result = g.minus(result, rest)?;
        }
        result = g.divide(result, counts)?;
    }
    g.cast(result, stored)
}

fn scatter_nd(node: &Node, g: &mut Builder) -> Result<Value> {
    scatter_reducing(node, g, |g, data, updates, combine| {
        scatter_tuples(g, data, node.input(1)?, updates, combine)
    })
}

fn scatter_elements(node: &Node, g: &mut Builder) -> Result<Value> {
    scatter_reducing(node, g, |g, data, updates, combine| {
        let (indices, coordinates) = (node.input(1)?, g.indexed_along(data, node.axis(0, g.rank(data))?));
        ensure!(g.rank(indices) == g.rank(data), "the data and the indices differ in rank");
        let updates = g.respell(
            updates,
            &g.shape(indices),
            "the updates have a size of {left}, and the indices {right}",
        )?;
        g.scatter(data, updates, &coordinates, &[indices], combine)
    })
}

fn tensor_scatter(node: &Node, g: &mut Builder) -> Result<Value> {
    let (cache, update) = (node.input(0)?, node.input(1)?);
    let axis = node.axis(-2, g.rank(cache))?;
    let mut targets = positions(g, update, axis)?;
    if let Some(starts) = node.optional(2) {
        let is_natural = g.at_most(0, starts)?;
        let starts = g.guard(starts, is_natural, "a position to write at is negative")?;
        let starts = g.along(starts, 0, g.rank(update))?;
        targets = g.plus(targets, starts)?;
    }
    if node.choice("mode", &[("linear", false), ("circular", true)])? {
        let period = g.size_value(g.axis_size(cache, axis)?);
        targets = g.floor_modulo(targets, period)?;
    }
    g.scatter(cache, update, &g.indexed_along(cache, axis), &[targets], None)
}

fn reverse_sequence(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (batch, time) = (axis(node.int("batch_axis", 1)?, 2)?, axis(node.int("time_axis", 0)?, 2)?);
    let lengths = checked_lengths(g, node.input(1)?, g.axis_size(x, time)?)?;
    let lengths = g.along(lengths, batch, g.rank(x))?;
    reverse_prefixes(g, x, time, lengths)
}

/// The lengths of some sequences as `i64`, which fail the run unless they are from 0 to `longest`.
pub(super) fn checked_lengths(g: &mut Builder, lengths: Value, longest: Size) -> Result<Value> {
    let lengths = g.cast(lengths, DType::I64)?;
    g.guard_range(lengths, 0, longest, "a sequence's length is negative, or more than there is room for")
}

/// `x` with the first elements along an axis reversed. `lengths` broadcasts against it.
pub(super) fn reverse_prefixes(g: &mut Builder, x: Value, axis: usize, lengths: Value) -> Result<Value> {
    let (steps, last) = (positions(g, x, axis)?, g.minus(lengths, 1)?);
    let (inside, mirrored) = (g.less(steps, lengths)?, g.minus(last, steps)?);
    let sources = g.select(inside, mirrored, steps)?;
    g.gather(x, &g.indexed_along(x, axis), &[sources], &g.shape(x))
}

fn compress(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, flags) = (node.input(0)?, g.along(node.input(1)?, 0, 1)?);
    let kept = g.true_positions(flags)?;
    match node.optional_int("axis")? {
        Some(given) => g.take(x, axis(given, g.rank(x))?, kept),
        None => {
            let flat = g.along(x, 0, 1)?;
            g.take(flat, 0, kept)
        }
    }
}

fn non_zero(node: &Node, g: &mut Builder) -> Result<Value> {
    let flags = g.cast(node.input(0)?, DType::Bool)?;
    let (shape, flat) = (g.shape(flags), g.along(flags, 0, 1)?);
    let mut rest = g.true_positions(flat)?;
    if shape.is_empty() {
        return g.full(DType::I64, &[0.into(), g.axis_size(rest, 0)?], 0);
    }
    let mut rows = Vec::new();
    for size in shape[1..].iter().rev() {
        rows.push(g.binary(Binary::Rem, rest, size)?);
        rest = g.divide(rest, size)?;
    }
    rows.push(rest);
    rows.reverse();
    g.stack(&rows, 0)
}

fn top_k(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let (axis, rank) = (node.axis(-1, g.rank(x))?, g.rank(x));
    let count = if node.version < 10 {
        node.required("k", Node::optional_int)?.into()
    } else {
        g.size(node.input(1)?)?
    };
    let (count, rows) = (g.extent(count)?, g.move_axis(x, axis, rank - 1)?);
    let best = g.sort_first(rows, node.flag("largest", true)?, count)?;
    let best = g.move_axis(best, rank - 1, axis)?;
    Ok(vec![g.take_along(x, axis, best)?, best])
}
