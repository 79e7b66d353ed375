//! Operators that make a tensor from attributes, sizes and positions.

use precast_graph::{Builder, Unary, Value, bail};
use precast_tensor::{DType, Range, Size, Tensor};

use super::{MICROSOFT, Operator, items, one};
use crate::error::Result;
use crate::node::{Item, Kind, Node};

pub(super) const OPERATORS: &[Operator] = &[
    items("Constant", 1, constant),
    one("ConstantOfShape", 9, constant_of_shape),
    one("EyeLike", 9, eye_like).exact(),
    one("OneHot", 9, one_hot).exact(),
    one("Range", 11, range).stepwise(),
    one("Range", 1, range).domain(MICROSOFT),
    one("Trilu", 14, trilu).exact(),
    one("Trilu", 1, trilu).exact().domain(MICROSOFT),
];

/// The index along one axis of `x`, ready to broadcast against it.
pub(super) fn positions(g: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    g.iota_along(g.axis_size(x, axis)?, axis, g.rank(x))
}

/// The elements of a value as the sizes of axes.
pub(super) fn extents(g: &mut Builder, value: Value) -> Result<Vec<Size>> {
    g.sizes(value)?.into_iter().map(|size| g.extent(size)).collect()
}

fn constant(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    let sparse = node.attribute("sparse_value", Kind::SparseTensor)?;
    if let Some(sparse) = sparse.and_then(|attribute| attribute.sparse_tensor.as_ref()) {
        return Ok(vec![Item::Tensor(node.scope.context.tensors.sparse(sparse, g)?)]);
    }
    let forms = [
        node.any_tensor("value")?,
        node.string_scalar("value_string")?,
        node.string_vector("value_strings")?,
        node.optional_int("value_int")?.map(Tensor::scalar),
        node.ints("value_ints")?.map(Tensor::vector),
        node.optional_float("value_float")?.map(Tensor::scalar),
        node.floats("value_floats")?.map(Tensor::vector),
    ];
    match forms.into_iter().flatten().next() {
        Some(tensor) => Ok(vec![node.scope.context.strings.constant(&tensor, g)]),
        None => bail!("it holds no value"),
    }
}

fn constant_of_shape(node: &Node, g: &mut Builder) -> Result<Value> {
    let element = g.constant(node.tensor("value")?.unwrap_or(Tensor::scalar(0f32)));
    let (element, shape) = (g.reshape(element, &[])?, extents(g, node.input(0)?)?);
    g.broadcast(element, &shape)
}

/// For the last two axes of `x`, how far each element lies above the main diagonal.
fn diagonals(g: &mut Builder, x: Value) -> Result<Value> {
    let Some(axis) = g.rank(x).checked_sub(2) else { bail!("{} is not a matrix", g.ty(x)) };
    let (rows, columns) = (positions(g, x, axis)?, positions(g, x, axis + 1)?);
    g.minus(columns, rows)
}

fn eye_like(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let diagonals = diagonals(g, x)?;
    let eye = g.equal(diagonals, node.int("k", 0)?)?;
    g.cast(eye, node.dtype("dtype")?.unwrap_or(g.dtype(x)))
}

fn trilu(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, k) = (node.input(0)?, node.optional(1).unwrap_or_else(|| g.size_value(0)));
    let (diagonals, k) = (diagonals(g, x)?, g.reshape(k, &[])?);
    let kept = if node.flag("upper", true)? { g.at_most(k, diagonals)? } else { g.at_most(diagonals, k)? };
    g.select(kept, x, 0)
}

fn one_hot(node: &Node, g: &mut Builder) -> Result<Value> {
    let (indices, depth) = (g.cast(node.input(0)?, DType::I64)?, g.cast(node.input(1)?, DType::I64)?);
    let (depth, rank) = (g.size(depth)?, g.rank(indices) + 1);
    let (depth, axis) = (g.extent(depth)?, node.axis(-1, rank)?);
    let mut indices = g.unsqueeze(indices, axis)?;
    if node.version >= 11 {
        let (negative, wrapped) = (g.less(indices, 0)?, g.plus(indices, &depth)?);
        indices = g.select(negative, wrapped, indices)?;
    }
    let (classes, values) = (g.iota(depth)?, g.reshape(node.input(2)?, &[2.into()])?);
    let classes = g.along(classes, axis, rank)?;
    let (hot, off, on) =
        (g.equal(indices, classes)?, g.slice_axis(values, 0, 0, 1)?, g.slice_axis(values, 0, 1, 1)?);
    g.select(hot, on, off)
}

/// How many steps from 0 stay short of `distance`.
pub(super) fn steps_within(g: &mut Builder, distance: Size, step: &Size) -> Result<Size> {
    g.require_equal(step.equal_to(0), 0, "a step must not be 0")?;
    let direction = Size::from(1) - step.less_than(0) * 2;
    g.extent((distance * direction).greater(0).ceil_div(step.greater(-step)))
}

fn range(node: &Node, g: &mut Builder) -> Result<Value> {
    let (start, limit) = (g.reshape(node.input(0)?, &[])?, g.reshape(node.input(1)?, &[])?);
    let dtype = g.dtype(start);
    let step = match node.optional(2) {
        Some(step) => g.reshape(step, &[])?,
        None => g.scalar(dtype, 1)?,
    };
    let count = if dtype.is_float() {
        let distance = g.minus(limit, start)?;
        let steps = g.divide(distance, step)?;
        let magnitude = g.unary(Unary::Abs, steps)?;
        let (is_finite, steps) = (g.less(magnitude, f64::INFINITY)?, g.unary(Unary::Ceil, steps)?);
        let steps = g.cast(steps, DType::I64)?;
        let steps = g.max(steps, 0)?;
        match g.size_without_kernel(steps)?.filter(|_| g.known(is_finite).is_none()) {
            Some(count) => count,
            None => {
                let steps = g.guard(steps, is_finite, "its step is 0, or a bound is not finite")?;
                g.bind(steps, Range::Extent)?
            }
        }
    } else {
        let (distance, step) = (g.size(limit)? - g.size(start)?, g.size(step)?);
        steps_within(g, distance, &step)?
    };
    let steps = g.iota(count)?;
    let steps = g.cast(steps, dtype)?;
    let is =
        |g: &Builder, value, number| g.splat(value).is_some_and(|x| precast_graph::to_f64(&x) == [number]);
    let offsets = if is(g, step, 1.0) { steps } else { g.times(steps, step)? };
    // Adding 0 makes a negative zero positive.
    let is_idle = is(g, start, 0.0) && (offsets == steps || !dtype.is_float());
    if is_idle { Ok(offsets) } else { g.plus(offsets, start) }
}
