//! Fixed-point arithmetic on `i32` values, which rounds at every step as gemmlowp's does.
//!
//! Q*n* is a number with *n* integer bits and 31 - *n* fractional ones. The product of a Q*a* and a
//! Q*b* is a Q(*a* + *b*).

use precast_graph::{Binary, Builder, Map, Operand, Rounding, Unary, Value, ensure};
use precast_tensor::{DType, Tensor};

use crate::Result;

/// The nearest to 1 that a Q0 comes.
pub const ONE: i32 = i32::MAX;

/// √½ as a Q0.
const ROOT_HALF: i32 = 1_518_500_250;

/// The real number `fraction * 2^(shift - 31)`.
#[derive(Clone, Copy)]
pub struct Multiplier {
    pub fraction: i32,
    pub shift: i32,
}

impl Multiplier {
    pub fn new(real: f64) -> Result<Self> {
        let multiplier = Self::unbounded(real);
        ensure!(real.is_finite() && multiplier.shift <= 30, "its scales are too far apart, by {real:e}");
        Ok(multiplier)
    }

    /// As [`new`](Self::new), where the caller sees to a shift that is too great.
    pub fn unbounded(real: f64) -> Self {
        let (mantissa, shift) = libm::frexp(real);
        match ((mantissa * 2f64.powi(31)).round() as i64, shift) {
            (0x8000_0000, -32..) => Self { fraction: 1 << 30, shift: shift + 1 },
            (fraction, -31..) => Self { fraction: fraction as i32, shift },
            _ => Self { fraction: 0, shift: 0 },
        }
    }

    /// The same number with a fraction of 16 bits, which leaves a 64-bit product room for a wide sum.
    pub fn shortened(self) -> Self {
        Self { fraction: self.fraction.saturating_add(1 << 15) >> 16, shift: self.shift + 16 }
    }

    pub fn apply(self, x: Value, g: &mut Builder) -> Result<Value> {
        Self::apply_each(&[self], x, g)
    }

    /// Multiplies each channel along the last axis by its own, or all by the only one. An `i64` sum
    /// is rounded once, and an `i32` twice.
    pub fn apply_each(multipliers: &[Self], x: Value, g: &mut Builder) -> Result<Value> {
        let is_wide = g.dtype(x) == DType::I64;
        let each = multipliers.iter().map(|&own| if is_wide { own.shortened() } else { own });
        let (fractions, shifts): (Vec<_>, Vec<_>) = each.map(|own| (own.fraction, own.shift)).unzip();
        ensure!(shifts.iter().all(|&shift| shift <= 30), "its scales are too far apart");
        let [fractions, shifts] = [fractions, shifts].map(|all| match all[..] {
            [only] => g.constant(Tensor::scalar(only)),
            _ => g.constant(Tensor::vector(all)),
        });
        let rounding = if is_wide { Rounding::Once } else { Rounding::Twice };
        g.map(Map::Requantise(rounding), &[x, fractions, shifts], DType::I32)
    }
}

/// Fixed-point functions, in the builder's words.
pub trait FixedPoint {
    /// `a * b * 2^(shift - 31)`, rounded twice.
    fn scaled_product(&mut self, a: Value, b: impl Into<Operand>, shift: impl Into<Operand>)
    -> Result<Value>;

    /// The product of two fixed-point numbers.
    fn product(&mut self, a: Value, b: impl Into<Operand>) -> Result<Value> {
        self.scaled_product(a, b, 0)
    }

    /// `x / 2^bits`, ties away from zero.
    fn shift_down(&mut self, x: Value, bits: impl Into<Operand>) -> Result<Value>;

    /// `x * 2^bits`, held to the range of `i32`.
    fn shift_up(&mut self, x: Value, bits: impl Into<Operand>) -> Result<Value>;

    /// How many of the 32 bits of a number that is not negative lie above its first 1.
    fn leading_zeros(&mut self, x: Value) -> Result<Value>;

    /// `-y` where `x` is negative, and `y` elsewhere.
    fn with_sign_of(&mut self, x: Value, y: Value) -> Result<Value>;
}

impl FixedPoint for Builder {
    fn scaled_product(
        &mut self,
        a: Value,
        b: impl Into<Operand>,
        shift: impl Into<Operand>,
    ) -> Result<Value> {
        let operands = [a, self.scalar(DType::I32, b)?, self.scalar(DType::I32, shift)?];
        self.map(Map::Requantise(Rounding::Twice), &operands, DType::I32)
    }

