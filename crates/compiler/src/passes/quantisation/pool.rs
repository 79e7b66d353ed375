//! Makes a maximum of dequantised values a maximum of bytes.

use precast_graph::{Builder, Combine, Map, Node, Op, Value, View};
use precast_tensor::{DType, Size};

use super::codes::{Quantised, scalar};
use crate::index;
use crate::passes::rewrite::{Attempt, Required, require};
use crate::pattern::Nodes;

/// The greatest of `x` along `axes`, dequantised after it has been found.
pub fn maximum_of_codes(b: &mut Builder, x: Value, axes: &[usize]) -> Attempt {
    require(is_pool_of_real_elements(b, x, axes))?;
    let Quantised { codes, zero, scale } = Quantised::of(b, x, f64::NEG_INFINITY)?;
    let scale = b.uniform(scale.required()?).filter(|&scale| scale > 0.0 && scale.is_finite()).required()?;
    let (greatest, zero) = (b.reduce(Combine::Max, codes, axes)?, scalar(b, zero)?);
    let (scale, zero) = (b.scalar(DType::F32, scale)?, b.cast(zero, b.dtype(codes))?);
    Ok(b.map(Map::Dequantise, &[greatest, scale, zero], DType::F32)?)
}

/// Whether `x` is windows along `axes` that each hold some real element, so that padding never wins.
fn is_pool_of_real_elements(b: &Builder, mut x: Value, axes: &[usize]) -> bool {
    // For each axis, how much padding a window can hold and still reach past it.
    let mut reach = vec![Size::from(0); b.rank(x)];
    let (windows, mut is_pool) = (b.shape(x), false);
    while let Some((&View::Windows(axis, window), source)) = index::as_view(b, x) {
        let taps = b.rank(source);
        if window.dilation == 1 && axes.contains(&taps) {
            reach[axis] = &b.ty(x).shape[taps] - 1;
        }
        (x, is_pool) = (source, true);
    }
    is_pool &= axes.iter().all(|&axis| Size::from(1).known_at_most(&windows[axis]));
    let is_padded = |value: Value| matches!(b.node(b.viewed(value)).op, Op::Pad(_));
    let Node { op: Op::Pad(before), inputs, ty, .. } = b.node(x) else { return is_pool && !is_padded(x) };
    let is_reached = |axis: usize| {
        let real = &b.ty(inputs[0]).shape[axis];
        let both = &ty.shape[axis] - real;
        let each = [before[axis].clone(), &both - &before[axis]];
        // Around an empty axis, the two margins are one.
        both.known_at_most(&reach[axis])
            || Size::from(1).known_at_most(real)
                && each.iter().all(|margin| margin.known_at_most(&reach[axis]))
    };
    is_pool && !is_padded(inputs[0]) && (0..ty.rank()).all(is_reached)
}
