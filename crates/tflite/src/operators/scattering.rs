//! Operators that store or combine elements at the positions that a tensor gives.

use precast_graph::{Builder, Combine, Unary, Value, bail, ensure};
use precast_tensor::{DType, Size};

use super::Rule;
use crate::Result;
use crate::node::Node;

pub const OPERATORS: &[(&str, Rule)] = &[
    ("EMBEDDING_LOOKUP_SPARSE", Rule::One(embedding_lookup_sparse)),
    ("SCATTER_ND", Rule::One(scatter_nd)),
    ("SEGMENT_SUM", Rule::One(segment_sum)),
    ("SPARSE_TO_DENSE", Rule::One(sparse_to_dense)),
    ("UNSORTED_SEGMENT_MAX", Rule::One(|node, g| unsorted_segments(node, Combine::Max, g))),
    ("UNSORTED_SEGMENT_MIN", Rule::One(|node, g| unsorted_segments(node, Combine::Min, g))),
    ("UNSORTED_SEGMENT_PROD", Rule::One(|node, g| unsorted_segments(node, Combine::Product, g))),
    ("UNSORTED_SEGMENT_SUM", Rule::One(|node, g| unsorted_segments(node, Combine::Sum, g))),
];

/// A tensor of this shape in which each element is the sum of the updates that the tuples send to it.
fn sums_at(tuples: Value, updates: Value, shape: &[Size], g: &mut Builder) -> Result<Value> {
    let (dtype, tuples) = (g.dtype(updates), g.natural_indices(tuples)?);
    let zeros = g.full(dtype, shape, 0)?;
    g.scatter_tuples(
        zeros,
        tuples,
        updates,
        Some(if dtype == DType::Bool { Combine::Max } else { Combine::Sum }),
    )
}

fn scatter_nd(node: &Node, g: &mut Builder) -> Result<Value> {
    sums_at(node.value(0)?, node.value(1)?, &node.extents(2, g)?, g)
}

fn sparse_to_dense(node: &Node, g: &mut Builder) -> Result<Value> {
    let (indices, shape, values) = (node.input(0)?, node.extents(1, g)?, node.value(2)?);
    let tuples = if indices.rank() < 2 { g.along(indices.value, 0, 2)? } else { indices.value };
    let (tuples, fill) = (g.natural_indices(tuples)?, g.reshape(node.value(3)?, &[])?);
    let (dense, values) = (g.broadcast(fill, &shape)?, g.broadcast(values, &g.shape(tuples)[..1])?);
    g.scatter_tuples(dense, tuples, values, None)
}

fn segment_sum(node: &Node, g: &mut Builder) -> Result<Value> {
    let (data, segments) = (node.input(0)?, g.along(node.value(1)?, 0, 2)?);
    let Some((_, inner)) = data.shape.split_first() else { bail!("its data is a scalar") };
    let last = g.reduce(Combine::Max, segments, &[0])?;
    let last = g.max(last, -1)?;
    let count = g.size(last)? + 1;
    sums_at(segments, data.plain()?, &[&[g.extent(count)?], inner].concat(), g)
}

/// What has a negative segment is left out: it goes to one more segment, which is then cut off.
fn unsorted_segments(node: &Node, combine: Combine, g: &mut Builder) -> Result<Value> {
    let (data, segments, count) = (node.input(0)?, node.input(1)?, node.extent(2, g)?);
    let Some(inner) = data.shape.get(segments.rank()..) else {
        bail!("its segments have more axes than its data")
    };
    let mut first = g.constant(combine.identity(data.dtype));
    if data.dtype == DType::F32 {
        first = g.clamp(first, f32::MIN, f32::MAX)?;
    }
    let all = g.broadcast(first, &[&[&count + 1], inner].concat())?;
    let rows = g.plus(segments.value, 1)?;
    let rows = g.max(rows, 0)?;
    let is_in_range = g.less(segments.value, count.clone())?;
    let rows = g.guard(rows, is_in_range, "a segment's number is too great")?;
    let rows = g.unsqueeze(rows, segments.rank())?;
    let all = g.scatter_tuples(all, rows, data.plain()?, Some(combine))?;
    g.slice_axis(all, 0, 1, count)
}

fn embedding_lookup_sparse(node: &Node, g: &mut Builder) -> Result<Value> {
    let (ids, places, table) = (g.natural_indices(node.value(0)?)?, node.input(1)?, node.input(4)?);
    // The last coordinate of a place only tells the ids of one bag apart.
    let mut bags = node.extents(2, g)?;
    ensure!(bags.pop().is_some() && table.rank() > 0, "its shape or its table has no axis");
    let (tuples, weights) =
        (g.slice_axis(places.value, 1, 0, bags.len())?, g.along(node.value(3)?, 0, table.rank())?);
    let total = |terms: Value, g: &mut Builder| {
        sums_at(tuples, terms, &[&bags[..], &g.shape(terms)[1..]].concat(), g)
    };
    let rows = g.take(table.floats()?, 0, ids)?;
    let sums = total(g.times(rows, weights)?, g)?;
    let divisor = match node.options.number(0, 0u8)? {
        0 => return Ok(sums),
        1 => total(weights, g)?,
        2 => total(g.times(weights, weights)?, g).and_then(|squares| g.unary(Unary::Sqrt, squares))?,
        combiner => bail!("its combiner, number {combiner}, is not supported"),
    };
    let counts = total(g.full(DType::I32, &g.shape(weights), 1)?, g)?;
    let (is_empty, quotients) = (g.equal(counts, 0)?, g.divide(sums, divisor)?);
    g.select(is_empty, 0, quotients)
}
