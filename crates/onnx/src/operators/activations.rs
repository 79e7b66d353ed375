//! Activation functions, softmax among them.

use precast_graph::{Builder, Combine, Unary, Value};

use super::arithmetic::in_floats;
use super::reductions::first_extreme;
use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("Celu", 12, celu),
    one("Clip", 1, clip),
    one("Elu", 1, |node, g| elu(g, node.input(0)?, node.float("alpha", 1.0)?)),
    one("GeGLU", 29, |node, g| gated(node, g, gelu_operator)),
    one("Gelu", 20, gelu_operator),
    one("HardSigmoid", 1, |node, g| {
        hard_sigmoid(g, node.input(0)?, node.float("alpha", 0.2)?, node.float("beta", 0.5)?)
    }),
    one("HardSwish", 14, hard_swish),
    one("Hardmax", 1, hardmax).stepwise(),
    one("LeakyRelu", 1, |node, g| leaky_relu(g, node.input(0)?, node.float("alpha", 0.01)?)),
    one("LogSoftmax", 1, |node, g| log_softmax(g, node.input(0)?, &softmax_axes(node, g)?)),
    one("Mish", 18, mish),
    one("PRelu", 7, |node, g| leaky_relu(g, node.input(0)?, node.input(1)?)),
    one("Relu", 1, |node, g| g.max(node.input(0)?, 0)),
    one("Selu", 6, selu),
    one("Shrink", 9, shrink).stepwise(),
    one("Softmax", 1, |node, g| softmax(g, node.input(0)?, &softmax_axes(node, g)?)),
    one("Softplus", 1, |node, g| softplus(g, node.input(0)?)),
    one("Softsign", 1, |node, g| softsign(g, node.input(0)?)),
    one("SwiGLU", 28, |node, g| gated(node, g, swish_operator)),
    one("Swish", 24, swish_operator),
    one("ThresholdedRelu", 1, |node, g| thresholded_relu(g, node.input(0)?, node.float("alpha", 1.0)?))
        .stepwise(),
];

fn clip(node: &Node, g: &mut Builder) -> Result<Value> {
    let mut x = node.input(0)?;
    for (number, name, combine, default) in
        [(1, "min", Combine::Max, f32::MIN), (2, "max", Combine::Min, f32::MAX)]
    {
        x = match node.optional(number) {
            Some(bound) => {
                let bound = g.reshape(bound, &[])?;
                g.binary(combine.binary(), x, bound)?
            }
            None if node.version < 11 => g.binary(combine.binary(), x, node.float(name, default)?)?,
            None => x,
        };
    }
    Ok(x)
}

pub(super) fn leaky_relu(
    g: &mut Builder,
    x: Value,
    slope: impl Into<precast_graph::Operand>,
) -> Result<Value> {
    let (negative, scaled) = (g.less(x, 0)?, g.times(x, slope)?);
    g.select(negative, scaled, x)
}

pub(super) fn thresholded_relu(g: &mut Builder, x: Value, threshold: f32) -> Result<Value> {
    let above = g.less(threshold, x)?;
    g.select(above, x, 0)
}

pub(super) fn elu(g: &mut Builder, x: Value, alpha: f32) -> Result<Value> {
    let (negative, curve) = (g.less(x, 0)?, g.unary(Unary::Expm1, x)?);
    let curve = g.times(curve, alpha)?;
    g.select(negative, curve, x)
}

fn selu(node: &Node, g: &mut Builder) -> Result<Value> {
    let y = elu(g, node.input(0)?, node.float("alpha", 1.673_263_2)?)?;
    g.times(y, node.float("gamma", 1.050_701)?)
}

fn celu(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, alpha) = (node.input(0)?, node.float("alpha", 1.0)?);
    let scaled = g.divide(x, alpha)?;
    let curve = g.unary(Unary::Expm1, scaled)?;
    let (negative, curve) = (g.less(x, 0)?, g.times(curve, alpha)?);
    g.select(negative, curve, x)
}

pub(super) fn hard_sigmoid(g: &mut Builder, x: Value, alpha: f32, beta: f32) -> Result<Value> {
    let line = g.mul_add(x, alpha, beta)?;
    g.clamp(line, 0.0, 1.0)
}

fn hard_swish(node: &Node, g: &mut Builder) -> Result<Value> {
    let gate = hard_sigmoid(g, node.input(0)?, 1.0 / 6.0, 0.5)?;
    g.times(node.input(0)?, gate)
}

