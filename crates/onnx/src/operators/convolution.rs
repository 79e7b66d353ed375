//! Convolutions. The primitive is channels-last, so each stands between two transposes, which the
//! compiler cancels against those of its neighbours.

use precast_graph::{Builder, Operand, Value, ensure};
use precast_tensor::{DType, Size};

use super::windows::Slide;
use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[one("Conv", 1, conv)];

pub(super) fn conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let y = convolve(node, g, x, node.input(1)?, 0, g.dtype(x))?;
    finish(g, y, node.optional(2))
}

/// A channels-last result in ONNX's layout, with a bias for each channel added.
pub(super) fn finish(g: &mut Builder, y: Value, bias: Option<Value>) -> Result<Value> {
    let y = match bias {
        Some(bias) => {
            let bias = g.respell(
                bias,
                &g.shape(y)[g.rank(y) - 1..],
                "there are {left} biases for {right} channels",
            )?;
            g.plus(y, bias)?
        }
        None => y,
    };
    g.move_axis(y, g.rank(y) - 1, 1)
}

/// The number of spatial axes, and the weights with their first axis split into groups.
pub(super) fn grouped(node: &Node, g: &mut Builder, x: Value, weights: Value) -> Result<(usize, Value)> {
    let (rank, groups) = (g.rank(x), node.count("group")?.unwrap_or(1));
    ensure!(rank >= 3 && g.rank(weights) == rank, "{} cannot be convolved with {}", g.ty(x), g.ty(weights));
    let count = g.axis_size(weights, 0)?;
    g.require_equal(count.modulo(groups), 0, "the weights cannot be shared evenly among the groups")?;
    Ok((rank - 2, g.reshape_axes(weights, 0..1, &[groups.into(), count.floor_div(groups)])?))
}

/// The amounts by which to pad a channels-last tensor, given those for its spatial axes.
pub(super) fn spatial(amounts: impl Iterator<Item = (Size, Size)>) -> Vec<(Size, Size)> {
    [Default::default()].into_iter().chain(amounts).chain([Default::default()]).collect()
}

/// The convolution that a node's attributes describe, of operands in ONNX's layout, padded with
/// `fill`. The result is channels-last: see [`finish`].
pub(super) fn convolve(
    node: &Node,
    g: &mut Builder,
    x: Value,
    weights: Value,
    fill: impl Into<Operand>,
    dtype: DType,
) -> Result<Value> {
    let (rank, weights) = grouped(node, g, x, weights)?;
    let slides = Slide::over(node, &g.shape(x)[2..], &g.shape(weights)[3..])?;
    let order: Vec<_> = [0].into_iter().chain(3..rank + 3).chain([2, 1]).collect();
    let (x, weights) = (g.move_axis(x, 1, rank + 1)?, g.transpose(weights, &order)?);
    let x =
        g.pad(x, &spatial(slides.iter().map(|slide| (slide.before.clone(), slide.after.clone()))), fill)?;
    g.conv(x, weights, &slides.iter().map(|slide| slide.window).collect::<Vec<_>>(), dtype)
}
