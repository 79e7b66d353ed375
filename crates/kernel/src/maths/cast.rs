//! Conversions between all element types, defined for every value.

use precast_tensor::DType;

use super::arithmetic::unsigned;
use super::float::{Float, if_equal, if_less, magnitude};
use super::narrow;
use crate::{Builder, Value};

/// The type of the values that hold elements of `dtype` in a kernel. A storage-only float travels
/// as its bits, and a narrow integer as a byte.
pub fn carrier(dtype: DType) -> DType {
    if dtype.is_float() && dtype.arithmetic() != dtype { unsigned(dtype) } else { dtype.arithmetic() }
}

/// The nearest value of `to`, ties to even, from and into the types' [`carrier`]s.
///
/// Integers wrap into narrower ones. A float is cut towards zero and held to an integer's range,
/// with NaN as 0. Anything but zero is true. A float too great for a narrower one becomes infinity
/// if there is one, else NaN if there is one, else the greatest value.
pub fn cast(b: &mut Builder, x: Value, from: DType, to: DType) -> Value {
    let is_narrow_float = |dtype: DType| dtype.is_float() && dtype.arithmetic() != dtype;
    if from == to {
        return x;
    }
    let x = if is_narrow_float(from) { narrow::decode(b, x, from) } else { x };
    if is_narrow_float(to) {
        let single = round_to_odd(b, x);
        return narrow::encode(b, single, to);
    }
    match to.integer_range() {
        Some(range) if from.is_float() => saturate(b, x, range, carrier(to)),
        Some(_) if to.bits() < 8 => {
            let (byte, unused) = (b.convert(x, carrier(to)), 8 - to.bits() as i64);
            let raised = b.shl(byte, unused);
            b.shr(raised, unused)
        }
        _ => b.convert(x, to),
    }
}

fn saturate(b: &mut Builder, x: Value, (least, greatest): (i128, i128), to: DType) -> Value {
    // The greatest integer of a wide type is not a float, so the clamp stops short of it.
    let dropped = (i64::from(greatest.ilog2()) - Float::of(b, x).fraction_bits).max(0);
    let top = (greatest >> dropped << dropped) as f64;
    let number = if least < 0 { if_equal(b, (x, x), x, 0.0) } else { x };
    let held = b.max(number, least as f64);
    let held = b.min(held, top);
    let whole = b.convert(held, to);
    if dropped == 0 { whole } else { if_less(b, (top, x), greatest as i64, whole) }
}

/// An `f32` whose last bit is set if it is inexact. Rounding that to a narrower float gives what
/// rounding `x` would have.
fn round_to_odd(b: &mut Builder, x: Value) -> Value {
    let dtype = b.ty(x).dtype;
    if dtype == DType::F32 || dtype.bytes() < 4 {
        return b.convert(x, DType::F32);
    }
    if dtype.is_integer() {
        return fit_single(b, x);
    }
    let nearest = b.convert(x, DType::F32);
    let back = b.convert(nearest, DType::F64);
    let (bits, exact, rounded) = (b.bitcast(nearest, DType::I32), magnitude(b, x), magnitude(b, back));
    let lowered = b.sub(bits, 1);
    let cut = if_less(b, (exact, rounded), lowered, bits);
    let odd = b.or(cut, 1);
    let bits = if_equal(b, (back, x), bits, odd);
    b.bitcast(bits, DType::F32)
}

/// A wide integer as an `f32`, exactly or else rounded to odd with 13 bits at least: two more than
/// any narrower float has. It needs no `f64`, which many GPUs lack.
fn fit_single(b: &mut Builder, x: Value) -> Value {
    let plain = b.convert(x, DType::F32);
    let size = magnitude(b, plain);
    (24..b.ty(x).dtype.bits()).step_by(12).fold(plain, |so_far, bits| {
        let dropped = (1i64 << (bits - 12)) - 1;
        let low = b.and(x, dropped);
        let carried = b.add(low, dropped);
        let marked = b.or(x, carried);
        let odd = b.and(marked, !dropped);
        let odd = b.convert(odd, DType::F32);
        if_less(b, (size, (1u64 << bits) as f64), so_far, odd)
    })
}
