//! Keeps quantised values as integers: a product of dequantised operands becomes an exact product
//! of unsigned by signed bytes, and a maximum of them a maximum of bytes.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use precast_graph::{Binary, Builder, Combine, Graph, Map, Node, Op, Type, Value, View};
use precast_tensor::{DType, Size, dense_strides};

use super::ranges::nonzero_range;
use super::rewrite;
use crate::index;
use crate::pattern::Nodes;

type Result<T> = std::result::Result<T, precast_graph::Error>;

/// Sums of more products of bytes than this could overflow where the float original would not.
const DEEPEST: i64 = i32::MAX as i64 / (255 * 255);

/// A sum of products of bytes, times a scale in this range, neither overflows nor loses a digit.
const MILD_SCALES: RangeInclusive<f64> = 1e-37..=1e28;

/// Moves products and maxima onto the codes.
pub fn fold_quantisation(graph: &Graph) -> Graph {
    rewrite(graph, on_codes)
}

/// The same, for schedules that look through an integer product's zero points by themselves.
pub fn fold_float_quantisation(graph: &Graph) -> Graph {
    rewrite(graph, |b, node| match node.op {
        Op::MatMul | Op::Conv(_) if node.ty.dtype.is_integer() => None,
        _ => on_codes(b, node),
    })
}

/// Quantises each part of a concatenation before they are joined, so that the layers that compute
/// them write codes straight into the whole. Each is split once at most, which bounds the growth.
pub fn quantise_parts(graph: &Graph) -> Graph {
    let mut split = HashSet::new();
    rewrite(graph, |b, node| {
        let (Op::Map(Map::Quantise), &[x, scale, zero]) = (&node.op, &node.inputs[..]) else { return None };
        let Op::Concat(axis) = b.node(x).op else { return None };
        let (scale, zero) = (scalar(b, scale)?, scalar(b, zero)?);
        let parts = split.insert(x).then(|| b.node(x).inputs.clone())?;
        let quantised = |part: Value| {
            let codes = b.map(Map::Quantise, &[part, scale, zero], node.ty.dtype).ok()?;
            // The builder has folded the codes of a constant part.
            let unfolded = Some(b.node(codes).clone()).filter(|node| node.op == Op::Map(Map::Quantise));
            Some(unfolded.and_then(|node| requantised_alike(b, &node)).unwrap_or(codes))
        };
        let parts: Vec<Value> = parts.into_iter().map(quantised).collect::<Option<_>>()?;
        Some(b.add(Op::Concat(axis), &parts, node.ty.clone()))
    })
}

fn on_codes(b: &mut Builder, node: &Node) -> Option<Value> {
    match &node.op {
        Op::MatMul | Op::Conv(_) => integer_product(b, node),
        Op::Reduce(Combine::Max, axes) => maximum_of_codes(b, node.inputs[0], axes),
        Op::Map(Map::Quantise) => requantised_alike(b, node),
        // Its other readers then share the unsigned codes that products read.
        Op::Map(Map::Dequantise)
            if b.dtype(node.inputs[0]) == DType::I8 && is_quantised_here(b, node.inputs[0]) =>
        {
            let [codes, scale, zero] = node.inputs[..] else { return None };
            let (codes, zero) = (flipped(b, codes).ok()?, flipped(b, zero).ok()?);
            b.map(Map::Dequantise, &[codes, scale, zero], DType::F32).ok()
        }
        _ => None,
    }
}

/// `(codes - zero) * scale`, all of one shape. The codes are bytes and `zero` is `i32`.
#[derive(Clone, Copy)]
struct Quantised {
    codes: Value,
    zero: Value,
    scale: Option<Value>,
}

fn is_quantised_here(b: &Builder, codes: Value) -> bool {
    b.node(codes).op == Op::Map(Map::Quantise)
}

