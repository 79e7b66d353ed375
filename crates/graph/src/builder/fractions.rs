//! Sizes that a model takes through floats and back, as in `floor(height * 0.5)`.
//!
//! They are followed only while the float arithmetic is exact for sizes below 2^24: sums and
//! products of short binary fractions, and one quotient that is then rounded to an integer.

use precast_tensor::Size;

use super::Builder;
use super::symbolic::{MAX_SIZES, apply, quotient};
use crate::{Binary, Map, Op, Unary, Value, to_f64};

/// How many nodes are looked at behind one cast.
const REACH: u32 = 64;

/// The denominator of the finest constant that is followed.
const FINEST: f64 = 1024.0;

/// A numerator over a denominator that is not negative.
#[derive(Clone)]
struct Fraction(Size, Size);

impl Fraction {
    fn whole(size: Size) -> Self {
        Self(size, 1.into())
    }

    fn of(value: f64) -> Option<Self> {
        let numerator = value * FINEST;
        let short = numerator.fract() == 0.0 && value.abs() < f64::from(1 << 24);
        let common = 1 << (numerator as i64 | FINEST as i64).trailing_zeros();
        short.then(|| Self((numerator as i64 / common).into(), (FINEST as i64 / common).into()))
    }

    /// Whether a float holds this without rounding, so that arithmetic may go on from it.
    fn is_exact(&self) -> bool {
        let short = self.0.terms().iter().all(|term| term.coefficient.unsigned_abs() < 1 << 24);
        let binary = self.1.fixed().is_some_and(|d| d.count_ones() == 1 && d <= FINEST as i64);
        short && binary && self.0.complexity(16) < 16
    }

    fn combine(self, function: Binary, other: Self) -> Option<Self> {
        let exact = self.is_exact() && other.is_exact();
        let (a, b, common) = (self.0 * &other.1, other.0 * &self.1, self.1 * other.1);
        exact.then_some(match function {
            Binary::Add => Self(a + b, common),
            Binary::Sub => Self(a - b, common),
            Binary::Min => Self(a.lesser(b), common),
            Binary::Max => Self(a.greater(b), common),
            Binary::Mul => Self((a * b).floor_div(&common), common),
            Binary::Div if b.known_natural() && !b.is(0) => Self(a, b),
            _ => return None,
        })
    }
}

impl Builder {
    /// The elements of a float value, cut towards zero.
    pub(super) fn truncated(&self, value: Value) -> Option<Vec<Size>> {
        self.fractions(value, &mut { REACH })?.iter().map(|x| quotient(&x.0, &x.1)).collect()
    }

    fn fractions(&self, value: Value, reach: &mut u32) -> Option<Vec<Fraction>> {
        *reach = reach.checked_sub(1)?;
        let node = self.node(value);
        node.ty.count_within(MAX_SIZES)?;
        if !node.ty.dtype.is_float() {
            return Some(self.symbolic(value)?.into_iter().map(Fraction::whole).collect());
        }
        if let Some(tensor) = self.known(value) {
            return to_f64(&tensor).into_iter().map(Fraction::of).collect();
        }
        (node.ty.dtype.bits() >= 32
            && matches!(node.op, Op::Map(_) | Op::View(_) | Op::Concat(_) | Op::Gather(_)))
        .then_some(())?;
        let operands = node.inputs.iter().map(|&x| self.fractions(x, reach)).collect::<Option<Vec<_>>>()?;
        let first = operands[0].iter().cloned();
        match node.op {
            Op::Map(Map::Cast) => Some(first.collect()),
            Op::Map(Map::Unary(Unary::Neg)) => Some(first.map(|x| Fraction(-x.0, x.1)).collect()),
            Op::Map(Map::Unary(Unary::Floor)) => {
                Some(first.map(|x| Fraction::whole(x.0.floor_div(x.1))).collect())
            }
            Op::Map(Map::Unary(Unary::Ceil)) => {
                Some(first.map(|x| Fraction::whole(x.0.ceil_div(x.1))).collect())
            }
            Op::Map(Map::Binary(f)) => {
                first.zip(&operands[1]).map(|(a, b)| a.combine(f, b.clone())).collect()
            }
            Op::Map(_) => None,
            _ => {
                // Numerators and denominators move alike. An index is whole, so it is its numerator.
                let types: Vec<_> = node.inputs.iter().map(|&input| self.ty(input)).collect();
                let mut node = node.clone();
                node.ty.dtype = precast_tensor::DType::I64;
                let part = |denominators: bool| {
                    let pick = |(fractions, ty): (&Vec<Fraction>, &&crate::Type)| {
                        let below = denominators && ty.dtype.is_float();
                        fractions.iter().map(|x| if below { x.1.clone() } else { x.0.clone() }).collect()
                    };
                    apply(&node, &types, operands.iter().zip(&types).map(pick).collect())
                };
                Some(part(false)?.into_iter().zip(part(true)?).map(|(a, b)| Fraction(a, b)).collect())
            }
        }
    }
}
