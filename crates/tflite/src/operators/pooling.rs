//! Pools. They work on codes as they are, and padding counts for nothing.

use precast_graph::{Builder, Combine, Unary, Value};
use precast_tensor::DType;

use super::Rule;
use super::windows::{Slide, windows};
use crate::Result;
use crate::fixed_point::FixedPoint;
use crate::node::Node;

pub const OPERATORS: &[(&str, Rule)] = &[
    ("AVERAGE_POOL_2D", Rule::One(average_pool)),
    ("L2_POOL_2D", Rule::One(l2_pool)),
    ("MAX_POOL_2D", Rule::One(max_pool)),
];

fn pool(node: &Node, combine: Combine, x: Value, g: &mut Builder) -> Result<Value> {
    let [_, height, width, _] = node.input(0)?.dims()?;
    let taps = [node.positive(4, 0, "window")?, node.positive(3, 0, "window")?];
    let slides = Slide::both(node, [height, width], taps, [1, 1])?;
    let fill = g.constant(combine.identity(g.dtype(x)));
    let x = windows(x, &slides, fill, g)?;
    let pooled = g.reduce(combine, x, &[4, 5])?;
    g.reshape_axes(pooled, 4..6, &[])
}

/// Each window's sum, and how many elements of the image it covers.
fn sums(node: &Node, x: Value, g: &mut Builder) -> Result<(Value, Value)> {
    let [_, height, width, _] = node.input(0)?.dims()?;
    let ones = g.full(g.dtype(x), &[1.into(), height, width, 1.into()], 1)?;
    Ok((pool(node, Combine::Sum, x, g)?, pool(node, Combine::Sum, ones, g)?))
}

fn activate(node: &Node, x: Value, g: &mut Builder) -> Result<Value> {
    let activation = node.activation(5)?;
    if node.input(0)?.is_quantised() { node.coding()?.hold(x, activation, g) } else { activation.apply(x, g) }
}

fn max_pool(node: &Node, g: &mut Builder) -> Result<Value> {
    let greatest = pool(node, Combine::Max, node.value(0)?, g)?;
    activate(node, greatest, g)
}

fn average_pool(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let x = if input.is_quantised() { g.cast(input.value, DType::I32)? } else { input.floats()? };
    let (mut sum, count) = sums(node, x, g)?;
    if input.is_quantised() {
        let half = g.divide(count, 2)?;
        let away = g.with_sign_of(sum, half)?;
        sum = g.plus(sum, away)?;
    }
    let mean = g.divide(sum, count)?;
    activate(node, mean, g)
}

fn l2_pool(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?.floats()?;
    let (sum, count) = sums(node, g.times(x, x)?, g)?;
    let mean = g.divide(sum, count)?;
    let root = g.unary(Unary::Sqrt, mean)?;
    activate(node, root, g)
}