/// Bytes of the other signedness, in the same order: signed ones are 128 less.
fn flipped(b: &mut Builder, codes: Value) -> Result<Value> {
    let other = if b.dtype(codes) == DType::I8 { DType::U8 } else { DType::I8 };
    if let Some([x, scale, zero]) = b.map_operands(codes, Map::Quantise) {
        let zero = flipped(b, zero)?;
        return b.map(Map::Quantise, &[x, scale, zero], other);
    }
    on_source(b, codes, |b, codes| {
        let unsigned = b.bitcast(codes, DType::U8)?;
        let moved = b.binary(Binary::Xor, unsigned, 128)?;
        b.bitcast(moved, other)
    })
}

/// `map` of `value`, applied ahead of any views, where there may be far fewer elements.
fn on_source(
    b: &mut Builder,
    value: Value,
    map: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let source = b.viewed(value);
    let views = b.through_views(value).take_while(|&view| view != source);
    let views: Vec<Node> = views.map(|view| b.node(view).clone()).collect();
    let mapped = map(b, source)?;
    Ok(views.iter().rfold(mapped, |value, view| viewed_as(b, view, value)))
}

fn viewed_as(b: &mut Builder, view: &Node, value: Value) -> Value {
    b.add(view.op.clone(), &[value], Type { dtype: b.dtype(value), shape: view.ty.shape.clone() })
}

/// The one element that all of `value` repeats, as a scalar.
fn scalar(b: &mut Builder, value: Value) -> Option<Value> {
    let source = b.viewed(value);
    b.ty(source).elements().is(1).then(|| b.reshape(source, &[]).ok())?
}

impl Quantised {
    /// `value` in this form, through views and through padding with `fill`. Padding with 0 becomes
    /// padding with the zero point, and any other with the least code.
    fn of(b: &mut Builder, value: Value, fill: f64) -> Option<Self> {
        let node = b.node(value).clone();
        let is_byte = |b: &Builder, codes: Value| matches!(b.dtype(codes), DType::U8 | DType::I8);
        match (&node.op, &node.inputs[..]) {
            (Op::Map(Map::Dequantise), &[codes, scale, zero]) if is_byte(b, codes) => Some(Self {
                codes,
                zero: on_source(b, zero, |b, zero| b.cast(zero, DType::I32)).ok()?,
                scale: Some(scale),
            }),
            (Op::Map(Map::Cast), &[codes]) if is_byte(b, codes) && node.ty.dtype == DType::I32 => {
                Some(Self { codes, zero: b.full(DType::I32, &node.ty.shape, 0).ok()?, scale: None })
            }
            (Op::Map(Map::Binary(Binary::Sub)), &[wide, zero]) if node.ty.dtype == DType::I32 => {
                let [codes] = b.map_operands(wide, Map::Cast).filter(|&[codes]| is_byte(b, codes))?;
                is_code(b, zero, b.dtype(codes)).then_some(Self { codes, zero, scale: None })
            }
            (Op::Constant(tensor), _) if node.ty.dtype == DType::I32 => {
                Self::of_small_integers(b, value, tensor.values::<i32>()?.as_ref())
            }
            (Op::View(_), &[source]) => {
                let Self { codes, zero, scale } = Self::of(b, source, fill)?;
                let mut view = |value| viewed_as(b, &node, value);
                Some(Self { codes: view(codes), zero: view(zero), scale: scale.map(view) })
            }
            (Op::Pad(_), &[source, filler]) if b.uniform(filler) == Some(fill) => {
                let inner = Self::of(b, source, fill)?.with_codes(b, DType::U8).ok()?;
                let (zero, scale) = (
                    scalar(b, inner.zero)?,
                    inner.scale.map_or(Some(None), |scale| scalar(b, scale).map(Some))?,
                );
                let filler =
                    if fill == 0.0 { b.cast(zero, DType::U8) } else { b.scalar(DType::U8, 0) }.ok()?;
                let codes = b.add(
                    node.op.clone(),
                    &[inner.codes, filler],
                    Type { dtype: DType::U8, ..node.ty.clone() },
                );
                let mut spread = |value| b.broadcast(value, &node.ty.shape).ok();
                Some(Self { codes, zero: spread(zero)?, scale: scale.and_then(spread) })
            }
            _ => None,
        }
    }

