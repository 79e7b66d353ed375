//! Transposed convolutions, as ordinary ones.
//!
//! Output `q * stride + r` is the sum over `j` of `x[q - j] * w[j * stride + r]`: for each phase `r` an
//! ordinary convolution. The phases are computed as extra channels and then interleaved.

use std::collections::BTreeMap;

use precast_graph::{Builder, Value, Window, ensure};
use precast_tensor::{DType, Size};

use super::convolution::{finish, grouped, spatial};
use super::padding::pad_or_crop;
use super::windows::{AutoPad, Slide, per_axis};
use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[one("ConvTranspose", 1, conv_transpose)];

/// The most convolutions that a node may become.
const MOST_PARTS: usize = 4096;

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

/// Evenly spaced taps of [`split_phases`].
#[derive(Clone, PartialEq)]
struct Taps {
    first: Size,
    step: usize,
    count: Size,
}

/// So many neighbouring phases, and the taps at which they have weights, if they have any.
type Run = (usize, Option<Taps>);

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The phases of an axis. The zeros between and after the weights must not be multiplied: they would
/// carry a NaN or an infinity to outputs that do not depend on it.
fn runs(slide: &Slide) -> Vec<Run> {
    let (Window { stride, dilation }, all) = (slide.window, slide.span().ceil_div(slide.window.stride));
    // Weights that are this far apart in the kernel belong to one phase.
    let period = stride / gcd(stride, dilation);
    let taps = |weight: usize| {
        let count = (&slide.taps - weight).ceil_div(period);
        let step = if count.is(1) { 1 } else { period * dilation / stride };
        let first = (&all - 1 - weight * dilation / stride - (count.greater(1) - 1) * step).greater(0);
        (weight * dilation % stride, Some(Taps { first, step, count }))
    };
    let weights = (0..period).take_while(|&weight| weight == 0 || !slide.taps.known_at_most(weight));
    let (mut runs, mut next) = (Vec::<Run>::new(), 0);
    for (phase, taps) in weights.map(taps).collect::<BTreeMap<_, _>>() {
        runs.extend((phase > next).then_some((phase - next, None)));
        match runs.last_mut() {
            Some((length, last)) if *last == taps => *length += 1,
            _ => runs.push((1, taps)),
        }
        next = phase + 1;
    }
    runs.extend((stride > next).then_some((stride - next, None)));
    runs
}

/// `[batch, q.., groups, phases.., o]`, from weights `[groups, taps.., c, phases.., o]`. The axes that
/// have `windows` are down to one run already.
fn convolve_runs(
    g: &mut Builder,
    x: Value,
    weights: Value,
    runs: &[Vec<Run>],
    windows: &[Window],
) -> Result<Value> {
    let (rank, n, filter) = (runs.len(), windows.len(), g.shape(weights));
    if n == rank {
        let weights = g.merge_axes(weights, rank + 2..2 * rank + 3)?;
        let y = g.conv(x, weights, windows, g.dtype(x))?;
        return g.reshape_axes(y, rank + 1..rank + 2, &[&filter[..1], &filter[rank + 2..]].concat());
    }
    let (phases, mut parts, mut start) = (rank + 2 + n, Vec::new(), 0);
    for (length, taps) in &runs[n] {
        parts.push(match taps {
            Some(Taps { first, step, count }) => {
                // A kernel of a symbolic size may turn out too short to reach this phase.
                let (is_reached, count) = (g.scalar(DType::Bool, count.greater(0))?, count.greater(1));
                let size = g.axis_size(x, n + 1)? - &filter[n + 1] + (&count - 1) * *step + 1;
                let x = g.stride_axis(x, n + 1, first, 1, size)?;
                let own = g.stride_axis(weights, n + 1, first, *step, count)?;
                let own = g.stride_axis(own, phases, start, 1, *length)?;
                let y = convolve_runs(
                    g,
                    x,
                    own,
                    runs,
                    &[windows, &[Window { stride: 1, dilation: *step }]].concat(),
                )?;
                g.select(is_reached, y, 0)?
            }
            // The first phase always has a weight.
            None => {
                let mut shape = g.shape(parts[0]);
                shape[phases] = (*length).into();
                g.full(g.dtype(x), &shape, 0)?
            }
        });
        start += length;
    }
    g.concat(&parts, phases)
}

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
    let widest = slides.iter().map(|(slide, _)| slide.taps.lesser(slide.window.stride).bounds().1).max();
    let message = format!("its strides and dilations split it into more than {MOST_PARTS} convolutions");
    ensure!(widest <= Some(MOST_PARTS as i64), "{message}");
    let runs: Vec<_> = slides.iter().map(|(slide, _)| runs(slide)).collect();
    let parts = runs.iter().fold(1, |parts: usize, own| parts.saturating_mul(own.len()));
    ensure!(parts <= MOST_PARTS, "{message}");

    // Only the values of `q` that reach the cropped result are computed.
    let amounts = slides.iter().zip(&space).map(|((slide, size), given)| {
        let stride = slide.window.stride;
        let first = slide.before.floor_div(stride);
        (slide.span().ceil_div(stride) - 1 - first, (&slide.before + size).ceil_div(stride) - given)
    });
    let x = g.move_axis(x, 1, rank + 1)?;
    let x = pad_or_crop(g, x, &spatial(amounts), 0)?;
    let y = convolve_runs(g, x, weights, &runs, &[])?;

    // From [batch, q.., groups, phases.., o] to [batch, (q * phases).., groups * o].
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
