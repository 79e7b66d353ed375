//! Conversions between element types, and into and out of codes.

use precast_graph::{Binary, Builder, Combine, Unary, Value, ensure};
use precast_tensor::{DType, Tensor};

use super::Rule;
use crate::Result;
use crate::coding::{Activation, Coding};
use crate::fixed_point::FixedPoint;
use crate::node::Node;
use crate::schema::TensorInfo;

pub const OPERATORS: &[(&str, Rule)] = &[
    ("BITCAST", Rule::One(bitcast)),
    ("CAST", Rule::One(|node, g| g.cast(node.value(0)?, node.output.dtype()?))),
    ("DEQUANTIZE", Rule::One(|node, g| node.input(0)?.real(g))),
    ("FAKE_QUANT", Rule::One(fake_quantise)),
    ("QUANTIZE", Rule::One(quantise)),
];

/// The nearest whole number to a float, ties away from zero.
pub fn round_away(x: Value, g: &mut Builder) -> Result<Value> {
    // The float just below a half: adding a half itself would carry that float up to 1.
    let magnitude = g.unary(Unary::Abs, x)?;
    let nearly_half = if g.dtype(x) == DType::F64 { 0.5f64.next_down() } else { 0.5f32.next_down().into() };
    let raised = g.plus(magnitude, nearly_half)?;
    let whole = g.unary(Unary::Floor, raised)?;
    g.with_sign_of(x, whole)
}

fn quantise(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, to) = (node.input(0)?, node.coding()?);
    if input.dtype.is_float() || node.output.scales.len() > 1 {
        return quantised(input.floats()?, node.output, g);
    }
    to.rescale(input.centred(g)?, input.coding()?.wide_scale() / to.wide_scale(), Activation::default(), g)
}

/// The codes of a tensor that are nearest to some floats.
pub fn quantised(x: Value, info: &TensorInfo, g: &mut Builder) -> Result<Value> {
    let (to, rank) = (Coding::of(info)?, g.rank(x));
    if info.scales.len() == 1 {
        let steps = g.divide(x, to.scale)?;
        return to.encode(round_away(steps, g)?, Activation::default(), g);
    }
    let mut each = |tensor: Tensor| {
        let vector = g.constant(tensor);
        g.along(vector, info.quantised_axis, rank)
    };
    let zeros =
        (0..info.scales.len()).map(|n| info.zero_points.get(n).map_or(to.zero as f32, |&zero| zero as f32));
    let (scales, zeros) =
        (each(Tensor::vector(info.scales.clone()))?, each(Tensor::vector(zeros.collect()))?);
    let steps = round_away(g.divide(x, scales)?, g)?;
    to.hold(g.plus(steps, zeros)?, Activation::default(), g)
}

/// Floats rounded to a grid that spans a range, and that is moved so that 0 lies on it.
fn fake_quantise(node: &Node, g: &mut Builder) -> Result<Value> {
    let (low, high, bits) =
        (node.options.number(0, 0f32)?, node.options.number(1, 0f32)?, node.options.number(2, 0i32)?);
    ensure!((1..=16).contains(&bits) && low < high, "it has {bits} bits for the range from {low} to {high}");
    let (first, last) = (f32::from(u8::from(node.options.flag(3)?)), ((1 << bits) - 1) as f32);
    let step = (high - low) / (last - first);
    let zero = (first - low / step).clamp(first, last).round();
    let (low, high) = ((first - zero) * step, (last - zero) * step);
    let held = g.clamp(node.input(0)?.floats()?, low, high)?;
    let steps = g.minus(held, low).and_then(|above| g.times(above, 1.0 / step))?;
    let steps = round_away(steps, g)?;
    g.mul_add(steps, step, low)
}

fn bitcast(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    reinterpret(g.cast(input.value, input.info.dtype()?)?, node.output.dtype()?, g)
}

/// The same bits as another type. The narrow elements of a wide one lie along the last axis, the lowest first.
pub fn reinterpret(x: Value, to: DType, g: &mut Builder) -> Result<Value> {
    let (from, rank) = (g.dtype(x), g.rank(x));
    if from.bits() == to.bits() {
        return g.bitcast(x, to);
    }
    ensure!(from.bits().min(to.bits()) >= 8, "it is not supported between {from} and {to}");
    let unsigned = |bits: usize| [DType::U8, DType::U16, DType::U32, DType::U64][(bits / 8).ilog2() as usize];
    let (narrow, wide) = (from.bits().min(to.bits()), from.bits().max(to.bits()));
    let shifts = g.iota(wide / narrow).and_then(|parts| g.times(parts, narrow))?;
    let (shifts, x) = (g.cast(shifts, unsigned(wide))?, g.bitcast(x, unsigned(from.bits()))?);
    let bits = if from.bits() == wide {
        let parts = g.unsqueeze(x, rank).and_then(|x| g.binary(Binary::Shr, x, shifts))?;
        g.cast(parts, unsigned(narrow))?
    } else {
        ensure!(g.shape(x).last() == Some(&(wide / narrow).into()), "its last axis does not hold one {to}");
        let parts = g.cast(x, unsigned(wide)).and_then(|x| g.binary(Binary::Shl, x, shifts))?;
        g.reduce(Combine::Sum, parts, &[rank - 1]).and_then(|sum| g.squeeze(sum, rank - 1))?
    };
    g.bitcast(bits, to)
}
