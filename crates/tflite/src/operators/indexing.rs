//! Operators that pick elements by position, or that make positions.

use precast_graph::{Builder, Coordinate, MAX_RANK, Value, bail, ensure, to_f64};
use precast_tensor::DType;

use super::Rule;
use crate::Result;
use crate::node::{Node, axis, sizes};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("DYNAMIC_UPDATE_SLICE", Rule::One(dynamic_update_slice)),
    ("EMBEDDING_LOOKUP", Rule::One(embedding_lookup)),
    ("GATHER", Rule::One(gather)),
    ("GATHER_ND", Rule::One(gather_nd)),
    ("ONE_HOT", Rule::One(one_hot)),
    ("RANGE", Rule::One(range)),
    ("REVERSE_V2", Rule::One(reverse)),
    ("SLICE", Rule::One(slice)),
    ("STRIDED_SLICE", Rule::One(strided_slice)),
    ("TOPK_V2", Rule::Many(top_k)),
];

fn embedding_lookup(node: &Node, g: &mut Builder) -> Result<Value> {
    let table = if node.output.dtype()?.is_float() { node.input(1)?.real(g)? } else { node.value(1)? };
    let indices = g.natural_indices(node.value(0)?)?;
    g.take(table, 0, indices)
}

fn gather(node: &Node, g: &mut Builder) -> Result<Value> {
    let (data, indices) = (node.input(0)?, node.input(1)?);
    let (axis, shared) = (node.axis_option(0, data.rank())?, node.options.number(1, 0i32)?);
    let shared = if shared < 0 { shared + indices.rank() as i32 } else { shared } as usize;
    let natural = g.natural_indices(indices.value)?;
    if shared == 0 {
        return g.take(data.value, axis, natural);
    }
    ensure!(shared <= axis.min(indices.rank()), "its number of batch axes is out of range");
    let (outer, inner) = indices.shape.split_at(shared);
    let shape = [&data.shape[..axis], inner, &data.shape[axis + 1..]].concat();
    let spread = [outer, &vec![1; axis - shared], inner, &vec![1; data.rank() - axis - 1]].concat();
    let (mut at, indices) = (g.indexed_along(data.value, axis), g.reshape(natural, &sizes(&spread))?);
    for (n, coordinate) in at.iter_mut().enumerate().skip(axis + 1) {
        *coordinate = Coordinate::Axis(n + inner.len() - 1);
    }
    g.gather(data.value, &at, &[indices], &sizes(&shape))
}

fn gather_nd(node: &Node, g: &mut Builder) -> Result<Value> {
    let (data, indices) = (node.input(0)?, node.input(1)?);
    let Some((&count, outer)) = indices.shape.split_last().filter(|(count, _)| **count <= data.rank()) else {
        bail!("its indices do not suit its data");
    };
    let inner = &data.shape[count..];
    let spread = sizes(&[outer, &vec![1; inner.len()]].concat());
    let indices = g.natural_indices(indices.value)?;
    let column = |n: usize| g.slice_axis(indices, outer.len(), n, 1).and_then(|x| g.reshape(x, &spread));
    let columns = (0..count).map(column).collect::<Result<Vec<_>>>()?;
    let kept = (0..inner.len()).map(|n| Coordinate::Axis(outer.len() + n));
    let at: Vec<_> = (0..count).map(Coordinate::Operand).chain(kept).collect();
    g.gather(data.value, &at, &columns, &sizes(&[outer, inner].concat()))
}

/// For each axis, the last position at which a block of shape `counts` can start inside `shape`.
fn last_starts(counts: &[usize], shape: &[usize], g: &mut Builder) -> Result<Value> {
    ensure!(counts.len() == shape.len(), "it has {} sizes for {} axes", counts.len(), shape.len());
    let last = |(&count, &size): (&usize, &usize)| {
        ensure!(count <= size, "{count} elements are needed along an axis that has {size}");
        Ok(size - count)
    };
    let lasts = counts.iter().zip(shape).map(last).collect::<Result<Vec<_>>>()?;
    Ok(g.vector(&sizes(&lasts)))
}

/// The positions along an axis of `count` elements, from that axis's element of `starts` on.
fn run_from(starts: Value, axis: usize, count: usize, g: &mut Builder) -> Result<Value> {
    let (start, offsets) = (g.slice_axis(starts, 0, axis, 1)?, g.iota(count)?);
    g.plus(offsets, start)
}

/// An input that has a start for each axis, as `i64`.
fn starts(node: &Node, position: usize, g: &mut Builder) -> Result<Value> {
    let starts = g.reshape(node.value(position)?, &[node.input(0)?.rank().into()])?;
    g.cast(starts, DType::I64)
}

/// By its definition, the update is moved to lie inside the data.
fn dynamic_update_slice(node: &Node, g: &mut Builder) -> Result<Value> {
    let (data, update, starts) = (node.input(0)?, node.input(1)?, starts(node, 2, g)?);
    let (rank, lasts) = (data.rank(), last_starts(&update.shape, &data.shape, g)?);
    let starts = g.clamp(starts, 0, lasts)?;
    let positions = |axis: usize| {
        let run = run_from(starts, axis, update.shape[axis], g)?;
        g.along(run, axis, rank)
    };
    let positions = (0..rank).map(positions).collect::<Result<Vec<_>>>()?;
    g.scatter(
        data.value,
        update.value,
        &(0..rank).map(Coordinate::Operand).collect::<Vec<_>>(),
        &positions,
        None,
    )
}

