//! Operators on quantised codes.
//!
//! Each is its float namesake between conversions, or an `i32` product of centred codes. The
//! compiler makes exact 8-bit products of both forms.

use precast_graph::{Builder, Unary, Value, ensure};
use precast_tensor::DType;

use super::activations::{leaky_relu, softmax};
use super::convolution::{convolve, finish};
use super::linear::{scaled, transposed_if};
use super::pooling::{average_pool, greatest_in_windows};
use super::quantisation::{Grid, placed, quantise_dynamically};
use super::{MICROSOFT, Operator, one};
use crate::error::Result;
use crate::node::{Node, axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("ConvInteger", 10, conv_integer),
    one("MatMulInteger", 10, |node, g| {
        integer_product(g, (node.input(0)?, node.optional(2)), (node.input(1)?, node.optional(3)))
    }),
    one("QLinearConv", 10, qlinear_conv),
    one("QLinearMatMul", 10, qlinear_matmul).exact(),
    one("DynamicQuantizeMatMul", 1, dynamic_quantize_matmul).domain(MICROSOFT),
    one("MatMulIntegerToFloat", 1, matmul_integer_to_float).exact().domain(MICROSOFT),
    one("QGemm", 1, qgemm).domain(MICROSOFT),
    one("NhwcMaxPool", 1, channels_last_max_pool).domain(MICROSOFT),
    one("QLinearAdd", 1, |node, g| binary(node, g, Builder::plus)).domain(MICROSOFT),
    one("QLinearAveragePool", 1, |node, g| pool(node, g, |g, x| average_pool(node, g, x))).domain(MICROSOFT),
    one("QLinearConcat", 1, qlinear_concat).domain(MICROSOFT),
    one("QLinearConv", 1, qlinear_conv).domain(MICROSOFT),
    one("QLinearGlobalAveragePool", 1, |node, g| {
        pool(node, g, |g, x| g.mean(x, &(2..g.rank(x)).collect::<Vec<_>>()))
    })
    .domain(MICROSOFT),
    one("QLinearLeakyRelu", 1, |node, g| unary(node, g, |g, x| leaky_relu(g, x, node.float("alpha", 0.01)?)))
        .domain(MICROSOFT),
    one("QLinearMul", 1, |node, g| binary(node, g, Builder::times)).domain(MICROSOFT),
    one("QLinearSigmoid", 1, |node, g| unary(node, g, |g, x| g.unary(Unary::Sigmoid, x))).domain(MICROSOFT),
    one("QLinearSoftmax", 1, qlinear_softmax).domain(MICROSOFT),
    one("QLinearWhere", 1, qlinear_where).domain(MICROSOFT),
];

/// Lays out a parameter of the left operand of a product, where a vector has one for each row.
fn per_row(g: &mut Builder, parameter: Value) -> Result<Value> {
    if g.rank(parameter) == 1 { g.unsqueeze(parameter, 1) } else { Ok(parameter) }
}

/// Lays out a parameter of the right operand, where a vector has one for each column.
fn per_column(_: &mut Builder, parameter: Value) -> Result<Value> {
    Ok(parameter)
}

/// Codes less their zero point, as `i32`.
fn centred(
    g: &mut Builder,
    (codes, zero): (Value, Option<Value>),
    place: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    ensure!(g.dtype(codes).is_integer(), "{} does not hold quantised codes", g.ty(codes));
    let codes = g.cast(codes, DType::I32)?;
    let Some(zero) = zero else { return Ok(codes) };
    let zero = placed(g, zero, place)?;
    let zero = g.cast(zero, DType::I32)?;
    let zero = g.broadcast(zero, &g.shape(codes))?;
    g.minus(codes, zero)
}

/// The exact product of two matrices of codes, each with its zero point.
fn integer_product(g: &mut Builder, a: (Value, Option<Value>), b: (Value, Option<Value>)) -> Result<Value> {
    let (a, b) = (centred(g, a, per_row)?, centred(g, b, per_column)?);
    g.matmul(a, b)
}

/// The product of two quantised matrices in `f32`, plus a bias.
pub(super) fn rescaled_product(
    g: &mut Builder,
    (a, a_grid): (Value, Grid),
    (b, b_grid): (Value, Grid),
    bias: Option<Value>,
) -> Result<Value> {
    let product = integer_product(g, (a, a_grid.zero), (b, b_grid.zero))?;
    let [product, left, right] = [product, a_grid.scale, b_grid.scale].map(|x| g.cast(x, DType::F32));
    let scale = g.times(left?, right?)?;
    let bias = bias.map(|bias| g.cast(bias, DType::F32)).transpose()?;
    super::norms::affine(g, product?, scale, bias)
}

fn dynamic_quantize_matmul(node: &Node, g: &mut Builder) -> Result<Value> {
    let (a, grid) = (quantise_dynamically(g, node.input(0)?)?, Grid::read(node, g, 2, per_column)?);
    rescaled_product(g, a, (node.input(1)?, grid), node.optional(4))
}

fn matmul_integer_to_float(node: &Node, g: &mut Builder) -> Result<Value> {
    let operand = |n| Ok((node.input(n)?, Grid { scale: node.input(n + 2)?, zero: node.optional(n + 4) }));
    let [a, b]: [Result<_>; 2] = [0, 1].map(operand);
    let y = rescaled_product(g, a?, b?, node.optional(6))?;
    g.cast(y, g.dtype(node.input(2)?))
}

fn conv_integer(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = centred(g, (node.input(0)?, node.optional(2)), |g, zero| g.reshape(zero, &[]))?;
    let rank = g.rank(x);
    let weights = centred(g, (node.input(1)?, node.optional(3)), |g, zero| g.along(zero, 0, rank))?;
    let y = convolve(node, g, x, weights, 0, DType::I32)?;
    finish(g, y, None)
}

