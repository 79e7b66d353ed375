//! The circular functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, SQRT_2};

use precast_tensor::DType;

use super::arithmetic::{shift_left, shift_right};
use super::float::{self, Float, Pair, alternating, factorial, if_equal, magnitude, odd, polynomial};
use super::lanes::fold_lanes;
use crate::{Builder, Type, Unary, Value};

/// `pi / 2` times `2^127`.
const HALF_PI: u128 = 0xc90f_daa2_2168_c234_c4c6_628b_80dc_1cd1;

/// The digits of `2 / pi` in base `2^24`: enough for the greatest `f64`.
const TWO_OVER_PI: [i32; 50] = [
    0xa2f983, 0x6e4e44, 0x1529fc, 0x2757d1, 0xf534dd, 0xc0db62, 0x95993c, 0x439041, 0xfe5163, 0xabdebb,
    0xc561b7, 0x246e3a, 0x424dd2, 0xe00649, 0x2eea09, 0xd1921c, 0xfe1deb, 0x1cb129, 0xa73ee8, 0x8235f5,
    0x2ebb44, 0x84e99c, 0x7026b4, 0x5f7e41, 0x3991d6, 0x398353, 0x39f49c, 0x845f8b, 0xbdf928, 0x3b1ff8,
    0x97ffde, 0x05980f, 0xef2f11, 0x8b5a0a, 0x6d1f6d, 0x367ecf, 0x27cb09, 0xb74f46, 0x3f669e, 0x5fea2d,
    0x7527ba, 0xc7ebe5, 0xf17b3d, 0x0739f7, 0x8a5292, 0xea6bfb, 0x5fb11f, 0x8d5d08, 0x560330, 0x46fc7b,
];

/// An angle as a number of quarter turns and a rest of at most an eighth of a turn.
struct Reduced {
    /// An integer of which only the last two bits count.
    quarters: Value,
    sine: Value,
    cosine: Value,
}

/// Reduces an angle with no sign. A vector with a great one takes a slow branch.
fn reduce(b: &mut Builder, a: Value) -> Reduced {
    let (float, ty) = (Float::of(b, a), b.ty(a));
    let shifter = 1.5 * float.first_whole();
    let shifted = b.mul_add(a, FRAC_2_PI, shifter);
    let n = b.sub(shifted, shifter);
    let pieces = float.pick(&float::pieces::<5>(HALF_PI, 9)[..], &float::pieces::<4>(HALF_PI, 33)).to_vec();
    let near = [shifted, float::subtract_multiple(b, a, n, &pieces)];
    let variables = near.map(|value| b.variable(value));

    let is_far = b.less(float.pick(32768.0, 1048576.0), a);
    let flags = b.convert(is_far, DType::I32);
    let any = fold_lanes(b, flags, |b, x, y| b.or(x, y));
    let any = b.less(0, any);
    b.when(any, |b| {
        let arrays = [(); 2].map(|()| b.private(ty.dtype, ty.lanes));
        b.store(arrays[0], 0, a);
        b.repeat(ty.lanes, |b, lane| {
            let angle = b.load(Type::scalar(ty.dtype), arrays[0], &lane);
            let (quarters, rest) =
                if ty.dtype == DType::F32 { reduce_far_single(b, angle) } else { reduce_far(b, angle) };
            for (array, value) in arrays.into_iter().zip([b.add(quarters, shifter), rest]) {
                b.store(array, &lane, value);
            }
        });
        for n in 0..2 {
            let far = b.load(ty, arrays[n], 0);
            let value = b.select(is_far, far, near[n]);
            b.assign(variables[n], value);
        }
    });

    let [shifted, r] = variables.map(|variable| b.read(variable));
    let (z, terms) = (b.mul(r, r), float.pick(4, 8));
    let sine = polynomial(b, z, (1..=terms).map(|n| alternating(n) / factorial(2 * n + 1)));
    let cosine = polynomial(b, z, (0..=terms + 1).map(|n| alternating(n) / factorial(2 * n)));
    let cube = b.mul(z, r);
    Reduced { quarters: b.bitcast(shifted, float.integer), sine: b.mul_add(sine, cube, r), cosine }
}

/// Payne and Hanek's reduction of an `f64` scalar: half of the angle's bits times one digit of
/// `2 / pi` is exact, and so is dropping the whole turns from each such product.
fn reduce_far(b: &mut Builder, angle: Value) -> (Value, Value) {
    let digits = TWO_OVER_PI.len();
    let (table, ty) = (b.private(DType::I32, digits), Type::scalar(DType::F64));
    for (n, &digit) in TWO_OVER_PI.iter().enumerate() {
        let digit = b.operand(digit, ty.of(DType::I32));
        b.store(table, n, digit);
    }
    let parts = float::halves(b, angle).map(|half| b.variable(half));
    let zero = b.operand(0.0, ty);
    let [quarters, fraction, lost] = [zero; 3].map(|zero| b.variable(zero));
    // Takes the nearest whole number out of `x`, and counts it.
    let carry = |b: &mut Builder, x: Value| {
        let whole = b.unary(Unary::Round, x);
        b.update(quarters, |b, quarters| b.add(quarters, whole));
        b.sub(x, whole)
    };
    b.repeat(digits, |b, n| {
        let digit = b.load(ty.of(DType::I32), table, n);
        let digit = b.convert(digit, DType::F64);
        for part in parts {
            b.update(part, |b, part| b.mul(part, 1.0 / f64::from(1 << 24)));
            let (part, so_far) = (b.read(part), b.read(fraction));
            let product = b.mul(part, digit);
            let turns = b.mul(product, 0.25);
            let turns = b.unary(Unary::Round, turns);
            let within_turn = b.mul_add(turns, -4.0, product);
            let term = carry(b, within_turn);
            let sum = Pair::sum(b, so_far, term);
            b.update(lost, |b, lost| b.add(lost, sum.1));
            b.update(fraction, |b, _| carry(b, sum.0));
        }
    });
    let (fraction, lost) = (b.read(fraction), b.read(lost));
    let correction = b.mul(lost, FRAC_PI_2);
    (b.read(quarters), b.mul_add(fraction, FRAC_PI_2, correction))
}

