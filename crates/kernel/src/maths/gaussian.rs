//! The error function and GELU.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::exponential::{exp, exp2m1};
use super::float::{self, Float, alternating, factorial, if_less, odd, polynomial};
use crate::{Builder, Value};

/// `log2(erfc(a)) / a` for `0 <= a <= 4`, fitted so that `erf` is within 3.5e-8 of itself.
const LOG_TAIL: [f64; 8] = [
    -1.62790704,
    -0.918443382,
    -0.148330539,
    0.0278772619,
    -0.000299384439,
    -0.00180407416,
    0.000549045217,
    -5.86464812e-05,
];

/// `erfc(a) e^(a^2)` for `1 <= a <= 6` in powers of `(a - 3) / (a + 3)`, within 1e-17.
const SCALED_TAIL: [f64; 15] = [
    0.17900115118138996,
    -0.32623356004303716,
    0.24560380171233195,
    -0.15011593650078744,
    0.07166583719774874,
    -0.024392499318273194,
    0.004269136347508256,
    0.0007077464443901538,
    -0.0005970623517093284,
    4.525472635483354e-05,
    6.406182073530546e-05,
    -1.284889451252353e-05,
    -8.008021319412685e-06,
    2.023603179641757e-06,
    1.2801900862962662e-06,
];

/// The eighth root of the normal distribution function for `-8 <= x <= 0`, fitted so that GELU is
/// within 2e-9.
const ROOT_OF_NORMAL: [f64; 9] = [
    0.917004049,
    0.0914578736,
    -0.0319260918,
    0.000675967545,
    0.00150868145,
    -3.16766418e-05,
    -5.93661134e-05,
    -7.32127546e-06,
    -2.84532774e-07,
];

/// The error function.
pub fn erf(b: &mut Builder, x: Value) -> Value {
    if !Float::of(b, x).is_single() {
        return odd(b, x, erf_double);
    }
    let a = float::magnitude(b, x);
    let held = b.min(4.0, a);
    let slope = polynomial(b, held, LOG_TAIL);
    let log_tail = b.mul(slope, held);
    let negative = exp2m1(b, log_tail);
    let y = float::magnitude(b, negative);
    float::flip_sign(b, y, x)
}

fn erf_double(b: &mut Builder, a: Value) -> Value {
    let held = b.min(6.0, a);
    let square = b.mul(held, held);
    let taylor = (0..19).map(|n| FRAC_2_SQRT_PI * alternating(n) / factorial(n) / f64::from(2 * n + 1));
    let slope = polynomial(b, square, taylor);
    let near = b.mul(slope, a);

    let (below, above, exponent) = (b.sub(held, 3.0), b.add(held, 3.0), float::negate(b, square));
    let t = b.div(below, above);
    let (scaled, bell) = (polynomial(b, t, SCALED_TAIL.map(|c| -c)), exp(b, exponent));
    let far = b.mul_add(scaled, bell, 1.0);
    if_less(b, (a, 1.0), near, far)
}

/// `x` times the normal distribution function of `x`. In `f32` it is within `3e-7 max(1, |x|)`.
pub fn gelu(b: &mut Builder, x: Value) -> Value {
    if !Float::of(b, x).is_single() {
        let (scaled, half) = (b.mul(x, FRAC_1_SQRT_2), b.mul(x, 0.5));
        let erf = erf(b, scaled);
        return b.mul_add(half, erf, half);
    }
    // gelu(x) = max(x, 0) + gelu(-|x|), and a root of that tail is nearly a polynomial.
    let negative = float::on_bits(b, x, |b, bits, float| b.or(bits, float.sign_bit()));
    let held = b.max(-8.0, negative);
    let root = polynomial(b, held, ROOT_OF_NORMAL);
    let (tail, half) = ((0..3).fold(root, |root, _| b.mul(root, root)), b.mul(x, 0.5));
    // This maximum is NaN for minus infinity, as the formula is, which multiplies that by 0.
    let line = b.mul_add(negative, -0.5, half);
    b.mul_add(held, tail, line)
}
