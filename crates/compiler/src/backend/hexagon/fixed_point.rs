//! Scaling with no floats and no division: exact for integers, and near for a model's `f32` scales.

use precast_kernel::Binary::{Add, And, Max, Min, Mul, Shl, Shr, Sub, Xor};
use precast_tensor::DType;

use super::channels::Channels;
use super::term::{Kind, Term, half};

/// With fewer bits after the point than this, too many codes would be a step off.
const LEAST_FRACTION_BITS: i64 = 13;

/// With as many as this, one count for all channels is as good as each one's own.
const AMPLE_FRACTION_BITS: i64 = 20;

/// With an offset of more steps than this, the model's own `f32` loses digits that fixed point would keep.
const GREATEST_OFFSET: f64 = 65536.0;

/// With a greater factor than this, the model's own `f32` may overflow, or have underflowed.
const GREATEST_FACTOR: f64 = 1e18;

/// [`Rounding::Twice`](precast_graph::Rounding::Twice), to the last bit.
pub fn requantise(x: &Term, multiplier: &Channels<i64>, shift: &Channels<i64>) -> Option<Term> {
    multiplier.all(|multiplier| multiplier != i64::from(i32::MIN)).then_some(())?;
    let [left, right] = [shift.map(|shift| shift.clamp(0, 30)), shift.map(|shift| -shift.clamp(-31, 0))];
    let high = x.with(Shl, left).mul_high(multiplier.clone());
    if right.uniform() == Some(0) {
        return Some(high);
    }
    if high.has_room_for(&half(&right)) && high.has_room_for(&(-1).into()) {
        let bounds = high.bounds().zip(&right, |(least, most), right| (least >> right, (most >> right) + 1));
        return Some(Term::new(Kind::RoundAway(high, right), bounds));
    }
    let mask = right.map(|right| (1 << right) - 1);
    let threshold = Term::from(mask.map(|mask| mask >> 1)).with(Sub, high.less(0));
    Some(high.with(Shr, right).with(Sub, threshold.less(high.with(And, mask))))
}

/// The quotient, cut towards zero, by a divisor that is small beside the range of `i32`.
pub fn divide(x: &Term, divisor: &Channels<i64>) -> Option<Term> {
    let reach = x.bounds().map(|(least, most)| most.max(-least));
    reach
        .zip(divisor, |reach, d| (1..1 << 15).contains(&d) && (2 * reach + d) * d < 1 << 30)
        .all(|is| is)
        .then_some(())?;
    // `floor(n / d)` is `(2 n + 1 - d) / 2 d` rounded, which is never nearer to a tie than `1 / 2 d`.
    let sign = x.less(0);
    let magnitude = x.with(Max, Term::from(0).with(Sub, x.clone()));
    let centred = magnitude.with(Shl, 1).with(Add, divisor.map(|d| 1 - d));
    let flipped = centred.mul_high(divisor.map(|d| (1 << 30) / d)).with(Xor, sign.clone());
    let bounds = x.bounds().zip(divisor, |(least, most), d| (least / d, most / d));
    Some(Term::new(Kind::Binary(Sub, flipped, sign), bounds))
}

/// A real number: `Σ integer * factor + offset`, held between limits.
#[derive(Clone)]
pub struct Affine {
    terms: Vec<(Term, Channels<f64>)>,
    offset: Channels<f64>,
    /// The sum of the magnitudes of all that went into the offset.
    gross_offset: Channels<f64>,
    limits: [f64; 2],
}

const UNLIMITED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

impl Affine {
    pub fn integer(term: Term) -> Self {
        Self { terms: vec![(term, 1.0.into())], ..Self::number(0.0.into()) }
    }

    pub fn number(offset: Channels<f64>) -> Self {
        Self { terms: Vec::new(), gross_offset: offset.map(f64::abs), offset, limits: UNLIMITED }
    }

    pub fn constant(&self) -> Option<&Channels<f64>> {
        (self.terms.is_empty() && self.limits == UNLIMITED).then_some(&self.offset)
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        (self.limits == UNLIMITED && other.limits == UNLIMITED).then(|| Self {
            offset: self.offset.zip(&other.offset, |a, b| a + b),
            gross_offset: self.gross_offset.zip(&other.gross_offset, |a, b| a + b),
            terms: [self.terms, other.terms].concat(),
            limits: UNLIMITED,
        })
    }

    pub fn times(self, by: &Channels<f64>) -> Option<Self> {
        let limits = match by.uniform() {
            _ if self.limits == UNLIMITED => UNLIMITED,
            by => by.filter(|&by| by > 0.0).map(|by| self.limits.map(|limit| limit * by))?,
        };
        let scaled = |numbers: &Channels<f64>| numbers.zip(by, |a, b| a * b);
        let terms: Vec<_> = self.terms.iter().map(|(term, factor)| (term.clone(), scaled(factor))).collect();
        let (offset, gross_offset) = (scaled(&self.offset), scaled(&self.gross_offset).map(f64::abs));
        let is_mild = |factor: &Channels<f64>| factor.all(|factor| factor.abs() <= GREATEST_FACTOR);
        (is_mild(by) && is_mild(&gross_offset) && terms.iter().all(|(_, factor)| is_mild(factor)))
            .then_some(Self { terms, offset, gross_offset, limits })
    }

    /// This held to be at least, or at most, `limit`.
    pub fn held(self, limit: f64, pick: fn(f64, f64) -> f64) -> Option<Self> {
        (!limit.is_nan()).then(|| Self { limits: self.limits.map(|own| pick(own, limit)), ..self })
    }