/// `x * sigmoid(alpha * x)`
pub(super) fn swish(g: &mut Builder, x: Value, alpha: f32) -> Result<Value> {
    let scaled = if alpha == 1.0 { x } else { g.times(x, alpha)? };
    let gate = g.unary(Unary::Sigmoid, scaled)?;
    g.times(x, gate)
}

fn swish_operator(node: &Node, g: &mut Builder) -> Result<Value> {
    swish(g, node.input(0)?, node.float("alpha", 1.0)?)
}

fn gelu_operator(node: &Node, g: &mut Builder) -> Result<Value> {
    g.gelu(node.input(0)?, node.choice("approximate", &[("none", false), ("tanh", true)])?)
}

fn gated(node: &Node, g: &mut Builder, activation: super::Definition<Value>) -> Result<Value> {
    let gate = activation(node, g)?;
    let linear = g.respell(node.input(1)?, &g.shape(gate), "its inputs have the sizes {right} and {left}")?;
    g.times(gate, linear)
}

/// `log(1 + exp(x))`, in a form that does not overflow.
pub(super) fn softplus(g: &mut Builder, x: Value) -> Result<Value> {
    let magnitude = g.unary(Unary::Abs, x)?;
    let tail =
        [Unary::Neg, Unary::Exp, Unary::Log1p].into_iter().try_fold(magnitude, |y, f| g.unary(f, y))?;
    let line = g.max(x, 0)?;
    g.plus(line, tail)
}

fn mish(node: &Node, g: &mut Builder) -> Result<Value> {
    let curve = softplus(g, node.input(0)?)?;
    let gate = g.unary(Unary::Tanh, curve)?;
    g.times(node.input(0)?, gate)
}

pub(super) fn softsign(g: &mut Builder, x: Value) -> Result<Value> {
    let magnitude = g.unary(Unary::Abs, x)?;
    let divisor = g.plus(magnitude, 1)?;
    g.divide(x, divisor)
}

fn shrink(node: &Node, g: &mut Builder) -> Result<Value> {
    let (bias, limit) = (node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
    in_floats(g, node.input(0)?, |g, x| {
        let (below, raised) = (g.less(x, -limit)?, g.plus(x, bias)?);
        let (above, lowered) = (g.less(limit, x)?, g.minus(x, bias)?);
        let y = g.select(above, lowered, 0)?;
        g.select(below, raised, y)
    })
}

/// The one axis of a softmax, or before opset 13, all axes from that one on.
fn softmax_axes(node: &Node, g: &Builder) -> Result<Vec<usize>> {
    let rank = g.rank(node.input(0)?);
    Ok(if node.version < 13 { (node.axis(1, rank)?..rank).collect() } else { vec![node.axis(-1, rank)?] })
}

/// `x` less its greatest element, and the exponential of that.
fn exponentials(g: &mut Builder, x: Value, axes: &[usize]) -> Result<(Value, Value)> {
    let greatest = g.reduce(Combine::Max, x, axes)?;
    let shifted = g.minus(x, greatest)?;
    Ok((shifted, g.unary(Unary::Exp, shifted)?))
}

pub(super) fn softmax(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let (_, weights) = exponentials(g, x, axes)?;
    let total = g.reduce(Combine::Sum, weights, axes)?;
    g.divide(weights, total)
}

pub(super) fn log_softmax(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let (shifted, weights) = exponentials(g, x, axes)?;
    // The greatest weight is 1. Leaving it out of the sum keeps a loss near 0 from rounding to 0.
    let is_greatest = g.equal(shifted, 0)?;
    let (lesser, greatest) = (g.select(is_greatest, 0, weights)?, g.cast(is_greatest, g.dtype(x))?);
    let (rest, ties) = (g.reduce(Combine::Sum, lesser, axes)?, g.reduce(Combine::Sum, greatest, axes)?);
    let ties = g.minus(ties, 1)?;
    let excess = g.plus(rest, ties)?;
    let total = g.unary(Unary::Log1p, excess)?;
    g.minus(shifted, total)
}

fn hardmax(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, axes) = (node.input(0)?, softmax_axes(node, g)?);
    let rows = g.merge_axes(x, axes[0]..axes[0] + axes.len())?;
    let (winner, positions) = first_extreme(g, rows, axes[0], Combine::Max, Combine::Min)?;
    let wins = g.equal(positions, winner)?;
    let wins = g.cast(wins, g.dtype(x))?;
    g.reshape(wins, &g.shape(x))
}
