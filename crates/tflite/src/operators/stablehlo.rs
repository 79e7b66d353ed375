//! The operators of StableHLO that LiteRT runs, and two older ones of their kind.

use precast_graph::{Binary, Builder, Combine, Coordinate, MAX_RANK, Value, Window, bail, ensure};
use precast_tensor::{DType, Size};

use super::Rule;
use super::windows::interleave;
use crate::Result;
use crate::flatbuffer::Table;
use crate::flow::arguments;
use crate::node::{Node, axis, positive};
use crate::schema::Operator;
use crate::scope::Scope;
use crate::state::States;

pub const OPERATORS: &[(&str, Rule)] = &[
    ("DILATE", Rule::One(|node, g| dilate(node.value(0)?, &node.integers(1, g)?, node.value(2)?, g))),
    ("REDUCE_WINDOW", Rule::One(plain_reduce_window)),
    ("STABLEHLO_ADD", Rule::One(|node, g| elementwise(node, Binary::Add, g))),
    ("STABLEHLO_AND", Rule::One(|node, g| elementwise(node, Binary::And, g))),
    ("STABLEHLO_GATHER", Rule::One(gather)),
    ("STABLEHLO_MAXIMUM", Rule::One(|node, g| elementwise(node, Binary::Max, g))),
    ("STABLEHLO_MINIMUM", Rule::One(|node, g| elementwise(node, Binary::Min, g))),
    ("STABLEHLO_MULTIPLY", Rule::One(|node, g| elementwise(node, Binary::Mul, g))),
    ("STABLEHLO_PAD", Rule::One(pad)),
    ("STABLEHLO_REDUCE_WINDOW", Rule::Flow(reduce_window)),
    ("STABLEHLO_SCATTER", Rule::Flow(scatter)),
    ("STABLEHLO_SHIFT_LEFT", Rule::One(|node, g| elementwise(node, Binary::Shl, g))),
];

fn elementwise(node: &Node, function: Binary, g: &mut Builder) -> Result<Value> {
    let function = match (node.input(0)?.dtype, function) {
        (DType::Bool, Binary::Add | Binary::Max) => Binary::Or,
        (DType::Bool, Binary::Mul | Binary::Min) => Binary::And,
        _ => function,
    };
    g.binary(function, node.input(0)?.plain()?, node.value(1)?)
}

/// An option that has `count` numbers, or is left out where all are `default`.
fn numbers(options: Table, field: usize, count: usize, default: i64) -> Result<Vec<i64>> {
    let numbers = options.list::<i64>(field)?;
    ensure!(
        numbers.is_empty() || numbers.len() == count,
        "an option has {} numbers, and needs {count}",
        numbers.len()
    );
    ensure!(numbers.iter().all(|&number| i32::try_from(number).is_ok()), "an option is out of range");
    Ok(if numbers.is_empty() { vec![default; count] } else { numbers })
}

/// An option that names some of so many axes.
fn axes(options: Table, field: usize, rank: usize) -> Result<Vec<usize>> {
    ensure!(options.vector(field, 8)?.1.len() <= 8 * MAX_RANK, "an option names too many axes");
    options.list::<i64>(field)?.into_iter().map(|given| axis(given, rank)).collect()
}

/// `x` with its elements so far apart along each axis, and `fill` between them.
fn dilate(mut x: Value, steps: &[i64], fill: Value, g: &mut Builder) -> Result<Value> {
    ensure!(steps.len() == g.rank(x), "it has {} dilations for {} axes", steps.len(), g.rank(x));
    for (axis, &step) in steps.iter().enumerate() {
        let gap = positive(step, "dilation")? - 1;
        if gap > 0 {
            x = interleave(x, axis, gap, fill, g)?;
            x = g.slice_axis(x, axis, 0, (g.axis_size(x, axis)? - gap).greater(0))?;
        }
    }
    Ok(x)
}

/// `x` with so many elements of `fill` before and after each axis. A negative amount takes elements away.
fn pad_or_crop(x: Value, amounts: &[(i64, i64)], fill: Value, g: &mut Builder) -> Result<Value> {
    let added: Vec<_> =
        amounts.iter().map(|&(before, after)| (before.max(0).into(), after.max(0).into())).collect();
    let mut x = g.pad(x, &added, fill)?;
    for (axis, &(before, after)) in amounts.iter().enumerate() {
        let count = g.extent(g.axis_size(x, axis)? + before.min(0) + after.min(0))?;
        x = g.slice_axis(x, axis, -before.min(0), count)?;
    }
    Ok(x)
}

fn pad(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, fill) = (node.input(0)?, node.value(1)?);
    let [before, after, between] = [0, 1, 2].map(|field| numbers(node.options, field, input.rank(), 0));
    let x = dilate(input.value, &between?.iter().map(|gap| gap + 1).collect::<Vec<_>>(), fill, g)?;
    pad_or_crop(x, &before?.into_iter().zip(after?).collect::<Vec<_>>(), fill, g)
}

