//! Normalisations, written out as maps and reductions.

use precast_graph::{Builder, Combine, Unary, Value, Window, ensure};
use precast_tensor::DType;

use super::reductions::norm;
use super::{Operator, many, one};
use crate::error::Result;
use crate::node::{Node, axes};

pub(super) const OPERATORS: &[Operator] = &[
    many("BatchNormalization", 7, batch_norm).exact(),
    one("GroupNormalization", 18, group_norm),
    one("InstanceNormalization", 1, instance_norm),
    many("LayerNormalization", 1, layer_norm).narrowing(1),
    one("LpNormalization", 1, lp_norm),
    one("LRN", 1, local_response_norm),
    one("MeanVarianceNormalization", 9, mean_variance_norm),
    one("RMSNormalization", 23, |node, g| Ok(scaled_rms_norm(node, g)?.0)).exact(),
];

/// A tensor brought to mean 0 and variance 1, and the statistics that did it.
pub(super) struct Standardised {
    pub value: Value,
    pub mean: Value,
    /// One over the standard deviation.
    pub inverse: Value,
}

fn mean_square(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = g.times(x, x)?;
    g.mean(squares, axes)
}

/// `1 / sqrt(x + epsilon)`
fn inverse_root(g: &mut Builder, x: Value, epsilon: f32) -> Result<Value> {
    let x = g.plus(x, epsilon)?;
    let root = g.unary(Unary::Sqrt, x)?;
    g.divide(1, root)
}

/// `x` over the root of its mean square along some axes, and the inverse of that root.
pub(super) fn rms_norm(g: &mut Builder, x: Value, axes: &[usize], epsilon: f32) -> Result<(Value, Value)> {
    let power = mean_square(g, x, axes)?;
    let inverse = inverse_root(g, power, epsilon)?;
    Ok((g.times(x, inverse)?, inverse))
}

pub(super) fn standardise(g: &mut Builder, x: Value, axes: &[usize], epsilon: f32) -> Result<Standardised> {
    let mean = g.mean(x, axes)?;
    let centred = g.minus(x, mean)?;
    let (value, inverse) = rms_norm(g, centred, axes, epsilon)?;
    Ok(Standardised { value, mean, inverse })
}

/// `x * scale + bias`
pub(super) fn affine(g: &mut Builder, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
    let scaled = g.times(x, scale)?;
    bias.map_or(Ok(scaled), |bias| g.plus(scaled, bias))
}

/// `x` with the node's second and third inputs as a scale and a bias for each index of axis 1.
fn per_channel(node: &Node, g: &mut Builder, x: Value) -> Result<Value> {
    let (scale, bias) = (g.along(node.input(1)?, 1, g.rank(x))?, g.along(node.input(2)?, 1, g.rank(x))?);
    g.mul_add(x, scale, bias)
}

fn epsilon(node: &Node) -> Result<f32> {
    node.float("epsilon", 1e-5)
}

/// The axes of the first input from the `axis` attribute on.
fn trailing_axes(node: &Node, g: &Builder) -> Result<Vec<usize>> {
    let rank = g.rank(node.input(0)?);
    Ok((node.axis(-1, rank)?..rank).collect())
}

fn layer_norm(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let Standardised { value, mean, inverse } =
        standardise(g, node.input(0)?, &trailing_axes(node, g)?, epsilon(node)?)?;
    let stash = node.dtype("stash_type")?.unwrap_or(DType::F32);
    Ok(vec![
        affine(g, value, node.input(1)?, node.optional(2))?,
        g.cast(mean, stash)?,
        g.cast(inverse, stash)?,
    ])
}

/// A node's [`rms_norm`]. The result has the scale's type, which may differ from the input's.
pub(super) fn scaled_rms_norm(node: &Node, g: &mut Builder) -> Result<(Value, Value)> {
    let (x, scale) = (node.input(0)?, node.input(1)?);
    let (dtype, wide) = (g.dtype(scale), g.dtype(x).arithmetic());
    let (x, scale) = (g.cast(x, wide)?, g.cast(scale, wide)?);
    let (y, inverse) = rms_norm(g, x, &trailing_axes(node, g)?, epsilon(node)?)?;
    let y = g.times(y, scale)?;
    Ok((g.cast(y, dtype)?, inverse))
}

fn instance_norm(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let y = standardise(g, x, &(2..g.rank(x)).collect::<Vec<_>>(), epsilon(node)?)?;
    per_channel(node, g, y.value)
}

