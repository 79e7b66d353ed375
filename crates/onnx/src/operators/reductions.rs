//! Reductions and running totals along axes.

use precast_graph::{Builder, Combine, Unary, Value, bail};
use precast_tensor::Size;

use super::arithmetic::in_floats;
use super::constants::positions;
use super::{Operator, one};
use crate::error::Result;
use crate::node::{Node, axes, axis};

macro_rules! reduction {
    ($name:literal, $function:expr) => {
        one($name, 1, |node, g| reduce(node, g, $function)).note("`axes` must be known.")
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    one("ArgMax", 1, |node, g| arg_extreme(node, g, Combine::Max))
        .stepwise()
        .note("A NaN is chosen over any number."),
    one("ArgMin", 1, |node, g| arg_extreme(node, g, Combine::Min))
        .stepwise()
        .note("A NaN is chosen over any number."),
    one("CumProd", 26, |node, g| cumulative(node, g, Combine::Product)).note("`axis` must be known."),
    one("CumSum", 11, |node, g| cumulative(node, g, Combine::Sum)).note("`axis` must be known."),
    one("LogCumSumExp", 29, log_cumulative_sum_exp),
    reduction!("ReduceL1", |g, x, axes| norm(g, x, axes, 1)),
    reduction!("ReduceL2", |g, x, axes| norm(g, x, axes, 2)),
    reduction!("ReduceLogSum", log_sum),
    reduction!("ReduceLogSumExp", log_sum_exp),
    reduction!("ReduceMax", |g, x, axes| g.reduce(Combine::Max, x, axes)),
    reduction!("ReduceMean", |g, x, axes| in_floats(g, x, |g, x| mean(g, x, axes))),
    reduction!("ReduceMin", |g, x, axes| g.reduce(Combine::Min, x, axes)),
    reduction!("ReduceProd", |g, x, axes| g.reduce(Combine::Product, x, axes)),
    reduction!("ReduceSum", |g, x, axes| g.reduce(Combine::Sum, x, axes)),
    reduction!("ReduceSumSquare", sum_of_squares),
];

/// ONNX leaves the mean of nothing undefined. It is 0 in ONNX Runtime, and PyTorch's empty bags rely on that.
fn mean(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let count: Size = axes.iter().map(|&axis| &g.ty(x).shape[axis]).product();
    let sum = g.reduce(Combine::Sum, x, axes)?;
    g.divide(sum, count.greater(1))
}

fn reduce(
    node: &Node,
    g: &mut Builder,
    function: fn(&mut Builder, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let x = node.input(0)?;
    let mut reduced = axes(&node.fixed_ints("axes", 1, g)?.unwrap_or_default(), g.rank(x))?;
    if reduced.is_empty() && !node.flag("noop_with_empty_axes", false)? {
        reduced.extend(0..g.rank(x));
    }
    let y = function(g, x, &reduced)?;
    if node.flag("keepdims", true)? { Ok(y) } else { g.remove_axes(y, &reduced) }
}

fn sum_of_squares(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = g.times(x, x)?;
    g.reduce(Combine::Sum, squares, axes)
}

/// The `p`-norm along some axes, which stay with size 1.
pub(super) fn norm(g: &mut Builder, x: Value, axes: &[usize], p: usize) -> Result<Value> {
    if p == 1 {
        let magnitudes = g.unary(Unary::Abs, x)?;
        return g.reduce(Combine::Sum, magnitudes, axes);
    }
    in_floats(g, x, |g, x| {
        if p == 2 {
            let sum = sum_of_squares(g, x, axes)?;
            return g.unary(Unary::Sqrt, sum);
        }
        let magnitudes = g.unary(Unary::Abs, x)?;
        let powers = g.pow(magnitudes, p)?;
        let sum = g.reduce(Combine::Sum, powers, axes)?;
        g.pow(sum, 1.0 / p as f64)
    })
}

fn log_sum(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    in_floats(g, x, |g, x| {
        let sum = g.reduce(Combine::Sum, x, axes)?;
        g.unary(Unary::Log, sum)
    })
}

/// `x` where it is finite, and 0 elsewhere: a shift that never makes infinity less infinity.
fn finite_or_zero(g: &mut Builder, x: Value) -> Result<Value> {
    let magnitude = g.unary(Unary::Abs, x)?;
    let is_finite = g.less(magnitude, f64::INFINITY)?;
    g.select(is_finite, x, 0)
}

fn log_sum_exp(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    in_floats(g, x, |g, x| {
        let greatest = g.reduce(Combine::Max, x, axes)?;
        let shift = finite_or_zero(g, greatest)?;
        let shifted = g.minus(x, shift)?;
        let weights = g.unary(Unary::Exp, shifted)?;
        let total = log_sum(g, weights, axes)?;
        g.plus(total, shift)
    })
}

/// Whether each element of `x` is the one that `extreme` was taken from, which a NaN always is.
pub(super) fn attains(g: &mut Builder, x: Value, extreme: Value) -> Result<Value> {
    let equal = g.equal(x, extreme)?;
    if !g.dtype(x).is_float() {
        return Ok(equal);
    }
    let is_nan = g.is_nan(x)?;
    g.or(equal, is_nan)
}

/// The position of the least or greatest element along an axis, and all positions along it.
/// `tie` picks among equal elements.
pub(super) fn first_extreme(
    g: &mut Builder,
    x: Value,
    axis: usize,
    which: Combine,
    tie: Combine,
) -> Result<(Value, Value)> {
    let (extreme, positions) = (g.reduce(which, x, &[axis])?, positions(g, x, axis)?);
    let (wins, loser) = (attains(g, x, extreme)?, g.constant(tie.identity(g.dtype(positions))));
    let candidates = g.select(wins, positions, loser)?;
    Ok((g.reduce(tie, candidates, &[axis])?, positions))
}

fn arg_extreme(node: &Node, g: &mut Builder, which: Combine) -> Result<Value> {
    let x = node.input(0)?;
    let axis = node.axis(0, g.rank(x))?;
    g.require_at_most(1, g.axis_size(x, axis)?, "an empty axis has no least or greatest element")?;
    let tie = if node.flag("select_last_index", false)? { Combine::Max } else { Combine::Min };
    let (position, _) = first_extreme(g, x, axis, which, tie)?;
    if node.flag("keepdims", true)? { Ok(position) } else { g.squeeze(position, axis) }
}

fn cumulative(node: &Node, g: &mut Builder, combine: Combine) -> Result<Value> {
    let (mut x, backwards) = (node.input(0)?, node.flag("reverse", false)?);
    let Some(&[given]) = node.fixed_ints("axis", 1, g)?.as_deref() else { bail!("it needs one axis") };
    let axis = axis(given, g.rank(x))?;
    if backwards {
        x = g.reverse(x, axis)?;
    }
    if node.flag("exclusive", false)? {
        let (size, identity) = (g.axis_size(x, axis)?, g.constant(combine.identity(g.dtype(x))));
        x = g.pad_axis(x, axis, 1, 0, identity)?;
        x = g.slice_axis(x, axis, 0, size)?;
    }
    let totals = g.scan(combine, x, axis)?;
    if backwards { g.reverse(totals, axis) } else { Ok(totals) }
}

/// `log(exp(a) + exp(b))`, without leaving the range of the operands.
fn log_add_exp(g: &mut Builder, a: Value, b: Value) -> Result<Value> {
    let (low, high, are_equal) = (g.min(a, b)?, g.max(a, b)?, g.equal(a, b)?);
    // Equal infinities have no difference.
    let gap = g.minus(low, high)?;
    let gap = g.select(are_equal, 0, gap)?;
    let ratio = g.unary(Unary::Exp, gap)?;
    let gain = g.unary(Unary::Log1p, ratio)?;
    g.plus(high, gain)
}

/// No one shift suits every prefix, so this is a scan by doubling: after round `n`, each element
/// stands for the `2^(n + 1)` that end with it.
fn log_cumulative_sum_exp(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let axis = node.axis(0, g.rank(x))?;
    let (size, distance) = (g.axis_size(x, axis)?, g.size_value(1));
    let goes_on = g.less(distance, &size)?;
    let results =
        g.repeat(i64::BITS.cast_signed().into(), true, &[goes_on, distance, x], |g, _, carried| {
            let (distance, x, positions) = (carried[1], carried[2], positions(g, carried[2], axis)?);
            let sources = g.minus(positions, distance)?;
            let (is_early, earlier) =
                (g.less(sources, 0)?, g.gather(x, &g.indexed_along(x, axis), &[sources], &g.shape(x))?);
            let (earlier, distance) =
                (g.select(is_early, f64::NEG_INFINITY, earlier)?, g.times(distance, 2)?);
            Result::<_>::Ok(vec![g.less(distance, &size)?, distance, log_add_exp(g, x, earlier)?])
        })?;
    Ok(results[2])
}
