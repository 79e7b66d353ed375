//! The exponential and its kin. Each splits its argument into a whole power of two and a rest.
//!
//! The polynomials for `f32` have the least greatest relative error on the range of that rest.

use std::f64::consts::{LN_2, LOG2_E};

use super::float::{self, Float, Pair, clamp, factorial, if_less, polynomial, power_of_two};
use crate::{Builder, TargetOp, Value};

/// `e^r` for `|r| <= ln(2) / 2`, within 9.2e-8.
const EXP: [f64; 6] = [1.0, 0.999999702, 0.499991447, 0.166676402, 0.0418984145, 0.00829023868];
/// `2^f` for `|f| <= 1 / 2`, within 9.2e-8.
const EXP2: [f64; 6] = [1.0, 0.693147004, 0.240222424, 0.0555073358, 0.00967151765, 0.00132647424];
/// `(2^f - 1) / f` for `|f| <= 1 / 2`, within 1.1e-8.
const EXP2M1: [f64; 6] = [LN_2, 0.240226492, 0.0555035733, 0.00961823761, 0.00133907411, 0.00015403521];

/// `ln(2)` in two pieces, the first of which any exponent multiplies exactly.
pub(super) fn ln_2(float: Float) -> [f64; 2] {
    float::pieces(0x58b9_0bfb_e8e7_bcd5_e4f1_d9cc_01f9_7b57, float.pick(16, 40))
}

/// `x`, held to just outside the range in which `e^x` and half of it are finite and not 0.
fn hold(b: &mut Builder, x: Value) -> Value {
    let (low, high) = Float::of(b, x).pick((-105.0, 90.0), (-746.0, 711.0));
    clamp(b, x, low, high)
}

/// `(n, r)` with `x = n ln(2) + r`, `n` whole and `r` small.
fn reduce(b: &mut Builder, x: Value) -> (Value, Value) {
    let float = Float::of(b, x);
    let shifted = b.mul_add(x, LOG2_E, float.shifter());
    let n = b.sub(shifted, float.shifter());
    (n, float::subtract_multiple(b, x, n, &ln_2(float)))
}

/// `e^r - 1 - r` for a small `r`, by Taylor's series.
fn curvature(b: &mut Builder, r: Value) -> Value {
    let series = polynomial(b, r, (2..=Float::of(b, r).pick(8, 14)).map(|n| 1.0 / factorial(n)));
    let square = b.mul(r, r);
    b.mul(square, series)
}

/// `x 2^n`, for an `x` near 1 and a whole `n` that may lie outside the normal range.
fn scale(b: &mut Builder, x: Value, n: Value) -> Value {
    let float = Float::of(b, x);
    if float.is_single() {
        return b.target_op(TargetOp::Scale, &[x, n]);
    }
    let first = b.mul_add(n, 0.5, float.shifter());
    let half = b.sub(first, float.shifter());
    let rest = b.sub(n, half);
    [first, b.add(rest, float.shifter())].into_iter().fold(x, |x, shifted| {
        let factor = power_of_two(b, shifted);
        b.mul(x, factor)
    })
}

/// `e^x`.
pub fn exp(b: &mut Builder, x: Value) -> Value {
    let held = hold(b, x);
    let (n, r) = reduce(b, held);
    let near_one = if Float::of(b, x).is_single() {
        polynomial(b, r, EXP)
    } else {
        let curvature = curvature(b, r);
        let excess = b.add(r, curvature);
        b.add(excess, 1.0)
    };
    scale(b, near_one, n)
}

