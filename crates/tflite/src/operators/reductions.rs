//! Operators that combine the elements along some axes.

use precast_graph::{Binary, Builder, Combine, Unary, Value, Window, ensure};
use precast_tensor::{DType, Size};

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
    ("LOCAL_RESPONSE_NORMALIZATION", Rule::One(local_response_normalisation)),
    ("MEAN", Rule::One(|node, g| sum(node, true, g))),
    ("REDUCE_ALL", Rule::One(|node, g| extreme(node, Combine::Min, g))),
    ("REDUCE_ANY", Rule::One(|node, g| extreme(node, Combine::Max, g))),
    ("REDUCE_MAX", Rule::One(|node, g| extreme(node, Combine::Max, g))),
    ("REDUCE_MIN", Rule::One(|node, g| extreme(node, Combine::Min, g))),
    ("REDUCE_PROD", Rule::One(|node, g| Ok(reduce(node, Combine::Product, node.input(0)?.plain()?, g)?.0))),
    ("SUM", Rule::One(|node, g| sum(node, false, g))),
];

/// `x` combined along the node's axes, and how many elements went into each result.
fn reduce(node: &Node, combine: Combine, x: Value, g: &mut Builder) -> Result<(Value, Size)> {
    let shape = &node.input(0)?.shape;
    let named = node.integers(1, g)?.into_iter().filter(|_| !shape.is_empty());
    let mut axes = named.map(|given| axis(given, shape.len())).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    axes.dedup();
    let mut result = g.reduce(combine, x, &axes)?;
    if !node.options.flag(0)? {
        result = g.remove_axes(result, &axes)?;
    }
    Ok((result, axes.iter().map(|&axis| &shape[axis]).product()))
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
    let ratio = Multiplier::new(input.coding()?.wide_scale() / to.wide_scale())?;
    if !is_mean {
        return to.encode(ratio.apply(sum, g)?, Activation::default(), g);
    }
    // The count is divided out of the fraction, which is first shifted up by as many bits as that loses.
    let count = g.scalar(DType::I32, count.greater(1).lesser(i32::MAX))?;
    let bits = g.leading_zeros(count).and_then(|zeros| g.minus(31, zeros))?;
    let bits = g.min(bits, 31 + ratio.shift)?;
    let (shift, bits, count) =
        (g.minus(ratio.shift, bits)?, g.cast(bits, DType::I64)?, g.cast(count, DType::I64)?);
    let fraction = g.binary(Binary::Shl, ratio.fraction, bits).and_then(|raised| g.divide(raised, count))?;
    let fraction = g.cast(fraction, DType::I32)?;
    to.encode(g.scaled_product(sum, fraction, shift)?, Activation::default(), g)
}

/// The greatest or the least element along an axis, which stays, and its first position as `dtype`.
pub fn first_extreme(
    combine: Combine,
    x: Value,
    axis: usize,
    dtype: DType,
    g: &mut Builder,
) -> Result<[Value; 2]> {
    let (extreme, size) = (g.reduce(combine, x, &[axis])?, g.axis_size(x, axis)?);
    let (mut is_found, positions) = (g.equal(x, extreme)?, g.iota(&size)?);
    if g.dtype(x).is_float() {
        // No element equals an extreme that is NaN.
        let is_nan = g.is_nan(x)?;
        is_found = g.or(is_found, is_nan)?;
    }
    let positions = g.cast(positions, dtype)?;
    let positions = g.along(positions, axis, g.rank(x))?;
    let candidates = g.select(is_found, positions, size)?;
    Ok([extreme, g.reduce(Combine::Min, candidates, &[axis])?])
}

fn position(node: &Node, combine: Combine, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let axis = node.axis_from(1, input.rank(), g)?;
    let [_, first] = first_extreme(combine, input.value, axis, node.output.dtype()?, g)?;
    g.squeeze(first, axis)
}

fn local_response_normalisation(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, [.., channels]) = (node.input(0)?.floats()?, node.input(0)?.dims::<4>()?);
    let radius = channels.lesser(node.options.number(0, 0u32)? as usize);
    let [bias, alpha, beta] = [1, 2, 3].map(|field| node.options.number(field, 0f32));
    let squares = g.times(x, x)?;
    let squares = g.pad_axis(squares, 3, &radius, &radius, 0)?;
    let near = g.windows(squares, 3, radius * 2 + 1, Window { stride: 1, dilation: 1 })?;
    let sums = g.reduce(Combine::Sum, near, &[4]).and_then(|sums| g.squeeze(sums, 4))?;
    let base = g.mul_add(sums, alpha?, bias?)?;
    let factor = g.pow(base, -beta?)?;
    g.times(x, factor)
}

fn cumsum(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let (axis, is_exclusive, is_reversed) =
        (node.axis_from(1, input.rank(), g)?, node.options.flag(0)?, node.options.flag(1)?);
    let turned = |x: Value, g: &mut Builder| if is_reversed { g.reverse(x, axis) } else { Ok(x) };
    let sums = |x: Value, g: &mut Builder| {
        let (x, delay) = (turned(x, g)?, usize::from(is_exclusive));
        let x = g.pad_axis(x, axis, delay, 0, 0)?;
        let x = g.slice_axis(x, axis, 0, &input.shape[axis])?;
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
