//! Fourier transforms, and the windows and filters that go with them.

use std::f64::consts::TAU;

use precast_graph::{Builder, Unary, Value, Window, ensure};
use precast_tensor::{DType, Size};

use super::constants::positions;
use super::{Operator, one};
use crate::error::Result;
use crate::node::{Node, axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", 17, |node, g| cosine_window(node, g, &[0.42, -0.5, 0.08])),
    one("DFT", 17, dft)
        .note("`axis` must be known. It takes quadratic time if the length is prime or dynamic."),
    one("HammingWindow", 17, |node, g| {
        let (alpha, beta) = if node.version < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
        cosine_window(node, g, &[node.float("alpha", alpha)?, -node.float("beta", beta)?].map(f64::from))
    }),
    one("HannWindow", 17, |node, g| cosine_window(node, g, &[0.5, -0.5])),
    one("MelWeightMatrix", 17, mel_weight_matrix),
    one("STFT", 17, stft),
];

/// The numbers from 0 up to `count`, as `f64`.
fn ramp(g: &mut Builder, count: impl Into<Size>) -> Result<Value> {
    let steps = g.iota(count)?;
    g.cast(steps, DType::F64)
}

fn as_output(node: &Node, g: &mut Builder, x: Value) -> Result<Value> {
    g.cast(x, node.dtype("output_datatype")?.unwrap_or(DType::F32))
}

/// The sum of cosines of 0, 1, 2.. periods with these weights.
fn cosine_window(node: &Node, g: &mut Builder, weights: &[f64]) -> Result<Value> {
    let size = g.extent_from(node.input(0)?)?;
    let steps = ramp(g, &size)?;
    let turns = g.divide(steps, if node.flag("periodic", true)? { size } else { size - 1 })?;
    let mut sum = g.scalar(DType::F64, weights[0])?;
    for (periods, &weight) in weights.iter().enumerate().skip(1) {
        let angles = g.times(turns, TAU * periods as f64)?;
        let wave = g.unary(Unary::Cos, angles)?;
        sum = g.mul_add(wave, weight, sum)?;
    }
    as_output(node, g, sum)
}

fn mel_weight_matrix(node: &Node, g: &mut Builder) -> Result<Value> {
    let (filters, points) = (g.extent_from(node.input(0)?)?, g.extent_from(node.input(1)?)?);
    let [rate, low, high] = [2, 3, 4].map(|number| g.cast(node.input(number)?, DType::F64));
    // The mel scale is log(1 + hertz / 700) times a factor that cancels.
    let [low, high] = [low?, high?].map(|hertz| g.divide(hertz, 700).and_then(|x| g.unary(Unary::Log1p, x)));
    let (low, steps) = (low?, ramp(g, &filters + 2)?);
    let range = g.minus(high?, low)?;
    let step = g.divide(range, &filters + 2)?;
    let mels = g.mul_add(steps, step, low)?;
    let hertz = g.unary(Unary::Expm1, mels)?;
    let cycles = g.times(hertz, (&points + 1) * 700)?;
    let corners = g.divide(cycles, rate?)?;
    let corners = g.unary(Unary::Floor, corners)?;

    // Each filter is a triangle that is 1 at its middle corner, and 0 from the other two outwards.
    let [left, peak, right] = [0, 1, 2].map(|first| g.slice_axis(corners, 0, first, &filters));
    let (peak, bins) = (peak?, ramp(g, points.floor_div(2) + 1)?);
    let bins = g.unsqueeze(bins, 1)?;
    let (is_rising, is_peak) = (g.less(bins, peak)?, g.equal(bins, peak)?);
    let foot = g.select(is_rising, left?, right?)?;
    let (climbed, height) = (g.minus(bins, foot)?, g.minus(peak, foot)?);
    let (is_sheer, slope) = (g.equal(height, 0)?, g.divide(climbed, height)?);
    let slope = g.max(slope, 0)?;
    let slope = g.select(is_sheer, 0, slope)?;
    let weights = g.select(is_peak, 1, slope)?;
    as_output(node, g, weights)
}

fn check_parts(g: &mut Builder, x: Value) -> Result<()> {
    let parts = g.axis_size(x, axis(-1, g.rank(x))?)?;
    g.require_equal(
        &parts,
        parts.greater(1).lesser(2),
        "a signal's last axis has size {left}, and must have 1 or 2",
    )
}

fn forward(g: &mut Builder, x: Value, length: Size, onesided: bool) -> Result<Value> {
    let bins = if onesided { length.floor_div(2) + 1 } else { length.clone() };
    g.fourier(x, length, false, bins, 2)
}

/// The bins of a real signal up to the middle one, doubled where they stand for their mirror images too.
fn with_mirror_images(g: &mut Builder, x: Value, length: &Size) -> Result<Value> {
    let axis = g.rank(x) - 2;
    let x = g.stride_axis(x, axis, 0, 1, g.axis_size(x, axis)?.lesser(length.floor_div(2) + 1))?;
    let bins = positions(g, x, axis)?;
    let (is_positive, is_low) = (g.less(0, bins)?, g.less(bins, length.ceil_div(2))?);
    let (is_mirrored, doubled) = (g.and(is_positive, is_low)?, g.plus(x, x)?);
    g.select(is_mirrored, doubled, x)
}

fn dft(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, rank) = (node.input(0)?, g.rank(node.input(0)?));
    let given = match node.version {
        ..20 => node.int("axis", 1)?,
        _ => node.fixed_ints("axis", 2, g)?.and_then(|given| given.first().copied()).unwrap_or(-2),
    };
    let axis = axis(given, rank)?;
    ensure!(axis + 1 < rank, "the last axis holds real and imaginary parts, and cannot be transformed");
    check_parts(g, x)?;
    let (inverse, onesided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let length = match node.optional(1) {
        Some(given) => g.extent_from(given)?,
        None if inverse && onesided => g.extent((g.axis_size(x, axis)? - 1) * 2)?,
        None => g.axis_size(x, axis)?,
    };
    let x = g.move_axis(x, axis, rank - 2)?;
    let y = if inverse {
        let (x, parts) = if onesided { (with_mirror_images(g, x, &length)?, 1) } else { (x, 2) };
        let sums = g.fourier(x, length.clone(), true, length.clone(), parts)?;
        g.divide(sums, length)?
    } else {
        forward(g, x, length, onesided)?
    };
    g.move_axis(y, rank - 2, axis)
}

fn stft(node: &Node, g: &mut Builder) -> Result<Value> {
    let (signal, step) = (node.input(0)?, g.extent_from(node.input(1)?)?);
    let signal = if g.rank(signal) == 2 { g.unsqueeze(signal, 2)? } else { signal };
    ensure!(g.rank(signal) == 3, "its signal {} needs three axes", g.ty(signal));
    check_parts(g, signal)?;
    g.require_at_most(1, &step, "its frames are {right} apart")?;
    let width = match (node.optional(3), node.optional(2)) {
        (Some(given), _) => g.extent_from(given)?,
        (None, Some(window)) => g.axis_size(window, 0)?,
        (None, None) => g.axis_size(signal, 1)?,
    };
    let starts = g.windows(signal, 1, &width, Window { stride: 1, dilation: 1 })?;
    let count = g.extent(g.axis_size(starts, 1)?.ceil_div(step.greater(1)))?;
    let frames = g.stride_axis(starts, 1, 0, step, count)?;
    let frames = node.optional(2).map_or(Ok(frames), |window| g.times(frames, window))?;
    let frames = g.move_axis(frames, 3, 2)?;
    forward(g, frames, width, node.flag("onesided", true)?)
}
