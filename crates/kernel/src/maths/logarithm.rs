//! Logarithms, from `log(m) = 2 atanh(s)` with `s = (m - 1) / (m + 1)` and `m` near 1.

use std::f64::consts::FRAC_1_SQRT_2;

use super::exponential::ln_2;
use super::float::{Float, Pair, if_equal, if_less, polynomial};
use crate::{Builder, Value};

/// `(n, m - 1)` with `x = m 2^n` and `m` within a factor of `sqrt(2)` of 1, for a finite `x > 0`.
fn reduce(b: &mut Builder, x: Value) -> (Value, Value) {
    let float = Float::of(b, x);
    let (subnormal, enlarged) = (b.less(x, float.least_normal()), b.mul(x, float.first_whole()));
    let normal = b.select(subnormal, enlarged, x);
    let bits = b.bitcast(normal, float.integer);
    let least = float.pick((FRAC_1_SQRT_2 as f32).to_bits().into(), FRAC_1_SQRT_2.to_bits() as i64);
    let above = b.sub(bits, least);
    let (n, fraction) = (b.shr(above, float.fraction_bits), b.and(above, (1i64 << float.fraction_bits) - 1));
    let m = b.add(fraction, least);
    let (n, m) = (b.convert(n, float.dtype), b.bitcast(m, float.dtype));
    let lowered = b.sub(n, float.fraction_bits);
    (b.select(subnormal, lowered, n), b.sub(m, 1.0))
}

/// The series of `2 atanh(s)` from the term in `s^(2 first + 1)` on, over that power, of `z = s^2`.
fn series(b: &mut Builder, z: Value, first: i32, last: i32) -> Value {
    polynomial(b, z, (first..=last).map(|n| 2.0 / f64::from(2 * n + 1)))
}

/// `logarithm` where `x` is finite and positive, and else what C's `log` gives.
pub(super) fn with_ends(b: &mut Builder, x: Value, logarithm: Value) -> Value {
    let y = if_less(b, (x, f64::INFINITY), logarithm, x);
    let y = if_less(b, (x, 0.0), f64::NAN, y);
    if_equal(b, (x, 0.0), f64::NEG_INFINITY, y)
}

/// `log(x) + small`.
fn log_plus(b: &mut Builder, x: Value, small: Option<Value>) -> Value {
    let float = Float::of(b, x);
    let ((n, f), [high, low]) = (reduce(b, x), ln_2(float));
    let denominator = b.add(f, 2.0);
    let s = b.div(f, denominator);
    let z = b.mul(s, s);
    // Since 2 s = f - s f, the rounding of `s` touches only the lesser part.
    let (series, minus_f) = (series(b, z, 1, float.pick(4, 10)), b.sub(0.0, f));
    let factor = b.mul_add(series, z, minus_f);
    let least = b.mul_add(n, low, small.map_or(0.0.into(), crate::Operand::from));
    let lesser = b.mul_add(s, factor, least);
    let of_m = b.add(f, lesser);
    let y = b.mul_add(n, high, of_m);
    with_ends(b, x, y)
}

/// The natural logarithm.
pub fn log(b: &mut Builder, x: Value) -> Value {
    log_plus(b, x, None)
}

/// `log(1 + x)`.
pub fn log1p(b: &mut Builder, x: Value) -> Value {
    let Pair(sum, lost) = Pair::sum(b, 1.0, x);
    let correction = b.div(lost, sum);
    let y = log_plus(b, sum, Some(correction));
    if_equal(b, (sum, 1.0), x, y)
}

/// The logarithm of a finite `x > 0`, to about a dozen bits more than one float holds.
pub(super) fn log_precisely(b: &mut Builder, x: Value) -> Pair {
    let (float, ty) = (Float::of(b, x), b.ty(x));
    let ((n, f), [high, low]) = (reduce(b, x), ln_2(float));
    let denominator = Pair::sum(b, 2.0, f);
    let (quotient, zero) = (b.div(f, denominator.0), b.operand(0.0, ty));
    let Pair(back, back_lost) = Pair(quotient, zero).times(b, denominator);
    let shortfall = b.sub(f, back);
    let shortfall = b.sub(shortfall, back_lost);
    let s = Pair(quotient, b.div(shortfall, denominator.0));

    let z = s.times(b, s);
    let (series, cube) = (series(b, z.0, 2, float.pick(6, 12)), z.times(b, s));
    let two_thirds = float.pick((2.0f32 / 3.0).into(), 2.0 / 3.0);
    let rest = b.mul(series, z.0);
    let Pair(factor, lost) = Pair::sum(b, two_thirds, rest);
    let factor = Pair(factor, b.add(lost, f64::mul_add(two_thirds, -3.0, 2.0) / 3.0));
    let odd_terms = cube.times(b, factor);
    let of_m = Pair(b.add(s.0, s.0), b.add(s.1, s.1)).plus(b, odd_terms);
    let Pair(sum, lost) = Pair(b.mul(n, high), b.mul(n, low)).plus(b, of_m);
    Pair::sum(b, sum, lost)
}