fn one_hot(node: &Node, g: &mut Builder) -> Result<Value> {
    let (indices, classes) = (node.input(0)?, g.iota(node.count(1, g)?)?);
    let (rank, classes) = (indices.rank() + 1, g.cast(classes, indices.dtype)?);
    let axis = node.axis_option(0, rank)?;
    let (indices, classes) = (g.unsqueeze(indices.value, axis)?, g.along(classes, axis, rank)?);
    let is_hot = g.equal(indices, classes)?;
    g.select(is_hot, node.value(2)?, node.value(3)?)
}

fn range(node: &Node, g: &mut Builder) -> Result<Value> {
    let bound = |position| -> Result<f64> {
        let [only] = to_f64(&g.fixed(node.input(position)?.plain()?, "its range")?)[..] else {
            bail!("its input {position} must be one number")
        };
        Ok(only)
    };
    let (start, limit, step, dtype) = (bound(0)?, bound(1)?, bound(2)?, node.input(0)?.dtype);
    let steps = (limit - start) / step;
    ensure!((0.0..i32::MAX.into()).contains(&steps), "steps of {step} do not lead from {start} to {limit}");
    // Floats are divided in their own precision, in which 0.3 is three times 0.1.
    let count = if dtype == DType::F32 { ((limit - start) as f32 / step as f32).into() } else { steps };
    let numbers = g.iota(count.ceil() as i64)?;
    let numbers = g.cast(numbers, dtype)?;
    g.mul_add(numbers, node.value(2)?, node.value(0)?)
}

fn top_k(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (input, count) = (node.input(0)?, node.count(1, g)?);
    let (last, best) = (axis(-1, input.rank())?, g.sort_first(input.value, true, count)?);
    Ok(vec![g.take_along(input.value, last, best)?, g.cast(best, DType::I32)?])
}

fn reverse(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    node.integers(1, g)?
        .into_iter()
        .try_fold(input.value, |x, given| g.reverse(x, axis(given, input.rank())?))
}

fn slice(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, starts, counts) = (node.input(0)?, starts(node, 1, g)?, node.sizes_or_rest(2, g)?);
    ensure!(counts.len() == input.rank(), "it has {} sizes for {} axes", counts.len(), input.rank());
    let mut x = input.value;
    if g.known(starts).is_none() && counts.iter().all(|&count| count >= 0) {
        // A loop's counter may say where the slice starts.
        let counts = node.counts(2, g)?;
        let lasts = last_starts(&counts, &input.shape, g)?;
        let starts = g.guard_range(starts, 0, lasts, "it does not lie inside its input")?;
        for (axis, count) in counts.into_iter().enumerate() {
            let positions = run_from(starts, axis, count, g)?;
            x = g.take(x, axis, positions)?;
        }
        return Ok(x);
    }
    let starts = node.counts(1, g)?;
    for (axis, (start, count)) in starts.into_iter().zip(counts).enumerate() {
        x = g.slice_axis(
            x,
            axis,
            start,
            usize::try_from(count).unwrap_or(input.shape[axis].saturating_sub(start)),
        )?;
    }
    Ok(x)
}

fn strided_slice(node: &Node, g: &mut Builder) -> Result<Value> {
    let (begins, ends, steps) = (node.integers(1, g)?, node.integers(2, g)?, node.integers(3, g)?);
    let count = begins.len();
    ensure!(count <= MAX_RANK && (ends.len(), steps.len()) == (count, count), "its bounds differ in length");
    let masks = [0, 1, 2, 3, 4].into_iter().map(|field| node.options.number(field, 0u32));
    let masks = masks.collect::<Result<Vec<_>>>()?;
    let (mut x, mut axis) = (node.value(0)?, 0);
    for n in 0..count {
        let [from_edge, to_edge, is_ellipsis, is_new, is_dropped] =
            [0, 1, 2, 3, 4].map(|mask| masks[mask] >> n & 1 == 1);
        if is_ellipsis {
            let later = (n + 1..count).filter(|later| masks[3] >> later & 1 == 0).count();
            axis = g.rank(x).saturating_sub(later).max(axis);
            continue;
        }
        if is_new {
            (x, axis) = (g.unsqueeze(x, axis)?, axis + 1);
            continue;
        }
        let (size, step) = (g.fixed_size(&g.axis_size(x, axis)?, "a size")?, steps[n]);
        ensure!(step != 0, "a stride is 0");
        let (first, last) = if step > 0 { (0, size) } else { (size - 1, -1) };
        let place =
            |index: i64| if index < 0 { index + size } else { index }.clamp(first.min(last), first.max(last));
        let begin = if from_edge { first } else { place(begins[n]) };
        if is_dropped {
            x = g.at(x, axis, begin)?;
            continue;
        }
        let end = if to_edge { last } else { place(ends[n] + if node.options.flag(5)? { begin } else { 0 }) };
        let length = ((end - begin) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
        (x, axis) = (g.stride_axis(x, axis, begin, step, length as usize)?, axis + 1);
    }
    Ok(x)
}