    fn shift_down(&mut self, x: Value, bits: impl Into<Operand>) -> Result<Value> {
        let bits = self.scalar(DType::I32, bits)?;
        let magnitude = self.unary(Unary::Abs, x)?;
        let (magnitude, bits) = (self.cast(magnitude, DType::U32)?, self.cast(bits, DType::U32)?);
        let unit = self.binary(Binary::Shl, 1, bits)?;
        let half = self.binary(Binary::Shr, unit, 1)?;
        let raised = self.plus(magnitude, half)?;
        let rounded = self.binary(Binary::Shr, raised, bits)?;
        let rounded = self.cast(rounded, DType::I32)?;
        self.with_sign_of(x, rounded)
    }

    fn shift_up(&mut self, x: Value, bits: impl Into<Operand>) -> Result<Value> {
        let bits = self.scalar(DType::I32, bits)?;
        let (x, bits) = (self.cast(x, DType::I64)?, self.cast(bits, DType::I64)?);
        let shifted = self.binary(Binary::Shl, x, bits)?;
        let held = self.clamp(shifted, i32::MIN, i32::MAX)?;
        self.cast(held, DType::I32)
    }

    fn leading_zeros(&mut self, x: Value) -> Result<Value> {
        // Each step halves the width in which the first 1 may be. A model of integers then needs no floats.
        let (mut rest, mut zeros) = (x, self.scalar(DType::I32, 32)?);
        for bits in [16, 8, 4, 2, 1] {
            let is_narrow = self.less(rest, 1 << bits)?;
            let step = self.scalar(DType::I32, bits)?;
            let step = self.select(is_narrow, 0, step)?;
            (rest, zeros) = (self.binary(Binary::Shr, rest, step)?, self.minus(zeros, step)?);
        }
        self.minus(zeros, rest)
    }

    fn with_sign_of(&mut self, x: Value, y: Value) -> Result<Value> {
        let (is_negative, negated) = (self.less(x, 0)?, self.unary(Unary::Neg, y)?);
        self.select(is_negative, negated, y)
    }
}

/// `exp(x)` as a Q0, of a Q4 or Q5 that is not positive.
pub fn exp(x: Value, integer_bits: i32, g: &mut Builder) -> Result<Value> {
    /// exp(-1/4), exp(-1/2) and so on to exp(-16).
    const POWERS: [i32; 7] =
        [1_672_461_947, 1_302_514_674, 790_015_084, 290_630_308, 39_332_535, 720_401, 242];
    const EXP_MINUS_EIGHTH: i32 = 1_895_147_668;
    const THIRD: i32 = 715_827_883;

    // Taylor's series about -1/8 serves for the part in [-1/4, 0).
    let quarter = 1 << (29 - integer_bits);
    let part = g.and(x, quarter - 1)?;
    let part = g.minus(part, quarter)?;
    let t = g.mul_add(part, 1 << integer_bits, 1 << 28)?;
    let square = g.product(t, t)?;
    let (cube, fourth) = (g.product(square, t)?, g.scaled_product(square, square, -2)?);
    let series = g.plus(fourth, cube)?;
    let series = g.product(series, THIRD)?;
    let series = g.plus(series, square)?;
    let series = g.shift_down(series, 1)?;
    let series = g.plus(series, t)?;
    let series = g.product(series, EXP_MINUS_EIGHTH)?;
    let mut result = g.plus(series, EXP_MINUS_EIGHTH)?;

    let quarters = g.minus(part, x)?;
    for (bit, &power) in POWERS.iter().enumerate().take(integer_bits as usize + 2) {
        let (bit, lowered) = (g.and(quarters, quarter << bit)?, g.product(result, power)?);
        let is_clear = g.equal(bit, 0)?;
        result = g.select(is_clear, result, lowered)?;
    }
    let is_zero = g.equal(x, 0)?;
    g.select(is_zero, ONE, result)
}

/// `2 / (1 + x)` as a Q2, of a Q0 that is not negative, by three rounds of Newton's method.
pub fn two_over_one_plus(x: Value, g: &mut Builder) -> Result<Value> {
    let half = g.binary(Binary::Shr, x, 1)?;
    let half = g.plus(half, 1 << 30)?;
    // The best straight line is 48/17 - 32/17 * half.
    let slope = g.product(half, -1_010_580_540)?;
    let mut estimate = g.plus(slope, 1_515_870_810)?;
    for _ in 0..3 {
        let nearly_one = g.product(half, estimate)?;
        let error = g.minus(1 << 29, nearly_one)?;
        let step = g.product(estimate, error)?;
        estimate = g.mul_add(step, 4, estimate)?;
    }
    Ok(estimate)
}

/// `1 / (1 + x)` as a Q0, of a Q0 that is not negative.
pub fn one_over_one_plus(x: Value, g: &mut Builder) -> Result<Value> {
    let twice = two_over_one_plus(x, g)?;
    g.shift_up(twice, 1)
}

