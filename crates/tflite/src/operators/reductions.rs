//! Operators that combine the elements along some axes.

use precast_graph::{Builder, Combine, Unary, Value, ensure};
use precast_tensor::DType;

use super::Rule;
use super::arithmetic::encode_running_sum;
use crate::Result;
use crate::coding::{Activation, Coding};
use crate::fixed_point::{FixedPoint, Multiplier, inverse_root};
use crate::node::{Node, axis};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("ARG_MAX", Rule::One(|node, g| position(node, Combine::Max, g))),
    ("ARG_MIN", Rule::One(|node, g| position(node, Combine::Min, g))),
    ("CUMSUM", Rule::One(cumsum)),
    ("L2_NORMALIZATION", Rule::One(l2_normalisation)),
    ("MEAN", Rule::One(|node, g| sum(node, true, g))),
    ("REDUCE_ALL", Rule::One(|node, g| extreme(node, Combine::Min, g))),
    ("REDUCE_ANY", Rule::One(|node, g| extreme(node, Combine::Max, g))),
    ("REDUCE_MAX", Rule::One(|node, g| extreme(node, Combine::Max, g))),
    ("REDUCE_MIN", Rule::One(|node, g| extreme(node, Combine::Min, g))),
    ("REDUCE_PROD", Rule::One(|node, g| Ok(reduce(node, Combine::Product, node.input(0)?.plain()?, g)?.0))),
    ("SUM", Rule::One(|node, g| sum(node, false, g))),
];

/// `x` combined along the node's axes, and how many elements went into each result.
fn reduce(node: &Node, combine: Combine, x: Value, g: &mut Builder) -> Result<(Value, usize)> {
    let shape = &node.input(0)?.shape;
    let named = node.integers(1, g)?.into_iter().filter(|_| !shape.is_empty());
    let mut axes = named.map(|given| axis(given, shape.len())).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    axes.dedup();
    let mut result = g.reduce(combine, x, &axes)?;
    if !node.options.flag(0)? {
        result = g.remove_axes(result, &axes)?;
    }
    Ok((result, axes.iter().map(|&axis| shape[axis]).product()))
}

fn extreme(node: &Node, combine: Combine, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    ensure!(!input.is_quantised() || input.coding()? == node.coding()?, "its output is quantised otherwise");
    Ok(reduce(node, combine, input.value, g)?.0)
}

fn sum(node: &Node, is_mean: bool, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    if !input.is_quantised() {
        let (sum, count) = reduce(node, Combine::Sum, input.value, g)?;
        return if is_mean { g.divide(sum, count) } else { Ok(sum) };
    }
    let ((sum, count), to) = (reduce(node, Combine::Sum, input.centred(g)?, g)?, node.coding()?);
    let mut ratio = Multiplier::new(input.coding()?.wide_scale() / to.wide_scale())?;
    if is_mean && count > 0 {
        let bits = (count.ilog2() as i32).min(32).min(31 + ratio.shift);
        let fraction = (i64::from(ratio.fraction) << bits) / count as i64;
        ratio = Multiplier { fraction: fraction as i32, shift: ratio.shift - bits };
    }
    to.encode(ratio.apply(sum, g)?, Activation::default(), g)
}

/// The first position of the greatest or the least element.
fn position(node: &Node, combine: Combine, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let axis = node.axis_from(1, input.rank(), g)?;
    let extreme = g.reduce(combine, input.value, &[axis])?;
    let (mut is_found, positions) = (g.equal(input.value, extreme)?, g.iota(input.shape[axis])?);
    if input.dtype.is_float() {
        // No element equals an extreme that is NaN.
        let is_nan = g.is_nan(input.value)?;
        is_found = g.or(is_found, is_nan)?;
    }
    let positions = g.cast(positions, node.output.dtype()?)?;
    let positions = g.along(positions, axis, input.rank())?;
    let candidates = g.select(is_found, positions, input.shape[axis])?;
    let first = g.reduce(Combine::Min, candidates, &[axis])?;
    g.squeeze(first, axis)
}

fn cumsum(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let (axis, is_exclusive, is_reversed) =
        (node.axis_from(1, input.rank(), g)?, node.options.flag(0)?, node.options.flag(1)?);
    let turned = |x: Value, g: &mut Builder| if is_reversed { g.reverse(x, axis) } else { Ok(x) };
    let sums = |x: Value, g: &mut Builder| {
        let (x, delay) = (turned(x, g)?, usize::from(is_exclusive));
        let x = g.pad_axis(x, axis, delay, 0, 0)?;
        let x = g.slice_axis(x, axis, 0, input.shape[axis])?;
        turned(g.scan(Combine::Sum, x, axis)?, g)
    };
    if !input.is_quantised() {
        return sums(input.value, g);
    }
    encode_running_sum(sums(input.centred(g)?, g)?, input.coding()?, node.coding()?, g)
}

fn l2_normalisation(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let x =
        if input.is_quantised() && input.dtype.bytes() == 1 { input.centred(g)? } else { input.floats()? };
    let squares = g.times(x, x)?;
    let sum = g.reduce(Combine::Sum, squares, &[input.rank().saturating_sub(1)])?;
    if !input.is_quantised() {
        let length = g.unary(Unary::Sqrt, sum)?;
        let length = g.max(length, 1e-6)?;
        return g.divide(x, length);
    }
    // The result is in steps of 2^-7, whatever the file says. The two kinds of byte round differently.
    let (fraction, shift) = inverse_root(sum, g)?;
    let (x, shift, zero) =
        if input.dtype == DType::U8 { (g.times(x, 128)?, shift, 128) } else { (x, g.plus(shift, 7)?, 0) };
    Coding { zero, ..node.coding()? }.encode(g.scaled_product(x, fraction, shift)?, Activation::default(), g)
}
