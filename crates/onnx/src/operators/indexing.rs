//! Operators that read or write at positions that a tensor gives, or that find such positions.

use precast_graph::{Builder, Combine, Value, ensure};
use precast_tensor::DType;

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

fn gather_nd(node: &Node, g: &mut Builder) -> Result<Value> {
    g.gather_tuples(node.input(0)?, node.input(1)?, node.int("batch_dims", 0)? as usize)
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
        g.scatter_tuples(data, node.input(1)?, updates, combine)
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
    let lengths = g.checked_lengths(node.input(1)?, g.axis_size(x, time)?)?;
    let lengths = g.along(lengths, batch, g.rank(x))?;
    g.reverse_prefixes(x, time, lengths)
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
    g.true_coordinates(flags, 0)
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
