//! Powers, of floats and of integers.

use super::arithmetic::{abs, spread};
use super::exponential::exp_precisely;
use super::float::{self, Pair, if_equal, if_less, magnitude};
use super::logarithm::{log_precisely, with_ends};
use crate::{Builder, Unary, Value};

/// `x` to the power `y`, for any arithmetic type. Integers wrap, and an integer to a negative
/// power is 0 unless it is 1 or -1.
pub fn power(b: &mut Builder, x: Value, y: Value) -> Value {
    let [x, y] = spread(b, x, y);
    let ty = b.ty(x);
    if ty.dtype.is_float() {
        return pow(b, x, y);
    }
    if let Some(exponent @ 0..=64) = b.constant_bits(y) {
        return by_squaring(b, x, exponent);
    }
    let one = b.operand(1, ty);
    let [result, square, bits] = [one, x, y].map(|first| b.variable(first));
    b.repeat(ty.dtype.bits(), |b, _| {
        let (so_far, base, left) = (b.read(result), b.read(square), b.read(bits));
        let (last_bit, product) = (b.and(left, 1), b.mul(so_far, base));
        let next = [if_equal(b, (last_bit, 0), so_far, product), b.mul(base, base), b.shr(left, 1)];
        [result, square, bits].into_iter().zip(next).for_each(|(variable, value)| b.assign(variable, value));
    });
    let (result, a) = (b.read(result), abs(b, x));
    let reciprocal = if_equal(b, (a, 1), result, 0);
    if_less(b, (y, 0), reciprocal, result)
}

fn by_squaring(b: &mut Builder, x: Value, exponent: u64) -> Value {
    match exponent {
        0 => b.operand(1, b.ty(x)),
        1 => x,
        _ => {
            let root = by_squaring(b, x, exponent / 2);
            let square = b.mul(root, root);
            if exponent % 2 == 1 { b.mul(square, x) } else { square }
        }
    }
}

/// C's `pow`, within 1 ulp, so that a result which can be exact is. The usual constant exponents
/// take a few instructions, and are within 2 ulp.
pub fn pow(b: &mut Builder, x: Value, y: Value) -> Value {
    let [x, y] = spread(b, x, y);
    match float::constant(b, y) {
        Some(exponent @ (0.0 | 1.0 | 2.0 | 3.0 | 4.0)) => by_squaring(b, x, exponent as u64),
        Some(-1.0) => b.div(1.0, x),
        Some(0.5) => square_root(b, x),
        Some(-0.5) => {
            let root = square_root(b, x);
            b.div(1.0, root)
        }
        _ => any_power(b, x, y),
    }
}

/// Unlike `sqrt`, `pow` takes no notice of the sign of a zero or an infinity.
fn square_root(b: &mut Builder, x: Value) -> Value {
    let unsigned_zero = b.add(x, 0.0);
    let root = b.unary(Unary::Sqrt, unsigned_zero);
    if_equal(b, (x, f64::NEG_INFINITY), f64::INFINITY, root)
}

fn any_power(b: &mut Builder, x: Value, y: Value) -> Value {
    let a = magnitude(b, x);
    let Pair(logarithm, rest) = log_precisely(b, a);
    let logarithm = Pair(with_ends(b, a, logarithm), rest);
    let zero = b.operand(0.0, b.ty(x));
    let Pair(exponent, rest) = logarithm.times(b, Pair(y, zero));
    // Far outside the range of results, the rest is large or not a number.
    let size = magnitude(b, rest);
    let rest = if_less(b, (size, 0.001), rest, 0.0);
    let unsigned = exp_precisely(b, Pair(exponent, rest), 0.0);
    let unsigned = if_equal(b, (a, 1.0), 1.0, unsigned);

    let half = b.mul(y, 0.5);
    let (whole, even) = (is_whole(b, y), is_whole(b, half));
    let signed = float::flip_sign(b, unsigned, x);
    let of_whole = b.select(even, unsigned, signed);
    let of_negative = if_equal(b, (a, f64::INFINITY), unsigned, f64::NAN);
    let of_fraction = if_less(b, (x, 0.0), of_negative, unsigned);
    let result = b.select(whole, of_whole, of_fraction);
    if_equal(b, (y, 0.0), 1.0, result)
}

fn is_whole(b: &mut Builder, x: Value) -> Value {
    let rounded = b.unary(Unary::Round, x);
    b.equal(rounded, x)
}