/// `e^x 2^shift`, so nearly rounded right that a result which can be exact is. The second part of
/// `x` must be small.
pub(super) fn exp_precisely(b: &mut Builder, x: Pair, shift: f64) -> Value {
    let float = Float::of(b, x.0);
    let [high, low] = ln_2(float);
    let held = hold(b, x.0);
    let (n, _) = reduce(b, held);
    let (exact, rest) = (b.mul_add(n, -high, held), b.mul_add(n, -low, x.1));
    let Pair(r, lost) = Pair::sum(b, exact, rest);
    let Pair(line, line_lost) = Pair::sum(b, 1.0, r);
    let (curvature, lost) = (curvature(b, r), b.mul_add(lost, line, line_lost));
    let small = b.add(curvature, lost);
    let (near_one, n) = (b.add(line, small), b.add(n, shift));
    scale(b, near_one, n)
}

/// `e^x - 1`.
pub fn expm1(b: &mut Builder, x: Value) -> Value {
    let float = Float::of(b, x);
    let held = clamp(b, x, -40.0, float.pick(89.0, 710.0));
    let (n, r) = reduce(b, held);
    let curvature = curvature(b, r);
    // Working with halves keeps the power finite at the top of the range.
    let shifted = b.add(n, float.shifter() - 1.0);
    let half_power = power_of_two(b, shifted);
    let half = b.sub(half_power, 0.5);
    let half = b.mul_add(half_power, r, half);
    let half = b.mul_add(half_power, curvature, half);
    let (whole, a) = (b.add(half, half), float::magnitude(b, x));
    if_less(b, (a, 0.25 / float.first_whole()), x, whole)
}

/// `2^x - 1` of an `f32` in the normal range of exponents.
pub(super) fn exp2m1(b: &mut Builder, x: Value) -> Value {
    let (power, f) = split(b, x, 0.0);
    let slope = polynomial(b, f, EXP2M1);
    let (excess, base) = (b.mul(slope, f), b.sub(power, 1.0));
    b.mul_add(power, excess, base)
}

/// `(2^(n + shift), x - n)` for the whole `n` nearest to `x`.
fn split(b: &mut Builder, x: Value, shift: f64) -> (Value, Value) {
    let shifter = Float::of(b, x).shifter() + shift;
    let shifted = b.add(x, shifter);
    let n = b.sub(shifted, shifter);
    (power_of_two(b, shifted), b.sub(x, n))
}

/// `2^x` for `x <= 0`, as a softmax needs it. It is exactly 1 at 0, and NaN stays. In `f32`, a
/// result below `2^-125.5` is exactly 0, so that no subnormal slows what follows.
pub fn exp2_nonpositive(b: &mut Builder, x: Value) -> Value {
    if !Float::of(b, x).is_single() {
        let natural = b.mul(x, LN_2);
        return exp(b, natural);
    }
    // Half the power reaches 0 one step before the product could be subnormal.
    let held = b.max(-126.0, x);
    let (half_power, f) = split(b, held, -1.0);
    let twice = polynomial(b, f, EXP2.map(|coefficient| 2.0 * coefficient));
    b.mul(twice, half_power)
}

/// `1 / (1 + e^-x)`. It is within 1.5e-7 in `f32`, where results in the subnormal range may be 0
/// and the relative error of small ones grows with `-x`.
pub fn sigmoid(b: &mut Builder, x: Value) -> Value {
    let float = Float::of(b, x);
    if !float.is_single() {
        let a = float::magnitude(b, x);
        let falling = float::negate(b, a);
        let small = exp(b, falling);
        let (numerator, denominator) = (if_less(b, (x, 0.0), small, 1.0), b.add(small, 1.0));
        return b.div(numerator, denominator);
    }
    let held = clamp(b, x, -89.0, 20.0);
    let shifted = b.mul_add(held, -LOG2_E, float.shifter());
    let n = b.sub(shifted, float.shifter());
    let minus_r = b.mul_add(n, LN_2, held);
    let near_one = polynomial(b, minus_r, (0..).zip(EXP).map(|(n, c)| float::alternating(n) * c));
    let power = power_of_two(b, shifted);
    let denominator = b.mul_add(near_one, power, 1.0);
    b.div(1.0, denominator)
}