    /// Weights whose zero point has been subtracted already, if they still span no more than a byte.
    fn of_small_integers(b: &mut Builder, value: Value, weights: &[i32]) -> Option<Self> {
        let (least, most) =
            weights.iter().fold((0, 0), |(least, most), &weight| (weight.min(least), weight.max(most)));
        let zero = if least < -128 { -128 - least } else { (127 - most).min(0) };
        (most.checked_sub(least)? <= 255).then_some(())?;
        let shifted = b.plus(value, zero).ok()?;
        Some(Self {
            codes: b.cast(shifted, DType::I8).ok()?,
            zero: b.full(DType::I32, &b.shape(value), zero).ok()?,
            scale: None,
        })
    }

    /// The same values, with codes of this signedness.
    fn with_codes(self, b: &mut Builder, dtype: DType) -> Result<Self> {
        if b.dtype(self.codes) == dtype {
            return Ok(self);
        }
        let shift = if dtype == DType::U8 { 128 } else { -128 };
        Ok(Self {
            codes: flipped(b, self.codes)?,
            zero: on_source(b, self.zero, |b, zero| b.plus(zero, shift))?,
            ..self
        })
    }
}

/// Whether every element of the `i32` value `zero` is known to be a value of `dtype`.
fn is_code(b: &Builder, zero: Value, dtype: DType) -> bool {
    let (source, (least, most)) = (b.viewed(zero), dtype.integer_range().unwrap_or_default());
    match (b.map_operands(source, Map::Cast), b.tensor(source).and_then(|tensor| tensor.values::<i32>())) {
        (Some([narrow]), _) => b.dtype(narrow) == dtype,
        (_, values) => {
            values.is_some_and(|values| values.iter().all(|&value| (least..=most).contains(&value.into())))
        }
    }
}

/// `value` cut to size 1 along `axes`, if it does not change along them.
fn constant_along(b: &mut Builder, value: Value, axes: &[usize]) -> Option<Value> {
    if let Some(scalar) = scalar(b, value) {
        return b.reshape(scalar, &vec![1.into(); b.rank(value)]).ok();
    }
    if let Some(tensor) = b.tensor(value) {
        let (mut shape, mut strides) = (tensor.shape().to_vec(), dense_strides(tensor.shape()));
        axes.iter().for_each(|&axis| (shape[axis], strides[axis]) = (1, 0));
        let is_constant =
            !tensor.is_empty() && tensor.strided(tensor.shape().to_vec(), 0, &strides) == *tensor;
        let cut = is_constant.then(|| tensor.strided(shape, 0, &strides))?;
        return Some(b.constant(cut));
    }
    let (symbols, probe) = index::probe(&b.shape(value));
    let (source, at) = index::pull_through(b, value, &probe, |_| false);
    let changes = |axis: usize| at.iter().any(|coordinate| coordinate.mentions(&symbols[axis]));
    let still: Vec<usize> = (0..symbols.len()).filter(|&axis| !changes(axis)).collect();
    axes.iter().all(|axis| still.contains(axis)).then_some(())?;
    // The views on the way are as large as the weights, and so may be too large to fold.
    let picked = || {
        let (mut address, mut layout) = (index::flatten(&at, &b.shape(source)), Vec::new());
        for (axis, (symbol, size)) in symbols.iter().zip(b.shape(value)).enumerate() {
            let (rest, step) = address.linear_in(symbol)?;
            let size = if still.contains(&axis) { 1 } else { size.fixed()? };
            layout.push((size as usize, step.fixed()? as isize));
            address = rest;
        }
        let (shape, strides): (Vec<_>, Vec<_>) = layout.into_iter().unzip();
        let tensor = b.tensor(source).filter(|tensor| !tensor.is_empty())?;
        Some(tensor.strided(shape, address.fixed()? as isize, &strides))
    };
    if let Some(tensor) = picked() {
        return Some(b.constant(tensor));
    }
    let cut = still.into_iter().try_fold(value, |value, axis| b.stride_axis(value, axis, 0, 1, 1)).ok()?;
    Some(b.known(cut).map_or(cut, |tensor| b.constant(tensor)))
}