/// `(r, zeros)` where `1 / x` is the Q0 `r` times `2^(zeros - 31)`, for a positive integer `x`.
pub fn reciprocal(x: Value, g: &mut Builder) -> Result<(Value, Value)> {
    let zeros = g.leading_zeros(x)?;
    let mantissa = g.binary(Binary::Shl, x, zeros)?;
    let fraction = g.and(mantissa, ONE)?;
    Ok((one_over_one_plus(fraction, g)?, zeros))
}

/// The fraction and the shift of the multiplier `1 / √x`, for an integer `x`. Below 1 it is 1.
pub fn inverse_root(x: Value, g: &mut Builder) -> Result<(Value, Value)> {
    // Pairs of bits are shifted in or out until the number, as a Q3, is from 1/4 to 1.
    let zeros = g.leading_zeros(x)?;
    let pairs = g.minus(zeros, 3)?;
    let pairs = g.binary(Binary::Shr, pairs, 1)?;
    let (up, down) = (g.times(pairs, 2)?, g.times(pairs, -2)?);
    let (up, down) = (g.max(up, 0)?, g.max(down, 0)?);
    let normal = g.binary(Binary::Shl, x, up)?;
    let normal = g.binary(Binary::Shr, normal, down)?;
    let normal = g.binary(Binary::Shr, normal, 1)?;
    let half = g.shift_down(normal, 1)?;
    let mut estimate = g.scalar(DType::I32, 1 << 28)?;
    for _ in 0..5 {
        let square = g.product(estimate, estimate)?;
        let cube = g.product(square, estimate)?;
        let cube = g.shift_up(cube, 6)?;
        let (more, less) = (g.product(estimate, 3 << 27)?, g.product(half, cube)?);
        let next = g.minus(more, less)?;
        estimate = g.shift_up(next, 3)?;
    }
    let (fraction, shift) = (g.product(estimate, ROOT_HALF)?, g.minus(pairs, 11)?);
    let (excess, shift) = (g.max(shift, 0)?, g.min(shift, 0)?);
    let (fraction, is_small) = (g.binary(Binary::Shl, fraction, excess)?, g.at_most(x, 1)?);
    Ok((g.select(is_small, ONE, fraction)?, g.select(is_small, 0, shift)?))
}

/// `ln(x)` as a Q5, of a Q12 that is at least 1.
pub fn log(x: Value, g: &mut Builder) -> Result<Value> {
    const LN_2: i32 = 1_488_522_236;
    /// 2^(-1/4), the middle of the range to which `x` is reduced.
    const MIDDLE: i32 = 1_805_811_301;
    const WHOLE: i32 = 1 << 25;

    // `x` is `r * 2^power`, where the Q6 `power` is an odd number of quarters.
    let zeros = g.leading_zeros(x)?;
    let room = g.minus(zeros, 1)?;
    let first = g.shift_up(x, room)?;
    let first = g.product(first, ROOT_HALF)?;
    let (first, first_power) = (g.shift_up(first, 1)?, g.mul_add(zeros, -WHOLE, 12 * WHOLE + WHOLE / 4)?);
    let lowered = g.product(x, ROOT_HALF)?;
    let zeros = g.leading_zeros(lowered)?;
    let room = g.minus(zeros, 1)?;
    let (second, second_power) = (g.shift_up(x, room)?, g.mul_add(room, -WHOLE, 12 * WHOLE - WHOLE / 4)?);
    let (r, power) = (g.min(first, second)?, g.max(first_power, second_power)?);

    // A ratio of two cubics gives the logarithm of `r / MIDDLE`.
    let offset = g.minus(r, MIDDLE)?;
    let (half_offset, q) = (g.product(offset, 1 << 30)?, g.times(offset, 2)?);
    let (mean, square) = (g.plus(half_offset, MIDDLE)?, g.product(q, q)?);
    let cube = g.product(q, square)?;
    let terms = [g.product(q, r)?, g.product(cube, 117_049_297)?];
    let numerator = g.plus(terms[0], terms[1])?;
    let terms = [g.plus(q, 1_057_819_769)?, g.product(square, 127_690_142)?];
    let inner = g.plus(terms[0], terms[1])?;
    let terms = [g.product(mean, inner)?, g.product(q, 638_450_708)?];
    let denominator = g.plus(terms[0], terms[1])?;
    let (numerator, inverse) = (g.shift_down(numerator, 6)?, one_over_one_plus(denominator, g)?);
    let terms = [g.product(power, LN_2)?, g.product(numerator, inverse)?];
    let sum = g.plus(terms[0], terms[1])?;
    g.shift_up(sum, 1)
}
