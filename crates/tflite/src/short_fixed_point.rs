//! The logistic function and the hyperbolic tangent in 16-bit fixed point, rounded at every step as
//! gemmlowp's are. They only fill tables, so they work on numbers and not on values.

/// The nearest to 1 that a number with no integer bits comes.
const ONE: i32 = i16::MAX as i32;

fn held(x: i32) -> i32 {
    x.clamp(i16::MIN.into(), ONE)
}

/// `x / 2^bits`, ties away from zero.
fn shift_down(x: i32, bits: i32) -> i32 {
    x.signum() * ((x.abs() + (1 << (bits - 1))) >> bits)
}

/// The product of two fixed-point numbers, ties upwards.
fn product(a: i32, b: i32) -> i32 {
    held((a * b + (1 << 14)) >> 15)
}

/// `exp(-x)`, of a number with so many integer bits that is not negative.
fn exp_of_negated(x: i32, integer_bits: i32) -> i32 {
    let (bits, fixed) = (15 - integer_bits, |real: f64| (real * 32768.0).round() as i32);
    let quarter = 1 << (bits - 2);
    if x == 0 {
        return ONE;
    }
    if integer_bits > 5 && x > 32 << bits {
        return 0;
    }
    // Taylor's series about -1/8 serves for the part in [-1/4, 0).
    let part = (-x & (quarter - 1)) - quarter;
    let t = (part << integer_bits) + (1 << 12);
    let square = product(t, t);
    let higher = shift_down(product(square, square), 2) + product(square, t);
    let series = t + shift_down(product(higher, fixed(1.0 / 3.0)) + square, 1);
    let middle = fixed(libm::exp(-0.125));
    let powers = (0..7.min(integer_bits + 2)).filter(|bit| (part + x) & quarter << bit != 0);
    powers.fold(held(middle + product(middle, series)), |result, bit| {
        product(result, fixed(libm::exp(-f64::from(1 << bit) / 4.0)))
    })
}

/// `2 / (1 + x)` with two integer bits, by three rounds of Newton's method from the best straight line.
fn two_over_one_plus(x: i32) -> i32 {
    let half = (x + ONE + 1) / 2;
    let first = 23130 + product(half, -15420);
    (0..3).fold(first, |estimate, _| {
        estimate + held(4 * product(estimate, (1 << 13) - product(half, estimate)))
    })
}

/// The logistic function of a number with so many integer bits that is not negative.
pub fn logistic(x: i32, integer_bits: i32) -> i32 {
    if x == 0 { 1 << 14 } else { held(2 * two_over_one_plus(exp_of_negated(x, integer_bits))) }
}

/// The hyperbolic tangent of the same. Read with one more integer bit, the number is doubled.
pub fn tanh(x: i32, integer_bits: i32) -> i32 {
    if x == 0 { 0 } else { held(4 * (two_over_one_plus(exp_of_negated(x, integer_bits + 1)) - (1 << 13))) }
}
