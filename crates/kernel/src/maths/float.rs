//! The layout of floats, and the small steps that the maths functions are built from.

use precast_tensor::DType;

use crate::{Builder, Operand, Unary, Value};

/// How `f32` or `f64` is laid out.
#[derive(Clone, Copy)]
pub struct Float {
    pub dtype: DType,
    /// The signed integer of the same width.
    pub integer: DType,
    pub fraction_bits: i64,
    pub bias: i64,
}

impl Float {
    pub fn of(b: &Builder, x: Value) -> Self {
        match b.ty(x).dtype {
            dtype @ DType::F32 => Self { dtype, integer: DType::I32, fraction_bits: 23, bias: 127 },
            dtype @ DType::F64 => Self { dtype, integer: DType::I64, fraction_bits: 52, bias: 1023 },
            other => unreachable!("a float function was asked of {other}"),
        }
    }

    pub fn is_single(self) -> bool {
        self.dtype == DType::F32
    }

    /// The first for `f32`, and the second for `f64`.
    pub fn pick<T>(self, single: T, double: T) -> T {
        if self.is_single() { single } else { double }
    }

    pub fn sign_bit(self) -> i64 {
        1 << (self.dtype.bits() - 1)
    }

    /// The least number of which every greater one is whole.
    pub fn first_whole(self) -> f64 {
        (1u64 << self.fraction_bits) as f64
    }

    pub fn least_normal(self) -> f64 {
        self.pick(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)
    }

    /// Adding this to a small number rounds it to a whole one, and leaves that, plus the bias, in
    /// the last bits. From there [`power_of_two`] shifts it into the exponent.
    pub fn shifter(self) -> f64 {
        1.5 * self.first_whole() + self.bias as f64
    }
}

/// The number in each lane of a float, if it is a constant.
pub fn constant(b: &Builder, x: Value) -> Option<f64> {
    let bits = b.constant_bits(x)?;
    Some(Float::of(b, x).pick(f32::from_bits(bits as u32).into(), f64::from_bits(bits)))
}

/// `2^n`, from `n` plus the [`Float::shifter`]. It is 0 just below the normal range, and infinite
/// just above it.
pub fn power_of_two(b: &mut Builder, shifted: Value) -> Value {
    on_bits(b, shifted, |b, bits, float| b.shl(bits, float.fraction_bits))
}

/// A function of a float's bits.
pub fn on_bits(b: &mut Builder, x: Value, change: impl FnOnce(&mut Builder, Value, Float) -> Value) -> Value {
    let float = Float::of(b, x);
    let bits = b.bitcast(x, float.integer);
    let bits = change(b, bits, float);
    b.bitcast(bits, float.dtype)
}

pub fn magnitude(b: &mut Builder, x: Value) -> Value {
    on_bits(b, x, |b, bits, float| b.and(bits, !float.sign_bit()))
}

/// `x`, negated where `sign` has its sign bit.
pub fn flip_sign(b: &mut Builder, x: Value, sign: Value) -> Value {
    on_bits(b, x, |b, bits, float| {
        let sign = b.bitcast(sign, float.integer);
        let sign = b.and(sign, float.sign_bit());
        b.xor(bits, sign)
    })
}

/// An odd function, from its values on the numbers with no sign.
pub fn odd(b: &mut Builder, x: Value, function: impl FnOnce(&mut Builder, Value) -> Value) -> Value {
    let a = magnitude(b, x);
    let y = function(b, a);
    flip_sign(b, y, x)
}

/// `x` held between two bounds. NaN stays.
pub fn clamp(b: &mut Builder, x: Value, low: f64, high: f64) -> Value {
    let x = b.max(low, x);
    b.min(high, x)
}

/// `then` where `x < y`, and else, or for NaN, `otherwise`.
pub fn if_less(
    b: &mut Builder,
    (x, y): (impl Into<Operand>, impl Into<Operand>),
    then: impl Into<Operand>,
    otherwise: impl Into<Operand>,
) -> Value {
    let less = b.less(x, y);
    b.select(less, then, otherwise)
}