/// `Σ (x - zx)(w - zw)` is `Σ x w - zx Σ w - zw (Σ x - depth zx)`.
fn integer_product(b: &mut Builder, node: &Node) -> Option<Value> {
    let x = Quantised::of(b, node.inputs[0], 0.0)?.with_codes(b, DType::U8).ok()?;
    let w = Quantised::of(b, node.inputs[1], 0.0)?.with_codes(b, DType::I8).ok()?;
    let (shape, is_conv, rank) = (b.shape(w.codes), node.op != Op::MatMul, node.ty.rank());
    let depth_axes: Vec<usize> = (if is_conv { 1 } else { shape.len() - 2 }..shape.len() - 1).collect();
    let depth: Size = depth_axes.iter().map(|&axis| &shape[axis]).product();
    if node.ty.dtype == DType::F32 && !depth.known_at_most(DEEPEST) || !Size::from(1).known_at_most(&depth) {
        return None;
    }
    // What belongs to a row, or to a column, in a shape that broadcasts against the result.
    let row_axes: Vec<usize> = (if is_conv { 1 } else { rank - 1 }..rank).collect();
    let of_row = |b: &mut Builder, value| constant_along(b, value, &row_axes);
    let as_column = |b: &mut Builder, value: Value| match is_conv && !b.ty(value).elements().is(1) {
        true => {
            let mut each = vec![Size::from(1); shape.len()];
            (each[0], each[shape.len() - 1]) = (shape[0].clone(), shape[shape.len() - 1].clone());
            let spread = b.broadcast(value, &each).ok()?;
            b.reshape(spread, &node.ty.shape[rank - 1..]).ok()
        }
        false if is_conv => b.reshape(value, &[]).ok(),
        false => Some(value),
    };
    let of_column =
        |b: &mut Builder, value| constant_along(b, value, &depth_axes).and_then(|value| as_column(b, value));
    let (x_zero, w_zero) = (of_row(b, x.zero)?, of_column(b, w.zero)?);
    let product = |b: &mut Builder, weights: Value| match &node.op {
        Op::Conv(windows) => b.conv(x.codes, weights, windows, DType::I32).ok(),
        _ => b.matmul_as(x.codes, weights, DType::I32).ok(),
    };

    let mut sum = product(b, w.codes)?;
    if !is_zero(b, w_zero) {
        let column: Vec<Size> = shape[..shape.len() - 1].iter().cloned().chain([1.into()]).collect();
        let ones = b.full(DType::I8, &column, 1).ok()?;
        let mut totals = product(b, ones)?;
        if is_conv && !shape[0].is(1) {
            let mut each = b.shape(totals);
            each.push(shape[shape.len() - 1].clone());
            let spread = b.unsqueeze(totals, rank).and_then(|totals| b.broadcast(totals, &each)).ok()?;
            totals = b.reshape(spread, &node.ty.shape).ok()?;
        }
        let count = b.size_value(depth);
        let offset = b.cast(count, DType::I32).and_then(|count| b.times(x_zero, count)).ok()?;
        let excess = b.minus(totals, offset).and_then(|centred| b.times(centred, w_zero)).ok()?;
        sum = b.minus(sum, excess).ok()?;
    }
    if !is_zero(b, x_zero) {
        let unrepeated = b
            .view_operand(w.codes, &View::Broadcast)
            .filter(|&source| b.shape(source)[depth_axes[0]..] == shape[depth_axes[0]..]);
        let totals = b
            .cast(unrepeated.unwrap_or(w.codes), DType::I32)
            .and_then(|wide| b.reduce(Combine::Sum, wide, &depth_axes))
            .ok()?;
        let totals = as_column(b, totals)?;
        let excess = b.times(totals, x_zero).ok()?;
        sum = b.minus(sum, excess).ok()?;
    }
    let (Some(x_scale), Some(w_scale)) = (x.scale, w.scale) else { return Some(sum) };
    let (x_scale, w_scale) = (of_row(b, x_scale)?, of_column(b, w_scale)?);
    let sum = b.cast(sum, DType::F32).ok()?;
    scaled_twice(b, sum, [x_scale, w_scale])
}