/// The same for an `f32`, in integers, since many GPUs have no `f64`. The quarter turns have 62 bits
/// after the point, so the whole turns wrap away.
fn reduce_far_single(b: &mut Builder, angle: Value) -> (Value, Value) {
    let bits = b.bitcast(angle, DType::U32);
    let bits = b.convert(bits, DType::U64);
    let (fraction, exponent) = (b.and(bits, 0x7f_ffff), b.shr(bits, 23));
    let (mantissa, zero) = (b.or(fraction, 0x80_0000), b.operand(0, b.ty(bits)));
    let turned = TWO_OVER_PI[..9].iter().zip(1..).fold(zero, |sum, (&digit, place)| {
        // One of the two counts is negative, unless both are 0, and shifts everything out.
        let level = 150 - 62 + 24 * place;
        let (product, up, down) = (b.mul(mantissa, digit), b.sub(exponent, level), b.sub(level, exponent));
        let (raised, lowered) = (shift_left(b, product, up), shift_right(b, product, down));
        let term = b.or(raised, lowered);
        b.add(sum, term)
    });
    let (rounded, rest) = (b.add(turned, 1i64 << 61), b.shl(turned, 2));
    let (quarters, rest) = (b.shr(rounded, 62), b.bitcast(rest, DType::I64));
    let (rest, unit) = (b.convert(rest, DType::F32), FRAC_PI_2 / 2f64.powi(64));
    // An infinite angle gives NaN.
    let nothing = b.sub(angle, angle);
    let correction = b.mul_add(rest, unit - f64::from(unit as f32), nothing);
    (b.convert(quarters, DType::F32), b.mul_add(rest, unit, correction))
}

/// The sine of an angle with no sign, turned on by some quarters.
fn sine_after(b: &mut Builder, a: Value, turned: i32) -> Value {
    let Reduced { quarters, sine, cosine } = reduce(b, a);
    let quarters = b.add(quarters, turned);
    let (parity, sign) = (b.and(quarters, 1), b.shl(quarters, b.ty(a).dtype.bits() as i64 - 2));
    let y = if_equal(b, (parity, 0), sine, cosine);
    float::flip_sign(b, y, sign)
}

/// The sine.
pub fn sin(b: &mut Builder, x: Value) -> Value {
    odd(b, x, |b, a| sine_after(b, a, 0))
}

/// The cosine.
pub fn cos(b: &mut Builder, x: Value) -> Value {
    let a = magnitude(b, x);
    sine_after(b, a, 1)
}

/// The tangent.
pub fn tan(b: &mut Builder, x: Value) -> Value {
    odd(b, x, |b, a| {
        let Reduced { quarters, sine, cosine } = reduce(b, a);
        let (parity, minus_sine) = (b.and(quarters, 1), float::negate(b, sine));
        let (rise, run) =
            (if_equal(b, (parity, 0), sine, cosine), if_equal(b, (parity, 0), cosine, minus_sine));
        b.div(rise, run)
    })
}

/// The angle from 0 to `pi / 2` whose tangent is `rise / run`, neither of which has a sign.
fn angle(b: &mut Builder, rise: Value, run: Value) -> Value {
    // Turning back by an eighth or a quarter of a turn leaves at most a sixteenth.
    let [shallow, not_steep] = [SQRT_2 - 1.0, SQRT_2 + 1.0].map(|slope| {
        let limit = b.mul(run, slope);
        b.less(rise, limit)
    });
    let ty = b.ty(rise);
    let low = [rise, run, b.operand(0.0, ty)];
    let middle = [b.sub(rise, run), b.add(rise, run), b.operand(FRAC_PI_4, ty)];
    let high = [float::negate(b, run), rise, b.operand(FRAC_PI_2, ty)];
    let [rise, run, turned] = [0, 1, 2].map(|n| {
        let otherwise = b.select(not_steep, middle[n], high[n]);
        b.select(shallow, low[n], otherwise)
    });
    let t = b.div(rise, run);
    let z = b.mul(t, t);
    let series =
        polynomial(b, z, (1..=Float::of(b, t).pick(8, 19)).map(|n| alternating(n) / f64::from(2 * n + 1)));
    let cube = b.mul(z, t);
    let rest = b.mul_add(series, cube, t);
    b.add(turned, rest)
}

/// `sqrt(1 - x^2)`, without cancellation.
fn other_side(b: &mut Builder, x: Value) -> Value {
    let (below, above) = (b.sub(1.0, x), b.add(1.0, x));
    let square = b.mul(below, above);
    b.unary(Unary::Sqrt, square)
}

/// The inverse of [`tan`].
pub fn atan(b: &mut Builder, x: Value) -> Value {
    let one = b.operand(1.0, b.ty(x));
    odd(b, x, |b, a| angle(b, a, one))
}

/// The inverse of [`sin`].
pub fn asin(b: &mut Builder, x: Value) -> Value {
    odd(b, x, |b, a| {
        let run = other_side(b, a);
        angle(b, a, run)
    })
}

/// The inverse of [`cos`].
pub fn acos(b: &mut Builder, x: Value) -> Value {
    let (rise, run) = (other_side(b, x), magnitude(b, x));
    let acute = angle(b, rise, run);
    let obtuse = b.sub(2.0 * FRAC_PI_2, acute);
    float::if_less(b, (x, 0.0), obtuse, acute)
}