/// `then` where `x == y`, and else `otherwise`.
pub fn if_equal(
    b: &mut Builder,
    (x, y): (Value, impl Into<Operand>),
    then: impl Into<Operand>,
    otherwise: impl Into<Operand>,
) -> Value {
    let equal = b.equal(x, y);
    b.select(equal, then, otherwise)
}

pub fn negate(b: &mut Builder, x: Value) -> Value {
    b.unary(Unary::Neg, x)
}

/// The polynomial with these coefficients, the constant one first, by Horner's rule.
pub fn polynomial(b: &mut Builder, x: Value, coefficients: impl IntoIterator<Item = f64>) -> Value {
    let mut coefficients: Vec<_> = coefficients.into_iter().collect();
    let highest = b.operand(coefficients.pop().unwrap_or(0.0), b.ty(x));
    coefficients.into_iter().rev().fold(highest, |sum, coefficient| b.mul_add(sum, x, coefficient))
}

pub fn factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product()
}

/// `(-1)^n`, for alternating series.
pub fn alternating(n: i32) -> f64 {
    if n % 2 == 0 { 1.0 } else { -1.0 }
}

/// Splits the constant `digits / 2^127` into `N` numbers. All but the last are of at most `bits`
/// bits, so that their products with a small whole number are exact even when not fused.
pub fn pieces<const N: usize>(mut digits: u128, bits: usize) -> [f64; N] {
    std::array::from_fn(|n| {
        let dropped = if n + 1 == N { 0 } else { 128 - bits * (n + 1) };
        let piece = digits >> dropped << dropped;
        digits -= piece;
        piece as f64 / (1u128 << 127) as f64
    })
}

/// `x - n * constant`, for a constant in [`pieces`].
pub fn subtract_multiple(b: &mut Builder, x: Value, n: Value, pieces: &[f64]) -> Value {
    pieces.iter().fold(x, |rest, piece| b.mul_add(n, -piece, rest))
}

/// A number of twice the precision: the second part is what rounding the first one lost.
#[derive(Clone, Copy)]
pub struct Pair(pub Value, pub Value);

impl Pair {
    /// Knuth's exact sum.
    pub fn sum(b: &mut Builder, x: impl Into<Operand>, y: Value) -> Self {
        let x = b.operand(x, b.ty(y));
        let sum = b.add(x, y);
        let of_y = b.sub(sum, x);
        let of_x = b.sub(sum, of_y);
        let (x_lost, y_lost) = (b.sub(x, of_x), b.sub(y, of_y));
        Self(sum, b.add(x_lost, y_lost))
    }

    /// Dekker's exact product, which needs no fused multiply-add.
    pub fn product(b: &mut Builder, x: Value, y: Value) -> Self {
        let ([x_high, x_low], [y_high, y_low]) = (halves(b, x), halves(b, y));
        let product = b.mul(x, y);
        let parts = [(x_high, y_high), (x_high, y_low), (x_low, y_high), (x_low, y_low)];
        let start = negate(b, product);
        Self(product, parts.into_iter().fold(start, |lost, (x, y)| b.mul_add(x, y, lost)))
    }

    pub fn plus(self, b: &mut Builder, other: Self) -> Self {
        let (Self(sum, lost), rest) = (Self::sum(b, self.0, other.0), b.add(self.1, other.1));
        Self(sum, b.add(lost, rest))
    }

    pub fn times(self, b: &mut Builder, other: Self) -> Self {
        let Self(product, lost) = Self::product(b, self.0, other.0);
        let lost = b.mul_add(self.0, other.1, lost);
        Self(product, b.mul_add(self.1, other.0, lost))
    }
}

/// Two numbers of half the precision that add up to `x`.
pub fn halves(b: &mut Builder, x: Value) -> [Value; 2] {
    let high = on_bits(b, x, |b, bits, float| b.and(bits, -1i64 << (float.fraction_bits / 2 + 1)));
    [high, b.sub(x, high)]
}
