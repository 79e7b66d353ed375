//! The distinct elements or slices of a tensor, found by sorting.

use precast_graph::{Builder, Combine, Coordinate, Value};
use precast_tensor::DType;

use super::{Operator, many};
use crate::error::Result;
use crate::flow::each_step;
use crate::node::{Node, axis};

pub(super) const OPERATORS: &[Operator] = &[many("Unique", 11, unique).stepwise()];

/// The order of a matrix's rows as in a dictionary: a stable sort by each column from the last.
fn row_order(g: &mut Builder, rows: Value) -> Result<Value> {
    let (unsorted, width) = (g.iota(g.axis_size(rows, 0)?)?, g.axis_size(rows, 1)?);
    let results = each_step(g, width.clone(), &[unsorted], |g, step, order| {
        let column = g.at(rows, 1, &width - 1 - step)?;
        let keys = g.take(column, 0, order[0])?;
        let moves = g.sort(keys, false)?;
        Ok(vec![g.take(order[0], 0, moves)?])
    })?;
    Ok(results[0])
}

/// Whether each row is the first or differs from the one before it. NaNs count as equal.
fn starts_run(g: &mut Builder, rows: Value) -> Result<Value> {
    let numbers = g.iota(g.axis_size(rows, 0)?)?;
    let before = g.minus(numbers, 1)?;
    let previous = g.take(rows, 0, before)?;
    let (is_equal, nans) = (g.equal(rows, previous)?, [g.is_nan(rows)?, g.is_nan(previous)?]);
    let are_nans = g.and(nans[0], nans[1])?;
    let is_alike = g.or(is_equal, are_nans)?;
    let repeats = g.reduce(Combine::Min, is_alike, &[1])?;
    let (repeats, has_previous) = (g.squeeze(repeats, 1)?, g.less(0, numbers)?);
    let repeats = g.and(repeats, has_previous)?;
    g.not(repeats)
}

/// The vector that has `values[n]` at `places[n]`, where `places` is a permutation.
fn placed(g: &mut Builder, values: Value, places: Value) -> Result<Value> {
    g.scatter(values, values, &[Coordinate::Operand(0)], &[places], None)
}

fn unique(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (x, axis) = match node.optional_int("axis")? {
        Some(given) => (node.input(0)?, axis(given, g.rank(node.input(0)?))?),
        None => (g.along(node.input(0)?, 0, 1)?, 0),
    };
    let rows = g.move_axis(x, axis, 0)?;
    let rows = g.merge_axes(rows, 1..g.rank(rows))?;
    let rows = if g.dtype(rows) == DType::Bool { g.cast(rows, DType::U8)? } else { rows };
    let order = row_order(g, rows)?;
    let sorted = g.take(rows, 0, order)?;
    let flags = starts_run(g, sorted)?;
    let starts = g.true_positions(flags)?;
    let ends = g.pad_axis(starts, 0, 0, 1, g.axis_size(rows, 0)?)?;
    let ends = g.slice_axis(ends, 0, 1, g.axis_size(starts, 0)?)?;
    let (mut firsts, mut counts) = (g.take(order, 0, starts)?, g.minus(ends, starts)?);
    let ones = g.cast(flags, DType::I64)?;
    let runs = g.scan(Combine::Sum, ones, 0)?;
    let mut runs = g.minus(runs, 1)?;
    if !node.flag("sorted", true)? {
        let (by_arrival, numbers) = (g.sort(firsts, false)?, g.iota(g.axis_size(firsts, 0)?)?);
        let renumbered = placed(g, numbers, by_arrival)?;
        (firsts, counts) = (g.take(firsts, 0, by_arrival)?, g.take(counts, 0, by_arrival)?);
        runs = g.take(renumbered, 0, runs)?;
    }
    Ok(vec![g.take(x, axis, firsts)?, firsts, placed(g, runs, order)?, counts])
}
