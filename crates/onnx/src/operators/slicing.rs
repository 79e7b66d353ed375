//! Operators that cut a tensor along its axes.

use precast_graph::{Binary, Builder, Map, Op, Value, bail, ensure, integers};
use precast_tensor::{MAX_EXTENT, Size};

use super::constants::steps_within;
use super::{Operator, many, one};
use crate::error::Result;
use crate::node::{Node, axes};

pub(super) const OPERATORS: &[Operator] =
    &[one("Slice", 1, slice).exact().note("`axes` must be known."), many("Split", 2, split).exact()];

/// A position that may count from the end of an axis, held between `low` and `high`.
fn position(given: &Size, size: &Size, low: i64, high: &Size) -> Size {
    let reach = size.fixed().map_or(MAX_EXTENT, |size| size + 1);
    match given.fixed() {
        // Exporters write "to the end" as some huge number.
        Some(given) if given >= reach => high.clone(),
        Some(given) if given <= -reach => high.lesser(low),
        _ => (given + given.less_than(0) * size).greater(low).lesser(high),
    }
}

/// Whether the node is `x[i:i + 1]`. Where a kernel computes both ends, their sizes do not show that.
fn ends_just_after_start(node: &Node, g: &Builder) -> bool {
    let constant = |value| {
        g.splat(value).filter(|scalar| scalar.dtype().is_integer()).map(|scalar| integers(&scalar)[0])
    };
    let base_and_offset = |mut value: Value| {
        let mut offset = 0;
        while let (Op::Map(Map::Binary(Binary::Add)), &[a, b]) =
            (&g.node(value).op, &g.node(value).inputs[..])
            && let Some((base, addend)) =
                constant(b).map(|addend| (a, addend)).or(constant(a).map(|addend| (b, addend)))
        {
            (value, offset) = (base, offset + addend);
        }
        (value, offset)
    };
    let [start, end] = [1, 2].map(|input| node.optional(input).map(base_and_offset));
    start.zip(end).is_some_and(|((base, offset), end)| (base, offset + 1) == end)
}

fn slice(node: &Node, g: &mut Builder) -> Result<Value> {
    let mut x = node.input(0)?;
    let (Some(starts), Some(ends)) = (node.sizes("starts", 1, g)?, node.sizes("ends", 2, g)?) else {
        bail!("it has no starts or no ends");
    };
    let sliced =
        axes(&node.fixed_ints("axes", 3, g)?.unwrap_or((0..starts.len() as i64).collect()), g.rank(x))?;
    let steps = node.sizes("steps", 4, g)?.unwrap_or(vec![1.into(); starts.len()]);
    let lengths = [ends.len(), sliced.len(), steps.len()];
    ensure!(lengths == [starts.len(); 3], "its starts, ends, axes and steps differ in length");
    for (n, axis) in sliced.into_iter().enumerate() {
        let (size, step) = (g.axis_size(x, axis)?, steps[n].greater(-MAX_EXTENT).lesser(MAX_EXTENT));
        let (backwards, last) = (steps[n].less_than(0), &size - 1);
        let start =
            backwards.choose(position(&starts[n], &size, 0, &last), position(&starts[n], &size, 0, &size));
        let end = backwards.choose(position(&ends[n], &size, -1, &last), position(&ends[n], &size, 0, &size));
        let (start, end) = (g.shorten(start)?, g.shorten(end)?);
        let mut count = steps_within(g, end - &start, &step)?;
        if step.is(1) && ((&ends[n] - &starts[n]).is(1) || ends_just_after_start(node, g)) {
            // This changes no value, but shows that the result can broadcast.
            count = count.lesser(1);
        }
        x = g.stride_axis(x, axis, start, step, count)?;
    }
    Ok(x)
}

/// `x` cut along an axis into parts of these sizes.
pub(super) fn split_into(g: &mut Builder, x: Value, axis: usize, sizes: Vec<Size>) -> Result<Vec<Value>> {
    let sizes = sizes.into_iter().map(|size| g.extent(size)).collect::<Result<Vec<_>>>()?;
    let message = "parts that add up to {left} cannot be cut from an axis of size {right}";
    g.require_equal(sizes.iter().sum::<Size>(), g.axis_size(x, axis)?, message)?;
    let mut start = Size::from(0);
    let cut = |size: Size| {
        let next = &start + &size;
        g.stride_axis(x, axis, std::mem::replace(&mut start, next), 1, size)
    };
    sizes.into_iter().map(cut).collect()
}

fn split(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (x, count) = (node.input(0)?, node.output_count().max(1));
    let axis = node.axis(0, g.rank(x))?;
    let total = g.axis_size(x, axis)?;
    let sizes = match node.sizes("split", 1, g)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => sizes,
        None if node.version < 18 => vec![total.floor_div(count); count],
        None => {
            let mut sizes = vec![total.ceil_div(count); count];
            sizes[count - 1] = total - &sizes[0] * (count - 1);
            sizes
        }
    };
    split_into(g, x, axis, sizes)
}
