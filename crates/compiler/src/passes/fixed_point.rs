//! Does a merged requantisation in integers, for processors on which floats are slow or emulated.

use precast_graph::{Binary, Builder, Error, Graph, Map, Op, Rounding, Unary, Value, tensor_of, to_f64};
use precast_tensor::{DType, Tensor};

use super::ranges::integer_magnitude;
use super::rewrite::{Attempt, Miss, Required, require, rewrite};
use crate::pattern::Nodes;

/// Whatever is added up stays below this.
const LIMIT: f64 = (1 << 30) as f64;

/// With fewer fractional bits than this, rounding the factors of bytes would show in the result.
const FEWEST_BITS: i32 = 14;

/// Replaces each quantisation of a sum of scaled integers, as `merge_requantisation` leaves it.
pub fn requantise_in_fixed_point(graph: &Graph) -> Result<Graph, Error> {
    rewrite(graph, |b, node| {
        let (Op::Map(Map::Quantise), &[mut x, scale, zero]) = (&node.op, &node.inputs[..]) else {
            return Err(Miss::NoMatch);
        };
        require(b.uniform(scale) == Some(1.0) && node.ty.dtype.bytes() <= 2)?;
        let zero = b.uniform(zero).required()?;
        let (least, most) = node.ty.dtype.integer_range().required()?;
        let mut ends = [most as f64, least as f64];
        for (end, limit) in ends.iter_mut().zip([Binary::Min, Binary::Max]) {
            if let Some((inner, bound)) = b.with_uniform(x, limit).filter(|(_, bound)| !bound.is_nan()) {
                (x, *end) = (inner, (bound.round_ties_even() + zero).clamp(least as f64, most as f64));
            }
        }
        let mut terms = Vec::new();
        while let Some([real, factor, rest]) = b.map_operands(x, Map::MulAdd) {
            let [integers] = b.map_operands(real, Map::Cast).required()?;
            terms.push((integers, b.repeated_tensor(factor).required()?.clone()));
            x = rest;
        }
        let offset = b.repeated_tensor(x).required()?.clone();
        let steps = match &terms[..] {
            [(sums, factor)] if b.dtype(*sums) == DType::I32 => rescaled(b, *sums, factor, offset)?,
            _ => weighted(b, &terms, &offset)?,
        };
        let codes = b.plus(steps, zero).and_then(|codes| b.clamp(codes, ends[1], ends[0]))?;
        Ok(b.cast(codes, node.ty.dtype)?)
    })
}

/// `function` of each element, as an `i32` constant.
fn each(b: &mut Builder, tensor: &Tensor, function: impl Fn(f64) -> f64) -> Value {
    let elements: Vec<_> = to_f64(tensor).into_iter().map(function).collect();
    b.constant(tensor_of(DType::I32, tensor.shape(), &elements))
}

/// `sums * factor + offset`, as TFLite's layers have it: a bias, then a multiplier and a shift.
fn rescaled(b: &mut Builder, sums: Value, factor: &Tensor, offset: Tensor) -> Attempt {
    require(to_f64(factor).iter().all(|factor| (1.0 / LIMIT..0.5).contains(factor)))?;
    let [offset, divisor] = [offset, factor.clone()].map(|tensor| b.constant(tensor));
    let bias = b.divide(offset, divisor).and_then(|bias| b.unary(Unary::Round, bias))?;
    let room = f64::from(i32::MAX) - integer_magnitude(b, sums);
    let bias = b.known(bias).filter(|bias| to_f64(bias).iter().all(|bias| bias.abs() <= room)).required()?;
    let shift = |factor: f64| factor.log2().floor() + 1.0;
    let (bias, shifts) = (each(b, &bias, |bias| bias), each(b, factor, shift));
    let multipliers = each(b, factor, |factor| factor * (31.0 - shift(factor)).exp2());
    let biased = b.plus(sums, bias)?;
    Ok(b.map(Map::Requantise(Rounding::Twice), &[biased, multipliers, shifts], DType::I32)?)
}

/// A sum of scaled bytes, with as many fractional bits as there is room for.
fn weighted(b: &mut Builder, terms: &[(Value, Tensor)], offset: &Tensor) -> Attempt {
    let are_bytes = terms.iter().all(|&(codes, _)| matches!(b.dtype(codes), DType::I8 | DType::U8));
    let total =
        |tensor: &Tensor| to_f64(tensor).into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0);
    let reach = terms.iter().map(|(_, factor)| 256.0 * total(factor)).sum::<f64>() + total(offset) + 1.0;
    let bits = (LIMIT / reach).log2() as i32;
    require(!terms.is_empty() && are_bytes && bits >= FEWEST_BITS)?;
    let unit = 2f64.powi(bits);
    let mut sum = each(b, offset, |offset| ((offset + 0.5) * unit).round());
    for (codes, factor) in terms {
        let (codes, factor) =
            (b.cast(*codes, DType::I32)?, each(b, factor, |factor| (factor * unit).round()));
        sum = b.mul_add(codes, factor, sum)?;
    }
    Ok(b.binary(Binary::Shr, sum, bits)?)
}