/// `sum` times both scales: at once if their product is mild, and else a mild one first.
fn scaled_twice(b: &mut Builder, sum: Value, scales: [Value; 2]) -> Option<Value> {
    // With any other, the model's own operands would be negative zeros, infinite or NaN.
    let is_sound = |[least, most]: [f64; 2]| least > 0.0 && most <= *MILD_SCALES.end();
    let is_mild = |range: [f64; 2]| is_sound(range) && range[0] >= *MILD_SCALES.start();
    let ranges = scales.map(|scale| nonzero_range(b, scale));
    ranges.into_iter().flatten().all(is_sound).then_some(())?;
    if let [Some(x), Some(w)] = ranges {
        if is_mild([x[0] * w[0], x[1] * w[1]]) {
            return b.times(scales[0], scales[1]).and_then(|scale| b.times(sum, scale)).ok();
        }
        (x[1] * w[1] <= *MILD_SCALES.end()).then_some(())?;
    }
    let first = ranges.iter().position(|range| range.is_some_and(is_mild))?;
    b.times(sum, scales[first]).and_then(|scaled| b.times(scaled, scales[1 - first])).ok()
}

fn is_zero(b: &Builder, value: Value) -> bool {
    b.tensor(b.viewed(value)).is_some_and(|tensor| tensor.bytes().iter().all(|&byte| byte == 0))
}

fn maximum_of_codes(b: &mut Builder, x: Value, axes: &[usize]) -> Option<Value> {
    is_pool_of_real_elements(b, x, axes).then_some(())?;
    let Quantised { codes, zero, scale } = Quantised::of(b, x, f64::NEG_INFINITY)?;
    let scale = b.uniform(scale?).filter(|&scale| scale > 0.0 && scale.is_finite())?;
    let (greatest, zero) = (b.reduce(Combine::Max, codes, axes).ok()?, scalar(b, zero)?);
    let (scale, zero) = (b.scalar(DType::F32, scale).ok()?, b.cast(zero, b.dtype(codes)).ok()?);
    b.map(Map::Dequantise, &[greatest, scale, zero], DType::F32).ok()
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

/// Quantising what was just dequantised from the same grid gives the same codes.
fn requantised_alike(b: &mut Builder, node: &Node) -> Option<Value> {
    let Quantised { codes, zero, scale } = Quantised::of(b, node.inputs[0], 0.0)?;
    let is_flipped = b.dtype(codes) != node.ty.dtype;
    let shift = if !is_flipped {
        0.0
    } else if node.ty.dtype == DType::I8 {
        -128.0
    } else {
        128.0
    };
    let scale = b.uniform(scale?).filter(|scale| (1e-30..1e30).contains(scale))?;
    let is_alike =
        b.uniform(node.inputs[1])? == scale && b.uniform(node.inputs[2])? == b.uniform(zero)? + shift;
    (is_alike && node.ty.dtype.bits() == 8)
        .then(|| if is_flipped { flipped(b, codes).ok() } else { Some(codes) })?
}