/// `first` combined with each window of `x`. Those have a size, a stride and a dilation for each axis.
fn combine_windows(
    combine: Combine,
    x: Value,
    first: Value,
    [taps, strides, dilations]: [Vec<i64>; 3],
    g: &mut Builder,
) -> Result<Value> {
    let (rank, stored) = (g.rank(x), g.dtype(x));
    ensure!([taps.len(), strides.len(), dilations.len()] == [rank; 3], "its windows do not have {rank} axes");
    let (mut x, first) = (g.cast(x, stored.arithmetic())?, g.cast(first, stored.arithmetic())?);
    for axis in 0..rank {
        let window = Window {
            stride: positive(strides[axis], "stride")?,
            dilation: positive(dilations[axis], "dilation")?,
        };
        x = g.windows(x, axis, positive(taps[axis], "window")?, window)?;
    }
    let tap_axes: Vec<_> = (rank..2 * rank).collect();
    let combined = g.reduce(combine, x, &tap_axes)?;
    let (combined, first) = (g.remove_axes(combined, &tap_axes)?, g.reshape(first, &[])?);
    let is_logic = stored == DType::Bool;
    match combine {
        Combine::Min if is_logic => g.and(combined, first),
        Combine::Max if is_logic => g.or(combined, first),
        _ => g.binary(combine.binary(), combined, first),
    }
}

fn plain_reduce_window(node: &Node, g: &mut Builder) -> Result<Value> {
    let combine = match node.options.number(0, 0i32)? {
        1 => Combine::Sum,
        2 => Combine::Product,
        3 | 5 => Combine::Min,
        4 | 6 => Combine::Max,
        function => bail!("its function, number {function}, is not supported"),
    };
    let windows = [node.integers(2, g)?, node.integers(3, g)?, node.integers(4, g)?];
    combine_windows(combine, node.value(0)?, node.value(1)?, windows, g)
}

/// The function that an operator's body is. With none, the body gives its second input.
fn body_function(scope: &Scope, operator: &Operator) -> Result<Option<Combine>> {
    let body = scope.inner(operator, 0)?.subgraph;
    let kind = match &body.operators[..] {
        [] if body.inputs.get(1..) == Some(&body.outputs) => return Ok(None),
        [only] if only.inputs.iter().flatten().all(|input| body.inputs.contains(input)) => {
            scope.context.file.kind(only)
        }
        _ => "",
    };
    Ok(Some(match kind {
        "ADD" | "STABLEHLO_ADD" => Combine::Sum,
        "MUL" | "STABLEHLO_MULTIPLY" => Combine::Product,
        "MINIMUM" | "STABLEHLO_MINIMUM" | "LOGICAL_AND" | "STABLEHLO_AND" => Combine::Min,
        "MAXIMUM" | "STABLEHLO_MAXIMUM" | "LOGICAL_OR" => Combine::Max,
        _ => bail!("its body must be one sum, product, minimum or maximum"),
    }))
}

fn reduce_window(
    scope: &mut Scope,
    operator: &Operator,
    states: &mut States,
    g: &mut Builder,
) -> Result<Vec<Value>> {
    let (&[x, first], Some(combine)) =
        (&arguments(scope, operator, states, g)?[..], body_function(scope, operator)?)
    else {
        bail!("it must combine one tensor and one scalar")
    };
    let [taps, strides, spacing, dilations] =
        [0, 1, 2, 3].map(|field| numbers(operator.options, field, g.rank(x), 1));
    let amounts: Vec<_> =
        numbers(operator.options, 4, 2 * g.rank(x), 0)?.chunks(2).map(|pair| (pair[0], pair[1])).collect();
    let x = pad_or_crop(dilate(x, &spacing?, first, g)?, &amounts, first, g)?;
    Ok(vec![combine_windows(combine, x, first, [taps?, strides?, dilations?], g)?])
}

/// How a gather's result, or a scatter's updates, lie in the data: as blocks that start at given indices.
struct Blocks {
    /// The axes along which a block lies, among which are others that count the blocks.
    block_axes: Vec<usize>,
    /// The axes of the data that a block keeps. Along the others it is one element long.
    kept: Vec<usize>,
    /// For each axis of the data that is indexed, every block's start, ready to broadcast.
    starts: Vec<(usize, Value)>,
    /// The shape of all the blocks, with 1 for a block's own sizes.
    counts: Vec<Size>,
}

