//! Conversions between real numbers and their quantised codes.

use precast_graph::{Builder, Combine, Map, Value, ensure};
use precast_tensor::{DType, Size};

use super::casts::saturating_cast;
use super::{MICROSOFT, Operator, many, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 10, dequantize_linear).exact(),
    one("DequantizeLinear", 1, dequantize_linear).exact().domain(MICROSOFT),
    many("DynamicQuantizeLinear", 11, dynamic_quantize_linear),
    one("QuantizeLinear", 10, quantize_linear).exact(),
    one("QuantizeLinear", 1, quantize_linear).exact().domain(MICROSOFT),
];

/// What codes stand for: `(code - zero) * scale`. Both parts broadcast against the codes.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub scale: Value,
    pub zero: Option<Value>,
}

/// A parameter of one element as a scalar, and any other as `place` lays it out.
pub(super) fn placed(
    g: &mut Builder,
    parameter: Value,
    place: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    if g.ty(parameter).elements().is(1) { g.reshape(parameter, &[]) } else { place(g, parameter) }
}

impl Grid {
    /// A scale, and the zero point that is the next input, each [`placed`].
    pub fn read(
        node: &Node,
        g: &mut Builder,
        scale: usize,
        place: impl Fn(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Self> {
        let zero = node.optional(scale + 1).map(|zero| placed(g, zero, &place)).transpose()?;
        Ok(Self { scale: placed(g, node.input(scale)?, &place)?, zero })
    }

    /// As [`read`](Self::read), for a grid that a whole tensor shares.
    pub fn uniform(node: &Node, g: &mut Builder, scale: usize) -> Result<Self> {
        Self::read(node, g, scale, |g, parameter| g.reshape(parameter, &[]))
    }

    fn operands(self, g: &mut Builder, dtype: DType) -> Result<(Value, Value)> {
        let zero = self.zero.map_or_else(|| g.scalar(dtype, 0), Ok)?;
        ensure!(g.dtype(zero) == dtype, "the zero point is {}, and the codes are {dtype}", g.dtype(zero));
        Ok((g.cast(self.scale, DType::F32)?, zero))
    }

    /// The nearest integer codes, of the zero point's type or else of `dtype`.
    pub fn quantise(self, g: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
        let dtype = self.zero.map_or(dtype, |zero| g.dtype(zero));
        let (x, (scale, zero)) = (g.cast(x, DType::F32)?, self.operands(g, dtype)?);
        g.map(Map::Quantise, &[x, scale, zero], dtype)
    }

    /// The `f32` values of integer or float codes.
    pub fn dequantise(self, g: &mut Builder, codes: Value) -> Result<Value> {
        let (scale, zero) = self.operands(g, g.dtype(codes))?;
        if g.dtype(codes).is_integer() {
            return g.map(Map::Dequantise, &[codes, scale, zero], DType::F32);
        }
        let (codes, zero) = (g.cast(codes, DType::F32)?, g.cast(zero, DType::F32)?);
        let steps = g.minus(codes, zero)?;
        g.times(steps, scale)
    }
}

/// A parameter for each block along an axis of `shape`, as one for each element.
pub(super) fn per_block(
    g: &mut Builder,
    parameter: Value,
    shape: &[Size],
    axis: usize,
    block: usize,
) -> Result<Value> {
    let mut blocks = shape.to_vec();
    blocks[axis] = shape[axis].ceil_div(block);
    let message = "a scale or zero point has a size of {left} where the blocks need {right}";
    let parameter = g.respell(parameter, &blocks, message)?;
    let repeated = g.repeat_each(parameter, axis, block)?;
    g.stride_axis(repeated, axis, 0, 1, &shape[axis])
}

/// The grid of a node's first input: for all of it, for each index of an axis, or for each block.
fn stated_grid(node: &Node, g: &mut Builder) -> Result<Grid> {
    let shape = g.shape(node.input(0)?);
    Grid::read(node, g, 1, |g, parameter| {
        let axis = if shape.len() == 1 { 0 } else { node.axis(1, shape.len())? };
        if node.int("block_size", 0)? != 0 {
            return per_block(g, parameter, &shape, axis, node.required("block_size", Node::count)?);
        }
        let message = "there are {left} scales or zero points for an axis of size {right}";
        let parameter = g.respell(parameter, &shape[axis..=axis], message)?;
        g.along(parameter, axis, shape.len())
    })
}

fn dequantize_linear(node: &Node, g: &mut Builder) -> Result<Value> {
    let grid = stated_grid(node, g)?;
    let y = grid.dequantise(g, node.input(0)?)?;
    g.cast(y, node.dtype("output_dtype")?.unwrap_or(g.dtype(grid.scale)))
}

fn quantize_linear(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, grid) = (node.input(0)?, stated_grid(node, g)?);
    let stated = node.dtype("output_dtype")?.or(grid.zero.map(|zero| g.dtype(zero)));
    let dtype = stated.unwrap_or(DType::U8);
    grid.operands(g, dtype)?;
    let precision = match (node.dtype("precision")?, g.dtype(grid.scale)) {
        (Some(precision), _) | (None, precision @ (DType::F16 | DType::BF16)) => precision,
        _ => DType::F32,
    };
    if precision == DType::F32 && dtype.is_integer() {
        return grid.quantise(g, x, dtype);
    }
    let rounded = |g: &mut Builder, value| {
        let narrow = g.cast(value, precision)?;
        g.cast(narrow, precision.arithmetic())
    };
    let (x, scale) = (rounded(g, x)?, rounded(g, grid.scale)?);
    let steps = g.divide(x, scale)?;
    let mut steps = rounded(g, steps)?;
    if dtype.is_integer() {
        return Grid { scale: g.scalar(DType::F32, 1)?, ..grid }.quantise(g, steps, dtype);
    }
    // The zero point of an 8-bit float is 0 by definition, and adding it would lose the sign of -0.
    if let Some(zero) = grid.zero.filter(|_| dtype.bits() < 8) {
        let zero = g.cast(zero, g.dtype(steps))?;
        steps = g.plus(steps, zero)?;
    }
    if node.flag("saturate", true)? { saturating_cast(g, steps, dtype) } else { g.cast(steps, dtype) }
}

/// The `u8` codes of `x` on the grid that spans it and 0, and that grid.
pub(super) fn quantise_dynamically(g: &mut Builder, x: Value) -> Result<(Value, Grid)> {
    let axes: Vec<_> = (0..g.rank(x)).collect();
    let (least, greatest) = (g.reduce(Combine::Min, x, &axes)?, g.reduce(Combine::Max, x, &axes)?);
    let (least, greatest) = (g.min(least, 0)?, g.max(greatest, 0)?);
    let (range, is_empty) = (g.minus(greatest, least)?, g.equal(greatest, least)?);
    let step = g.divide(range, 255)?;
    let (scale, depth) = (g.select(is_empty, 1, step)?, g.minus(0, least)?);
    let zero = Grid { scale, zero: None }.quantise(g, depth, DType::U8)?;
    let grid = Grid { scale: g.reshape(scale, &[])?, zero: Some(g.reshape(zero, &[])?) };
    Ok((grid.quantise(g, x, DType::U8)?, grid))
}

fn dynamic_quantize_linear(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (codes, grid) = quantise_dynamically(g, node.input(0)?)?;
    Ok([codes, grid.scale].into_iter().chain(grid.zero).collect())
}