/// The values of an input whose scale and zero point are the next two.
fn real(node: &Node, g: &mut Builder, number: usize) -> Result<Value> {
    Grid::uniform(node, g, number + 1)?.dequantise(g, node.input(number)?)
}

/// The values of `i32` codes that are added to the product of operands on two grids.
fn real_bias(g: &mut Builder, codes: Value, left: Grid, right: Grid) -> Result<Value> {
    let columns = placed(g, right.scale, |g, scale| g.along(scale, 0, 1))?;
    Grid { scale: g.times(left.scale, columns)?, zero: None }.dequantise(g, codes)
}

/// `y` on the grid whose scale is this input. With no zero point it has the first input's type.
fn requantised(node: &Node, g: &mut Builder, y: Value, scale: usize) -> Result<Value> {
    let dtype = g.dtype(node.input(0)?);
    Grid::uniform(node, g, scale)?.quantise(g, y, dtype)
}

/// Applies `operator` in ONNX's layout, though the node's may be channels-last.
fn channels_first(
    node: &Node,
    g: &mut Builder,
    x: Value,
    operator: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let channels = if node.flag("channels_last", false)? { axis(-1, g.rank(x))? } else { 1 };
    let x = g.move_axis(x, channels, 1)?;
    let y = operator(g, x)?;
    g.move_axis(y, 1, channels)
}

fn qlinear_conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, x_grid) = (real(node, g, 0)?, Grid::uniform(node, g, 1)?);
    let grid = Grid::read(node, g, 4, |g, parameter| g.along(parameter, 0, g.rank(x)))?;
    let weights = grid.dequantise(g, node.input(3)?)?;
    let bias = node.optional(8).map(|bias| real_bias(g, bias, x_grid, grid)).transpose()?;
    let y = channels_first(node, g, x, |g, x| {
        let y = convolve(node, g, x, weights, 0, DType::F32)?;
        finish(g, y, bias)
    })?;
    requantised(node, g, y, 6)
}

fn qlinear_matmul(node: &Node, g: &mut Builder) -> Result<Value> {
    let a = Grid::read(node, g, 1, per_row)?.dequantise(g, node.input(0)?)?;
    let b = Grid::read(node, g, 4, per_column)?.dequantise(g, node.input(3)?)?;
    let (y, grid) = (g.matmul(a, b)?, Grid::read(node, g, 6, per_row)?);
    let dtype = g.dtype(node.input(7)?);
    ensure!(dtype.is_integer(), "a result of type {dtype} is not supported");
    grid.quantise(g, y, dtype)
}

fn qgemm(node: &Node, g: &mut Builder) -> Result<Value> {
    let (left, right) = (Grid::uniform(node, g, 1)?, Grid::read(node, g, 4, per_column)?);
    let a = transposed_if(g, node.input(0)?, node.flag("transA", false)?)?;
    let b = transposed_if(g, node.input(3)?, node.flag("transB", false)?)?;
    let (a, b) = (left.dequantise(g, a)?, right.dequantise(g, b)?);
    let mut y = g.matmul(a, b)?;
    if let Some(bias) = node.optional(6) {
        let bias = real_bias(g, bias, left, right)?;
        y = g.plus(y, bias)?;
    }
    let y = scaled(g, y, node.float("alpha", 1.0)?)?;
    if node.optional(7).is_some() { requantised(node, g, y, 7) } else { Ok(y) }
}

fn unary(
    node: &Node,
    g: &mut Builder,
    function: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let x = real(node, g, 0)?;
    let y = function(g, x)?;
    requantised(node, g, y, 3)
}

fn binary(
    node: &Node,
    g: &mut Builder,
    function: fn(&mut Builder, Value, Value) -> Result<Value>,
) -> Result<Value> {
    let (a, b) = (real(node, g, 0)?, real(node, g, 3)?);
    let y = function(g, a, b)?;
    requantised(node, g, y, 6)
}

fn pool(
    node: &Node,
    g: &mut Builder,
    function: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    unary(node, g, |g, x| channels_first(node, g, x, function))
}

fn channels_last_max_pool(node: &Node, g: &mut Builder) -> Result<Value> {
    let channels = axis(-1, g.rank(node.input(0)?))?;
    let x = g.move_axis(node.input(0)?, channels, 1)?;
    let y = greatest_in_windows(node, g, x)?;
    g.move_axis(y, 1, channels)
}

fn qlinear_softmax(node: &Node, g: &mut Builder) -> Result<Value> {
    unary(node, g, |g, x| {
        let is_one_axis = node.required("opset", Node::optional_int)? >= 13;
        let first = node.axis(-1, g.rank(x))?;
        softmax(g, x, &(first..if is_one_axis { first + 1 } else { g.rank(x) }).collect::<Vec<_>>())
    })
}

fn qlinear_concat(node: &Node, g: &mut Builder) -> Result<Value> {
    let (grid, dtype) = (Grid::uniform(node, g, 0)?, g.dtype(node.input(2)?));
    let axis = axis(node.required("axis", Node::optional_int)?, g.rank(node.input(2)?))?;
    let mut parts = Vec::new();
    for number in (2..node.items.len()).step_by(3) {
        let part = real(node, g, number)?;
        parts.push(grid.quantise(g, part, dtype)?);
    }
    g.concat(&parts, axis)
}

fn qlinear_where(node: &Node, g: &mut Builder) -> Result<Value> {
    let (then, otherwise, dtype) = (real(node, g, 1)?, real(node, g, 4)?, g.dtype(node.input(1)?));
    let y = g.select(node.input(0)?, then, otherwise)?;
    Grid::uniform(node, g, 7)?.quantise(g, y, dtype)
}
