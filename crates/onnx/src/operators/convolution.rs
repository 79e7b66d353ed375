//! Convolutions. The primitive is channels-last, so each stands between two transposes, which the
//! compiler cancels against those of its neighbours.

use precast_graph::{Builder, Operand, Value, Window, ensure};
use precast_tensor::{DType, Size};

use super::padding::pad_or_crop;
use super::windows::{AutoPad, Slide, per_axis};
use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[one("Conv", 1, conv), one("ConvTranspose", 1, conv_transpose)];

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
fn grouped(node: &Node, g: &mut Builder, x: Value, weights: Value) -> Result<(usize, Value)> {
    let (rank, groups) = (g.rank(x), node.count("group")?.unwrap_or(1));
    ensure!(rank >= 3 && g.rank(weights) == rank, "{} cannot be convolved with {}", g.ty(x), g.ty(weights));
    let count = g.axis_size(weights, 0)?;
    g.require_equal(count.modulo(groups), 0, "the weights cannot be shared evenly among the groups")?;
    Ok((rank - 2, g.reshape_axes(weights, 0..1, &[groups.into(), count.floor_div(groups)])?))
}

/// The amounts by which to pad a channels-last tensor, given those for its spatial axes.
fn spatial(amounts: impl Iterator<Item = (Size, Size)>) -> Vec<(Size, Size)> {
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

/// For each axis of a transposed convolution, how it slides and how long the result is.
fn transposed_slides(
    node: &Node,
    g: &mut Builder,
    space: &[Size],
    kernel: &[Size],
) -> Result<Vec<(Slide, Size)>> {
    let (rank, mode) = (space.len(), AutoPad::of(node)?);
    let (extra, asked) =
        (per_axis(node, "output_padding", rank, 0)?, node.ints("output_shape")?.unwrap_or_default());
    ensure!([0, rank, rank + 2].contains(&asked.len()), "its output shape has {} sizes", asked.len());
    let mut slides = Vec::new();
    for (n, mut slide) in Slide::explicit(node, kernel)?.into_iter().enumerate() {
        let full = (&space[n] - 1) * slide.window.stride + slide.span() + extra[n];
        let size = match mode {
            _ if !asked.is_empty() => asked[asked.len() - rank + n].into(),
            AutoPad::SameUpper | AutoPad::SameLower => &space[n] * slide.window.stride,
            _ => &full - &slide.before - &slide.after,
        };
        if mode != AutoPad::Explicit || !asked.is_empty() {
            // A stated shape that is longer than the full result adds zeros at the end only.
            let total = if asked.is_empty() { full - &size } else { (full - &size).greater(0) };
            (slide.before, slide.after) = mode.share(total);
        }
        slides.push((slide, g.extent(size)?));
    }
    Ok(slides)
}

/// One axis of a kernel as two: the taps of an ordinary convolution, and the phases of its stride.
fn split_phases(g: &mut Builder, weights: Value, axis: usize, slide: &Slide) -> Result<Value> {
    let Window { stride, dilation } = slide.window;
    let column = g.unsqueeze(weights, axis + 1)?;
    let spread = g.pad_axis(column, axis + 1, 0, dilation - 1, 0)?;
    let spread = g.merge_axes(spread, axis..axis + 2)?;
    let (spread, taps) = (g.stride_axis(spread, axis, 0, 1, slide.span())?, slide.span().ceil_div(stride));
    let whole = g.pad_axis(spread, axis, 0, &taps * stride - slide.span(), 0)?;
    let phases = g.reshape_axes(whole, axis..axis + 1, &[taps, stride.into()])?;
    g.reverse(phases, axis)
}

/// Output `q * stride + r` is the sum over `j` of `x[q - j] * w[j * stride + r]`: for each phase `r`
/// an ordinary convolution. All phases are computed as extra channels and then interleaved.
fn conv_transpose(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (rank, mut weights) = grouped(node, g, x, node.input(1)?)?;
    let (space, filter) = (g.shape(x).split_off(2), g.shape(weights));
    let slides = transposed_slides(node, g, &space, &filter[3..])?;
    for (n, (slide, _)) in slides.iter().enumerate() {
        weights = split_phases(g, weights, 3 + 2 * n, slide)?;
    }
    // From [groups, c, o, (taps, phases)..] to [groups, taps.., c, phases.. * o].
    let every_other = |first: usize| (0..rank).map(move |n| first + 2 * n);
    let order: Vec<_> =
        [0].into_iter().chain(every_other(3)).chain([1]).chain(every_other(4)).chain([2]).collect();
    let weights = g.transpose(weights, &order)?;
    let channels = [&filter[..1], &g.shape(weights)[rank + 2..]].concat();
    let weights = g.merge_axes(weights, rank + 2..2 * rank + 3)?;

    // Only the values of `q` that reach the cropped result are computed.
    let amounts = slides.iter().zip(&space).map(|((slide, size), given)| {
        let stride = slide.window.stride;
        let first = slide.before.floor_div(stride);
        (slide.span().ceil_div(stride) - 1 - first, (&slide.before + size).ceil_div(stride) - given)
    });
    let x = g.move_axis(x, 1, rank + 1)?;
    let x = pad_or_crop(g, x, &spatial(amounts), 0)?;
    let y = g.conv(x, weights, &vec![Window { stride: 1, dilation: 1 }; rank], g.dtype(x))?;

    // From [batch, q.., groups, phases.., o] to [batch, (q * phases).., groups * o].
    let y = g.reshape_axes(y, rank + 1..rank + 2, &channels)?;
    let pairs = (1..=rank).flat_map(|n| [n, rank + 1 + n]);
    let mut y =
        g.transpose(y, &[0].into_iter().chain(pairs).chain([rank + 1, 2 * rank + 2]).collect::<Vec<_>>())?;
    for axis in 1..=rank + 1 {
        y = g.merge_axes(y, axis..axis + 2)?;
    }
    for (axis, (slide, size)) in (1..).zip(slides) {
        y = g.stride_axis(y, axis, slide.before.modulo(slide.window.stride), 1, size)?;
    }
    finish(g, y, node.optional(2))
}
