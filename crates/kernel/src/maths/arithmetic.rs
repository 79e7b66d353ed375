//! Arithmetic that is defined for every operand, where C's is not or differs.

use precast_tensor::DType;

use super::float::{self, Float, if_equal, if_less, magnitude, negate};
use super::lanes::fold_lanes;
use crate::{Binary, Builder, Unary, Value};

/// Two values with the same number of lanes.
pub(super) fn spread(b: &mut Builder, x: Value, y: Value) -> [Value; 2] {
    let lanes = b.ty(x).lanes.max(b.ty(y).lanes);
    [x, y].map(|value| b.splat(value, lanes))
}

/// The magnitude. The least value of a signed integer is its own.
pub fn abs(b: &mut Builder, x: Value) -> Value {
    match b.ty(x).dtype {
        dtype if dtype.is_float() => magnitude(b, x),
        dtype if dtype.is_signed() => {
            let negated = negate(b, x);
            b.max(x, negated)
        }
        _ => x,
    }
}

/// A float rounded up.
pub fn ceil(b: &mut Builder, x: Value) -> Value {
    let negated = negate(b, x);
    let floor = b.unary(Unary::Floor, negated);
    negate(b, floor)
}

/// The lesser, or NaN if either is.
pub fn minimum(b: &mut Builder, x: Value, y: Value) -> Value {
    extremum(b, Binary::Min, x, y)
}

/// The greater, or NaN if either is.
pub fn maximum(b: &mut Builder, x: Value, y: Value) -> Value {
    extremum(b, Binary::Max, x, y)
}

/// The instruction passes on a NaN in its second operand only.
fn extremum(b: &mut Builder, op: Binary, x: Value, y: Value) -> Value {
    let is_number = |b: &Builder, x| {
        !b.ty(x).dtype.is_float() || float::constant(b, x).is_some_and(|number| !number.is_nan())
    };
    match (is_number(b, x), is_number(b, y)) {
        (true, _) => b.binary(op, x, y),
        (_, true) => b.binary(op, y, x),
        _ => {
            let extreme = b.binary(op, x, y);
            if_equal(b, (x, x), extreme, x)
        }
    }
}

/// `y`, or 1 where dividing an integer by it could trap.
fn safe_divisor(b: &mut Builder, y: Value) -> Value {
    let dtype = b.ty(y).dtype;
    let all_ones = u64::MAX >> (64 - dtype.bits());
    if b.constant_bits(y).is_some_and(|bits| bits != 0 && bits != all_ones) {
        return y;
    }
    let y = if_equal(b, (y, 0), 1, y);
    if dtype.is_signed() { if_equal(b, (y, -1), 1, y) } else { y }
}

/// The quotient. Integers round towards zero, wrap, and give 0 when divided by 0.
pub fn divide(b: &mut Builder, x: Value, y: Value) -> Value {
    if b.ty(x).dtype.is_float() {
        return b.div(x, y);
    }
    let divisor = safe_divisor(b, y);
    let quotient = b.div(x, divisor);
    if divisor == y {
        return quotient;
    }
    // For 0 and -1, the product is what the quotient should be.
    let product = b.mul(x, y);
    if_equal(b, (divisor, y), quotient, product)
}

/// The exact remainder, with the dividend's sign. Integers give 0 when divided by 0.
pub fn remainder(b: &mut Builder, x: Value, y: Value) -> Value {
    let [x, y] = spread(b, x, y);
    if b.ty(x).dtype.is_float() {
        let divisor = magnitude(b, y);
        return float::odd(b, x, |b, dividend| long_division(b, dividend, divisor));
    }
    let divisor = safe_divisor(b, y);
    let quotient = b.div(x, divisor);
    let multiple = b.mul(quotient, divisor);
    b.sub(x, multiple)
}

/// Doubles the divisor up to the dividend, and subtracts it on the way back down. No step rounds.
fn long_division(b: &mut Builder, dividend: Value, divisor: Value) -> Value {
    let float = Float::of(b, dividend);
    let [top, bottom] = [dividend, divisor].map(|x| {
        let bits = b.bitcast(x, float.integer);
        b.shr(bits, float.fraction_bits)
    });
    let bottom = if_equal(b, (bottom, 0), -float.fraction_bits, bottom);
    let doublings = b.sub(top, bottom);
    let most = fold_lanes(b, doublings, |b, x, y| b.max(x, y));
    let most = b.max(most, 0);
    let most = b.index_from(most, 2 * float.bias + float.fraction_bits + 2);

    let [rest, multiple] = [dividend, divisor].map(|first| b.variable(first));
    b.repeat(&most, |b, _| {
        b.update(multiple, |b, multiple| {
            let doubled = b.add(multiple, multiple);
            if_less(b, (dividend, doubled), multiple, doubled)
        });
    });
    b.repeat(most + 1, |b, _| {
        let (before, step) = (b.read(rest), b.read(multiple));
        let (after, halved) = (b.sub(before, step), b.mul(step, 0.5));
        let (after, halved) = (if_less(b, (before, step), before, after), b.max(halved, divisor));
        b.assign(rest, after);
        b.assign(multiple, halved);
    });
    let rest = b.read(rest);
    let rest = if_less(b, (dividend, f64::INFINITY), rest, f64::NAN);
    if_less(b, (0.0, divisor), rest, f64::NAN)
}

/// `x << count`. A count that is negative, or the width or more, shifts everything out.
pub fn shift_left(b: &mut Builder, x: Value, count: Value) -> Value {
    shift(b, Binary::Shl, x, count)
}

/// `x >> count`, filled with the sign of a signed type. Counts are as for [`shift_left`].
pub fn shift_right(b: &mut Builder, x: Value, count: Value) -> Value {
    shift(b, Binary::Shr, x, count)
}

fn shift(b: &mut Builder, op: Binary, x: Value, count: Value) -> Value {
    let dtype = b.ty(x).dtype;
    let most = dtype.bits() as i64 - 1;
    if b.constant_bits(count).is_some_and(|count| count <= most as u64) {
        return b.binary(op, x, count);
    }
    let unsigned = b.bitcast(count, unsigned(dtype));
    let held = b.min(unsigned, most);
    let held = b.bitcast(held, dtype);
    let shifted = b.binary(op, x, held);
    if op == Binary::Shr && dtype.is_signed() { shifted } else { if_equal(b, (held, count), shifted, 0) }
}

/// The unsigned integer that takes as many bytes as `dtype`.
pub(super) fn unsigned(dtype: DType) -> DType {
    [DType::U8, DType::U16, DType::U32, DType::U64][dtype.bytes().ilog2() as usize]
}
