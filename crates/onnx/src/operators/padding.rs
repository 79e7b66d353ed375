//! Operators that grow or crop a tensor at its edges.

use precast_graph::{Builder, Operand, Unary, Value, bail, ensure};
use precast_tensor::Size;

use super::constants::extents;
use super::{Operator, one};
use crate::error::Result;
use crate::node::{Node, axes};

pub(super) const OPERATORS: &[Operator] = &[
    one("CenterCropPad", 18, center_crop_pad).exact(),
    one("Pad", 2, pad).exact().note("`axes` must be known."),
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

/// `x` with `(before, after)` elements of `fill` around each axis, or fewer where those are negative.
pub(super) fn pad_or_crop(
    g: &mut Builder,
    x: Value,
    amounts: &[(Size, Size)],
    fill: impl Into<Operand>,
) -> Result<Value> {
    let (shape, mut grown) = (g.shape(x), Vec::new());
    for (before, after) in amounts {
        grown.push((g.extent(before.greater(0))?, g.extent(after.greater(0))?));
    }
    let mut y = g.pad(x, &grown, fill)?;
    for (axis, ((before, after), size)) in amounts.iter().zip(shape).enumerate() {
        let (start, count) = (g.extent((-before).greater(0))?, g.extent(size + before + after)?);
        y = g.stride_axis(y, axis, start, 1, count)?;
    }
    Ok(y)
}

fn pad(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let rank = g.rank(x);
    let Some(pads) = node.sizes("pads", 1, g)? else { bail!("it has no pads") };
    let padded =
        node.fixed_ints("axes", 3, g)?.map_or(Ok((0..rank).collect()), |given| axes(&given, rank))?;
    ensure!(pads.len() == 2 * padded.len(), "there are {} pads for {} axes", pads.len(), padded.len());
    let mut amounts = vec![(Size::from(0), Size::from(0)); rank];
    for (n, &axis) in padded.iter().enumerate() {
        amounts[axis] = (pads[n].clone(), pads[padded.len() + n].clone());
    }
    let modes = [
        ("constant", Mode::Constant),
        ("reflect", Mode::Reflect),
        ("edge", Mode::Edge),
        ("wrap", Mode::Wrap),
    ];
    match (node.choice("mode", &modes)?, node.optional(2).filter(|&fill| !g.ty(fill).elements().is(0))) {
        (Mode::Constant, Some(fill)) => pad_or_crop(g, x, &amounts, fill),
        (Mode::Constant, None) => pad_or_crop(g, x, &amounts, node.float("value", 0.0)?),
        (mode, _) => {
            amounts.iter().enumerate().try_fold(x, |x, (axis, amounts)| extend(g, x, axis, amounts, mode))
        }
    }
}

/// `x`, cropped along an axis and then continued with its own elements.
fn extend(
    g: &mut Builder,
    x: Value,
    axis: usize,
    (before, after): &(Size, Size),
    mode: Mode,
) -> Result<Value> {
    let start = g.extent((-before).greater(0))?;
    let size = g.extent(g.axis_size(x, axis)? - &start + after.lesser(0))?;
    let (x, added) = (g.stride_axis(x, axis, start, 1, &size)?, before.greater(0) + after.greater(0));
    if added.is(0) {
        return Ok(x);
    }
    let count = g.extent(&size + added)?;
    let positions = g.iota(count)?;
    let positions = g.minus(positions, before.greater(0))?;
    let last = &size - 1;
    let sources = match mode {
        Mode::Wrap => {
            let period = g.size_value(size);
            g.floor_modulo(positions, period)?
        }
        Mode::Reflect => {
            let period = g.size_value(&last * 2);
            let phase = g.floor_modulo(positions, period)?;
            let past_the_end = g.minus(phase, &last)?;
            let from_the_end = g.unary(Unary::Abs, past_the_end)?;
            g.minus(last, from_the_end)?
        }
        _ => g.clamp(positions, 0, last)?,
    };
    g.take(x, axis, sources)
}

fn center_crop_pad(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, sizes) = (node.input(0)?, extents(g, node.input(1)?)?);
    let rank = g.rank(x);
    let changed = node.ints("axes")?.map_or(Ok((0..rank).collect()), |given| axes(&given, rank))?;
    ensure!(sizes.len() == changed.len(), "there are {} sizes for {} axes", sizes.len(), changed.len());
    let mut amounts = vec![(Size::from(0), Size::from(0)); rank];
    for (axis, size) in changed.into_iter().zip(sizes) {
        let growth = size - g.axis_size(x, axis)?;
        let before = growth.greater(0).floor_div(2) - (-&growth).greater(0).floor_div(2);
        amounts[axis] = (before.clone(), growth - before);
    }
    pad_or_crop(g, x, &amounts, 0)
}