impl Blocks {
    /// Reads the four options from `field` on.
    fn new(options: Table, field: usize, data: Value, indices: Value, g: &mut Builder) -> Result<Self> {
        let (dropped, indexed) =
            (axes(options, field + 1, g.rank(data))?, axes(options, field + 2, g.rank(data))?);
        let kept: Vec<_> = (0..g.rank(data)).filter(|axis| !dropped.contains(axis)).collect();
        let tuple_axis = axis(options.number(field + 3, 0)?, g.rank(indices) + 1)?;
        let indices = if tuple_axis == g.rank(indices) { g.unsqueeze(indices, tuple_axis)? } else { indices };
        let (indices, mut counts) = (g.cast(indices, DType::I64)?, g.shape(indices));
        counts.remove(tuple_axis);
        let block_axes = axes(options, field, counts.len() + kept.len())?;
        ensure!(
            block_axes.len() == kept.len() && block_axes.is_sorted_by(|a, b| a < b),
            "its axes do not suit its data"
        );
        block_axes.iter().for_each(|&axis| counts.insert(axis, 1.into()));
        let start = |(n, axis): (usize, usize)| {
            let column = g.slice_axis(indices, tuple_axis, n, 1)?;
            Ok((axis, g.reshape(column, &counts)?))
        };
        let starts = indexed.into_iter().enumerate().map(start).collect::<Result<_>>()?;
        Ok(Self { block_axes, kept, starts, counts })
    }

    /// Each element's position along an axis of the data, where the blocks have this shape and these starts.
    fn positions(&self, axis: usize, shape: &[Size], start: Option<Value>, g: &mut Builder) -> Result<Value> {
        let start = start.map_or_else(|| g.scalar(DType::I64, 0), Ok)?;
        let Some(n) = self.kept.iter().position(|&kept| kept == axis) else { return Ok(start) };
        let offsets = g.iota_along(&shape[self.block_axes[n]], self.block_axes[n], shape.len())?;
        g.plus(start, offsets)
    }

    fn start(&self, axis: usize) -> Option<Value> {
        self.starts.iter().find(|(own, _)| *own == axis).map(|&(_, start)| start)
    }
}

/// A block is moved to lie inside the data.
fn gather(node: &Node, g: &mut Builder) -> Result<Value> {
    let data = node.input(0)?;
    let (blocks, sizes) = (
        Blocks::new(node.options, 0, data.value, node.value(1)?, g)?,
        numbers(node.options, 4, data.rank(), 1)?,
    );
    let mut shape = blocks.counts.clone();
    blocks.block_axes.iter().zip(&blocks.kept).for_each(|(&axis, &own)| shape[axis] = sizes[own].into());
    let positions = |axis: usize| {
        g.require_at_most(
            sizes[axis],
            &data.shape[axis],
            "{left} elements are needed along an axis that has {right}",
        )?;
        let start = blocks.start(axis).map(|start| g.clamp(start, 0, &data.shape[axis] - sizes[axis]));
        blocks.positions(axis, &shape, start.transpose()?, g)
    };
    let positions = (0..data.rank()).map(positions).collect::<Result<Vec<_>>>()?;
    g.gather(data.value, &(0..data.rank()).map(Coordinate::Operand).collect::<Vec<_>>(), &positions, &shape)
}

/// An update outside the data is dropped: it goes to one more element, which is then cut off.
fn scatter(
    scope: &mut Scope,
    operator: &Operator,
    states: &mut States,
    g: &mut Builder,
) -> Result<Vec<Value>> {
    let [data, indices, updates] = arguments(scope, operator, states, g)?[..] else {
        bail!("it must have three inputs")
    };
    let (blocks, shape) = (Blocks::new(operator.options, 1, data, indices, g)?, g.shape(updates));
    ensure!(shape.len() == blocks.counts.len(), "its updates do not suit its indices");
    let (mut place, mut is_inside) = (g.scalar(DType::I64, 0)?, g.scalar(DType::Bool, 1)?);
    for (axis, size) in g.shape(data).into_iter().enumerate() {
        let positions = blocks.positions(axis, &shape, blocks.start(axis), g)?;
        let held = g.clamp(positions, 0, &size - 1)?;
        let is_kept = g.equal(held, positions)?;
        (place, is_inside) = (g.mul_add(place, size, held)?, g.and(is_inside, is_kept)?);
    }
    let (count, dtype) = (g.ty(data).elements(), g.dtype(data).arithmetic());
    let (place, flat) = (g.select(is_inside, place, &count)?, g.along(data, 0, 1)?);
    let (flat, updates) = (g.cast(flat, dtype)?, g.cast(updates, dtype)?);
    let flat = g.pad_axis(flat, 0, 0, 1, 0)?;
    let flat =
        g.scatter(flat, updates, &[Coordinate::Operand(0)], &[place], body_function(scope, operator)?)?;
    let flat = g.slice_axis(flat, 0, 0, count)?;
    Ok(vec![g.reshape(flat, &g.shape(data))?])
}