    /// The sum of `count` of these, where `total` sums an integer.
    pub fn summed(self, count: f64, total: impl Fn(&Term) -> Option<Term>) -> Option<Self> {
        (self.limits == UNLIMITED).then_some(())?;
        let terms = self.terms.iter().map(|(term, factor)| Some((total(term)?, factor.clone())));
        Some(Self {
            terms: terms.collect::<Option<_>>()?,
            offset: self.offset.map(|offset| offset * count),
            gross_offset: self.gross_offset.map(|offset| offset * count),
            ..self
        })
    }

    /// The nearest integer plus `zero`, held to the range of `dtype`. What `f32` would round to
    /// within about 0.0002 of a tie may come out one step away.
    pub fn quantised(&self, zero: &Channels<i64>, dtype: DType) -> Option<Term> {
        let (least, most) = dtype.integer_range().filter(|_| matches!(dtype.bits(), 8 | 16))?;
        // Where less than half of an offset can cancel, its lost digits are far beyond any code.
        let kept = self.offset.zip(&self.reach(), |offset, reach| offset.abs() - reach);
        let is_sound = self.gross_offset.zip(&kept, |gross, kept| gross <= GREATEST_OFFSET.max(2.0 * kept));
        is_sound.all(|is| is).then_some(())?;
        let rounded = self.rounded().or_else(|| self.within((most - least + 1) as f64)?.rounded())?;
        let [low, high] = self.limits.map(|limit| {
            zero.map(|zero| (limit.round_ties_even() + zero as f64).clamp(least as f64, most as f64) as i64)
        });
        Some(rounded.with(Add, zero.clone()).with(Max, low).with(Min, high))
    }

    /// The same number wherever its magnitude is below `reach`, from an integer that is held to that.
    fn within(&self, reach: f64) -> Option<Self> {
        let [(term, factor)] = &self.terms[..] else { return None };
        let line = factor.zip(&self.offset, |factor, offset| (factor, offset));
        line.all(|(factor, offset)| factor.is_finite() && offset.is_finite()).then_some(())?;
        let ends = line.zip(term.bounds(), |(factor, offset), (least, most)| {
            let [a, b] = [-reach, reach].map(|end| if factor == 0.0 { 0.0 } else { (end - offset) / factor });
            ((a.min(b).floor() as i64).clamp(least, most), (a.max(b).ceil() as i64).clamp(least, most))
        });
        let (low, high) = (ends.map(|ends| ends.0), ends.map(|ends| ends.1));
        let offset = line.zip(&ends, |(factor, offset), (low, high)| match offset + low as f64 * factor {
            offset if low == high => offset.clamp(-reach, reach),
            offset => offset,
        });
        let held = term.with(Max, low.clone()).with(Min, high).with(Sub, low);
        Some(Self { terms: vec![(held, factor.clone())], offset, ..self.clone() })
    }

    /// The nearest integer, with no heed of the limits.
    fn rounded(&self) -> Option<Term> {
        let bits = self.fraction_bits()?;
        let in_units =
            |numbers: &Channels<f64>| numbers.zip(&bits, |number, bits| number * 2f64.powi(bits as i32));
        let mut sum = Term::from(0);
        for (term, factor) in &self.terms {
            sum = sum.with(Add, product(term, &in_units(factor)));
        }
        let offset = in_units(&self.offset).map(|offset| offset.round() as i64);
        sum = sum.with(Add, offset);
        // Ties are only common, and only certain, where the scales have few digits.
        let is_round = |numbers: &Channels<f64>| numbers.all(|number| (number * 256.0).fract() == 0.0);
        if is_round(&self.offset) && self.terms.iter().all(|(_, factor)| is_round(factor)) {
            let is_odd = sum.with(Shr, bits.clone()).with(And, 1);
            sum = sum.with(Add, is_odd).with(Sub, 1);
        }
        Some(sum.with(Add, half(&bits)).with(Shr, bits))
    }

    /// The greatest magnitude of the sum of the terms.
    fn reach(&self) -> Channels<f64> {
        self.terms.iter().fold(0.0.into(), |sum: Channels<f64>, (term, factor)| {
            let own = term
                .bounds()
                .zip(factor, |(least, most), factor| most.max(-least).max(1) as f64 * factor.abs());
            sum.zip(&own, |a, b| a + b)
        })
    }

    /// How many bits after the point each channel has room for, with one to spare.
    fn fraction_bits(&self) -> Option<Channels<i64>> {
        let reach = self.offset.zip(&self.reach(), |offset, reach| offset.abs() + 256.0 + reach);
        reach.all(f64::is_finite).then_some(())?;
        let bits = reach.map(|reach| 30 - reach.log2().ceil() as i64);
        let least = bits.iter().min().filter(|&least| least >= LEAST_FRACTION_BITS)?;
        Some(if least >= AMPLE_FRACTION_BITS { least.into() } else { bits })
    }
}

/// `term * factor`, rounded, where that is known to stay below `2^30`.
fn product(term: &Term, factor: &Channels<f64>) -> Term {
    if term.lies_in(0, 255) {
        return term.with(Mul, factor.map(|factor| factor.round() as i64));
    }
    let shift = factor.map(|factor| (factor.abs().log2().floor() + 1.0).max(0.0) as i64);
    let multiplier =
        factor.zip(&shift, |factor, shift| (factor * 2f64.powi(31 - shift as i32)).round() as i64);
    term.with(Shl, shift)
        .mul_high(multiplier.map(|multiplier| multiplier.clamp(-i64::from(i32::MAX), i32::MAX.into())))
}
