//! The floats of fewer than 32 bits, to and from `f32`.

use precast_tensor::DType;

use super::cast::carrier;
use super::float::{if_equal, if_less, magnitude};
use crate::{Builder, TargetOp, Value};

/// The bits of `f32`'s infinity, above which every magnitude is NaN.
const INFINITY: i32 = 0x7f80_0000;
const QUIET_NAN: i32 = 0x7fc0_0000;

/// A float with a sign and subnormals, by its codes.
struct Format {
    fraction_bits: i32,
    bias: i32,
    sign: i32,
    /// The code of the greatest finite value.
    greatest: i32,
    /// The code for a number beyond that.
    overflow: i32,
    /// The code for NaN. One that is `sign` takes the place of negative zero, unless the format
    /// has no NaN, and `overflow` is `greatest`.
    nan: i32,
}

impl Format {
    fn of(dtype: DType) -> Self {
        let (fraction_bits, bias, greatest, overflow, nan) = match dtype {
            DType::F4E2M1 => (1, 1, 0x7, 0x7, 0x8),
            DType::F6E2M3 => (3, 1, 0x1f, 0x1f, 0x20),
            DType::F6E3M2 => (2, 3, 0x1f, 0x1f, 0x20),
            DType::F8E4M3Fn => (3, 7, 0x7e, 0x7f, 0x7f),
            DType::F8E4M3Fnuz => (3, 8, 0x7f, 0x80, 0x80),
            DType::F8E5M2 => (2, 15, 0x7b, 0x7c, 0x7e),
            DType::F8E5M2Fnuz => (2, 16, 0x7f, 0x80, 0x80),
            DType::F16 => (10, 15, 0x7bff, 0x7c00, 0x7e00),
            other => unreachable!("{other} is not a narrow float with subnormals"),
        };
        Self { fraction_bits, bias, sign: 1 << (dtype.bits() - 1), greatest, overflow, nan }
    }

    /// What to add to a normal number's code, once shifted into place, to have its `f32`.
    fn rebias(&self) -> i32 {
        (127 - self.bias) << 23
    }

    /// The distance between subnormals.
    fn least(&self) -> f64 {
        0.5f64.powi(self.bias + self.fraction_bits - 1)
    }
}

/// The `f32` that a code stands for.
pub fn decode(b: &mut Builder, code: Value, dtype: DType) -> Value {
    let wide = b.convert(code, DType::I32);
    let bits = match dtype {
        DType::F16 => return b.target_op(TargetOp::WidenHalf, &[code]),
        DType::BF16 => b.shl(wide, 16),
        DType::F8E8M0 => {
            let normal = b.shl(wide, 23);
            let number = b.max(normal, 1 << 22);
            if_equal(b, (wide, 0xff), QUIET_NAN, number)
        }
        _ => decode_signed(b, wide, &Format::of(dtype)),
    };
    b.bitcast(bits, DType::F32)
}

fn decode_signed(b: &mut Builder, code: Value, format: &Format) -> Value {
    let unsigned = b.and(code, format.sign - 1);
    let (shifted, steps) = (b.shl(unsigned, 23 - format.fraction_bits), b.convert(unsigned, DType::F32));
    let (normal, subnormal) = (b.add(shifted, format.rebias()), b.mul(steps, format.least()));
    let subnormal = b.bitcast(subnormal, DType::I32);
    let mut bits = if_less(b, (unsigned, 1 << format.fraction_bits), subnormal, normal);
    if format.overflow == format.sign {
        bits = if_equal(b, (code, format.nan), QUIET_NAN, bits);
    } else if format.overflow != format.greatest {
        bits = if_less(b, (format.greatest, unsigned), QUIET_NAN, bits);
        if format.overflow != format.nan {
            bits = if_equal(b, (unsigned, format.overflow), INFINITY, bits);
        }
    }
    let sign = b.and(code, format.sign);
    let sign = b.shl(sign, format.sign.leading_zeros() as i32);
    b.or(bits, sign)
}

/// The code nearest to an `f32`.
pub fn encode(b: &mut Builder, x: Value, dtype: DType) -> Value {
    match dtype {
        DType::F16 => b.target_op(TargetOp::NarrowHalf, &[x]),
        DType::BF16 => b.target_op(TargetOp::NarrowBf16, &[x]),
        _ => round_in_integers(b, x, dtype),
    }
}

/// The same, with no instruction for it.
pub fn round_in_integers(b: &mut Builder, x: Value, dtype: DType) -> Value {
    let a = magnitude(b, x);
    let (bits, unsigned) = (b.bitcast(x, DType::I32), b.bitcast(a, DType::I32));
    let code = match dtype {
        DType::BF16 => {
            let (number, upper) = (shift_rounding(b, bits, 16), b.shr(bits, 16));
            let nan = b.or(upper, 0x40);
            if_less(b, (INFINITY, unsigned), nan, number)
        }
        // There is no even neighbour among powers of two: a tie goes up. The sign is dropped.
        DType::F8E8M0 => {
            let held = b.min(unsigned, INFINITY);
            let raised = b.add(held, 1 << 22);
            let exponent = b.shr(raised, 23);
            if_less(b, (unsigned, 3 << 21), 0, exponent)
        }
        _ => encode_signed(b, bits, a, &Format::of(dtype)),
    };
    b.convert(code, carrier(dtype))
}

fn encode_signed(b: &mut Builder, bits: Value, a: Value, format: &Format) -> Value {
    let unsigned = b.bitcast(a, DType::I32);
    let rebiased = b.sub(unsigned, format.rebias());
    let normal = shift_rounding(b, rebiased, 23 - format.fraction_bits);
    // In a sum with this, the last bit is worth one subnormal step.
    let shifter = format.least() * f64::from(1 << 23);
    let sum = b.add(a, shifter);
    let sum = b.bitcast(sum, DType::I32);
    let subnormal = b.sub(sum, (shifter as f32).to_bits() as i32);
    let code = if_less(b, (rebiased, 1 << 23), subnormal, normal);
    let code = b.min(code, format.overflow);

    let sign = b.shr(bits, format.sign.leading_zeros() as i32);
    let mut sign = b.and(sign, format.sign);
    if format.overflow == format.sign {
        sign = if_equal(b, (code, 0), 0, sign);
    }
    let (number, nan) = (b.or(code, sign), b.or(sign, format.nan));
    if_less(b, (INFINITY, unsigned), nan, number)
}

/// `bits >> count`, rounded to even.
fn shift_rounding(b: &mut Builder, bits: Value, count: i32) -> Value {
    let kept = b.shr(bits, count);
    let (parity, raised) = (b.and(kept, 1), b.add(bits, (1 << (count - 1)) - 1));
    let raised = b.add(raised, parity);
    b.shr(raised, count)
}
