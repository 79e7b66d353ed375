//! Operators that sort elements, or look for them.

use precast_graph::{Builder, Combine, Coordinate, Value, ensure};
use precast_tensor::{DType, Tensor};

use super::Rule;
use crate::Result;
use crate::node::{Node, axis};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("BUCKETIZE", Rule::One(bucketize)),
    ("HASHTABLE_LOOKUP", Rule::Many(hashtable_lookup)),
    ("TOPK_V2", Rule::Many(top_k)),
    ("UNIQUE", Rule::Many(unique)),
    (
        "WHERE",
        Rule::One(|node, g| {
            g.cast(node.value(0)?, DType::Bool).and_then(|flags| g.true_coordinates(flags, 1))
        }),
    ),
];

/// The type of a node's second output, which holds positions.
fn index_type(node: &Node) -> Result<DType> {
    node.outputs.get(1).map_or(Ok(DType::I32), |output| output.dtype())
}

fn top_k(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (input, count) = (node.input(0)?, node.extent(1, g)?);
    let (last, best) = (axis(-1, input.rank())?, g.sort_first(input.value, true, count)?);
    Ok(vec![g.take_along(input.value, last, best)?, g.cast(best, index_type(node)?)?])
}

/// For each element of `x`, how many of the vector `sorted` are not above it. It is a binary search.
fn count_not_above(sorted: Value, length: usize, x: Value, g: &mut Builder) -> Result<Value> {
    let mut count = g.full(DType::I32, &g.shape(x), 0)?;
    for bit in (0..usize::BITS - length.leading_zeros()).rev() {
        let more = g.plus(count, 1usize << bit)?;
        let more = g.min(more, length)?;
        let last = g.minus(more, 1)?;
        let last = g.take(sorted, 0, last)?;
        let is_above = g.less(x, last)?;
        count = g.select(is_above, count, more)?;
    }
    Ok(count)
}

fn bucketize(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, boundaries) = (node.input(0)?, node.options.list::<f32>(0)?);
    ensure!(boundaries.is_sorted(), "its boundaries are not in order");
    let (length, dtype) = (boundaries.len(), if input.dtype == DType::F64 { DType::F64 } else { DType::F32 });
    let boundaries = g.constant(Tensor::vector(boundaries));
    count_not_above(g.cast(boundaries, dtype)?, length, g.cast(input.plain()?, dtype)?, g)
}

/// A key that is not there gives zeros.
fn hashtable_lookup(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (wanted, keys, rows) = (node.value(0)?, node.input(1)?, node.input(2)?);
    let count = count_not_above(keys.value, keys.fixed_dims::<1>(g)?[0], wanted, g)?;
    // Where no key is low enough this counts from the end, to one that is no match.
    let nearest = g.minus(count, 1)?;
    let (key, found) = (g.take(keys.value, 0, nearest)?, g.take(rows.value, 0, nearest)?);
    let is_hit = g.equal(key, wanted)?;
    let is_row_hit = g.along(is_hit, 0, rows.rank())?;
    Ok(vec![g.select(is_row_hit, found, 0)?, g.cast(is_hit, DType::U8)?])
}

/// The distinct elements in the order in which they first come, and each element's place among them.
fn unique(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (x, [length]) = (node.value(0)?, node.input(0)?.dims()?);
    let (order, numbers) = (g.sort(x, false)?, g.iota(length)?);
    let (sorted, before) = (g.take(x, 0, order)?, g.minus(numbers, 1)?);
    let previous = g.take(sorted, 0, before)?;
    let repeats = g.equal(sorted, previous)?;
    let starts = g.select(repeats, 0, numbers)?;
    let starts = g.scan(Combine::Max, starts, 0)?;
    // The sort is stable, so a run of equal elements starts with the earliest.
    let earliest = g.take(order, 0, starts)?;
    let earliest = g.scatter(numbers, earliest, &[Coordinate::Operand(0)], &[order], None)?;
    let is_new = g.equal(earliest, numbers)?;
    let (kept, ones) = (g.true_positions(is_new)?, g.cast(is_new, index_type(node)?)?);
    let counts = g.scan(Combine::Sum, ones, 0)?;
    let counts = g.take(counts, 0, earliest)?;
    Ok(vec![g.take(x, 0, kept)?, g.minus(counts, 1)?])
}