fn group_norm(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, groups) = (node.input(0)?, node.required("num_groups", Node::count)?);
    let grouped = g.reshape_axes(x, 1..2, &[groups.into(), g.axis_size(x, 1)?.floor_div(groups)])?;
    let mut y = standardise(g, grouped, &(2..g.rank(grouped)).collect::<Vec<_>>(), epsilon(node)?)?.value;
    // The scale and the bias are for each group before opset 21, and for each channel from then on.
    if node.version >= 21 {
        y = g.reshape(y, &g.shape(x))?;
    }
    let y = per_channel(node, g, y)?;
    g.reshape(y, &g.shape(x))
}

/// The input, the parameters and the statistics may each have a type of their own.
fn batch_norm(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let given = node.input(0)?;
    let (wide, rank) = (g.dtype(given).arithmetic(), g.rank(given).max(2));
    let x = g.cast(given, wide)?;
    let x = if g.rank(x) < 2 { g.along(x, 0, 2)? } else { x };
    let parameter = |g: &mut Builder, number| {
        let value = g.cast(node.input(number)?, wide)?;
        if node.flag("spatial", true)? { g.along(value, 1, rank) } else { Ok(value) }
    };
    let (scale, bias) = (parameter(g, 1)?, parameter(g, 2)?);
    let (mut mean, mut variance, mut results) = (parameter(g, 3)?, parameter(g, 4)?, Vec::new());
    if node.flag("training_mode", false)? {
        let (axes, momentum): (Vec<_>, _) =
            ((0..rank).filter(|&axis| axis != 1).collect(), node.float("momentum", 0.9)?);
        let running = [(3, mean), (4, variance)];
        mean = g.mean(x, &axes)?;
        let centred = g.minus(x, mean)?;
        variance = mean_square(g, centred, &axes)?;
        for ((number, old), new) in running.into_iter().zip([mean, variance]) {
            let new = g.times(new, 1.0 - momentum)?;
            let blend = g.mul_add(old, momentum, new)?;
            let blend = g.along(blend, 0, 1)?;
            results.push(g.cast(blend, g.dtype(node.input(number)?))?);
        }
    }
    let inverse = inverse_root(g, variance, epsilon(node)?)?;
    let (centred, factor) = (g.minus(x, mean)?, g.times(scale, inverse)?);
    let y = g.mul_add(centred, factor, bias)?;
    let y = g.reshape(y, &g.shape(given))?;
    results.insert(0, g.cast(y, g.dtype(given))?);
    Ok(results)
}

fn mean_variance_norm(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let mut reduced = axes(&node.ints("axes")?.unwrap_or(vec![0, 2, 3]), g.rank(x))?;
    if reduced.is_empty() {
        reduced.extend(0..g.rank(x));
    }
    let mean = g.mean(x, &reduced)?;
    let centred = g.minus(x, mean)?;
    let variance = mean_square(g, centred, &reduced)?;
    let deviation = g.unary(Unary::Sqrt, variance)?;
    let deviation = g.plus(deviation, node.float("epsilon", 1e-9)?)?;
    g.divide(centred, deviation)
}

fn lp_norm(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (axis, p) = (node.axis(-1, g.rank(x))?, node.count("p")?.unwrap_or(2));
    // Dividing by the greatest element first keeps the powers from overflowing or vanishing.
    let magnitudes = g.unary(Unary::Abs, x)?;
    let greatest = g.reduce(Combine::Max, magnitudes, &[axis])?;
    let (is_zero, is_infinite) = (g.equal(greatest, 0)?, g.equal(greatest, f64::INFINITY)?);
    let unit = g.select(is_infinite, 1, greatest)?;
    let scaled = g.divide(x, unit)?;
    let length = norm(g, scaled, &[axis], p)?;
    let y = g.divide(scaled, length)?;
    g.select(is_zero, 0, y)
}

fn local_response_norm(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, size) = (node.input(0)?, node.required("size", Node::count)?);
    let rank = g.rank(x);
    ensure!(rank >= 2, "{} has no channels", g.ty(x));
    let squares = g.times(x, x)?;
    let squares = g.pad_axis(squares, 1, (size - 1) / 2, size / 2, 0)?;
    let neighbours = g.windows(squares, 1, size, Window { stride: 1, dilation: 1 })?;
    let sum = g.reduce(Combine::Sum, neighbours, &[rank])?;
    let sum = g.squeeze(sum, rank)?;
    let base =
        g.mul_add(sum, f64::from(node.float("alpha", 1e-4)?) / size as f64, node.float("bias", 1.0)?)?;
    let divisor = g.pow(base, node.float("beta", 0.75)?)?;
    g.divide(x, divisor)
}
