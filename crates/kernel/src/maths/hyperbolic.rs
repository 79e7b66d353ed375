//! The hyperbolic functions and their inverses, from exponentials and logarithms.

use std::f64::consts::{LN_2, LOG2_E};

use super::exponential::{exp_precisely, exp2m1, expm1};
use super::float::{Float, Pair, if_less, magnitude, odd};
use super::logarithm::log1p;
use crate::{Builder, Unary, Value};

/// `e^a / 2`, which is finite a little further than `e^a` is.
fn half_exp(b: &mut Builder, a: Value) -> Value {
    let zero = b.operand(0.0, b.ty(a));
    exp_precisely(b, Pair(a, zero), -1.0)
}

/// The hyperbolic sine.
pub fn sinh(b: &mut Builder, x: Value) -> Value {
    odd(b, x, |b, a| {
        let rise = expm1(b, a);
        let whole = b.add(rise, 1.0);
        let fall = b.div(rise, whole);
        let twice = b.add(rise, fall);
        let (near, far) = (b.mul(twice, 0.5), half_exp(b, a));
        if_less(b, (a, 20.0), near, far)
    })
}

/// The hyperbolic cosine.
pub fn cosh(b: &mut Builder, x: Value) -> Value {
    let a = magnitude(b, x);
    let rising = half_exp(b, a);
    let falling = b.div(0.25, rising);
    b.add(rising, falling)
}

/// The hyperbolic tangent. It never leaves the range from -1 to 1.
pub fn tanh(b: &mut Builder, x: Value) -> Value {
    odd(b, x, |b, a| {
        let held = b.min(20.0, a);
        let rise = if Float::of(b, a).is_single() {
            let doubled = b.mul(held, 2.0 * LOG2_E);
            exp2m1(b, doubled)
        } else {
            let doubled = b.add(held, held);
            expm1(b, doubled)
        };
        let denominator = b.add(rise, 2.0);
        b.div(rise, denominator)
    })
}

/// `log1p(near)`, or `log(2 a)` where `a` is so great that they agree and `near` may overflow.
fn log1p_or_far(b: &mut Builder, near: Value, a: Value) -> Value {
    let far = b.less(Float::of(b, a).first_whole(), a);
    let argument = b.select(far, a, near);
    let y = log1p(b, argument);
    let doubled = b.add(y, LN_2);
    b.select(far, doubled, y)
}

/// The inverse of [`sinh`].
pub fn asinh(b: &mut Builder, x: Value) -> Value {
    odd(b, x, |b, a| {
        let (square, radicand) = (b.mul(a, a), b.mul_add(a, a, 1.0));
        let root = b.unary(Unary::Sqrt, radicand);
        let denominator = b.add(root, 1.0);
        let root_less_one = b.div(square, denominator);
        let near = b.add(a, root_less_one);
        log1p_or_far(b, near, a)
    })
}

/// The inverse of [`cosh`].
pub fn acosh(b: &mut Builder, x: Value) -> Value {
    let (below, above) = (b.sub(x, 1.0), b.add(x, 1.0));
    let radicand = b.mul(below, above);
    let root = b.unary(Unary::Sqrt, radicand);
    let near = b.add(below, root);
    let y = log1p_or_far(b, near, x);
    if_less(b, (x, 1.0), f64::NAN, y)
}

/// The inverse of [`tanh`].
pub fn atanh(b: &mut Builder, x: Value) -> Value {
    odd(b, x, |b, a| {
        let (twice, gap) = (b.add(a, a), b.sub(1.0, a));
        let ratio = b.div(twice, gap);
        let y = log1p(b, ratio);
        b.mul(y, 0.5)
    })
}
