//! Sizes that a model takes through floats and back, as in `floor(height * 0.5)`.
//!
//! A float holds a binary fraction exactly for as long as its numerator has few enough digits. Any other
//! quotient of such a numerator is rounded, but never as far as the next integer, so its floor is exact.

use precast_tensor::{DType, Size};

use super::limits::Limit;
use super::symbolic::{Element, quotient};
use crate::{Binary, Map, Unary};

/// The denominator of the finest fraction that arithmetic goes on from.
const FINEST: i64 = 1024;

/// Products of coefficients below this cannot wrap.
const LARGEST: u64 = 1 << 24;

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.wrapping_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

/// The greatest number that divides `start` and every coefficient of `size`.
fn common_factor(size: &Size, start: i64) -> i64 {
    size.terms().iter().fold(start, |common, term| gcd(common, term.coefficient))
}

/// A constant, if it is a short binary fraction.
pub(super) fn constant(value: f64) -> Option<Element> {
    let numerator = value * FINEST as f64;
    let is_short = numerator.fract() == 0.0 && value.abs() < LARGEST as f64;
    is_short.then(|| in_lowest_terms((numerator as i64).into(), FINEST.into()))
}

fn in_lowest_terms(numerator: Size, denominator: Size) -> Element {
    let common = common_factor(&numerator, common_factor(&denominator, 0));
    Element { denominator: denominator.floor_div(common), ..numerator.floor_div(common).into() }
}

/// Whether arithmetic may go on from `x`: it was not rounded, and its coefficients are small.
fn is_exact(x: &Element) -> bool {
    let is_short = x.numerator.terms().iter().all(|term| term.coefficient.unsigned_abs() < LARGEST);
    let is_binary = x.denominator.fixed().is_some_and(|d| d.count_ones() == 1 && d <= FINEST);
    is_short && is_binary && x.numerator.complexity(16) < 16
}

/// A quotient as a float of `dtype`.
fn rounded(numerator: Size, denominator: Size, dtype: DType) -> Element {
    let x = in_lowest_terms(numerator, denominator);
    // Trailing zeros cost a binary fraction no digit.
    let shift = if is_exact(&x) { common_factor(&x.numerator, 1 << 24) } else { 1 };
    let limits = [
        Limit::of_float(x.numerator.floor_div(shift), x.denominator.is(1), dtype),
        Limit::of_divisor(&x.denominator),
    ];
    x.within(limits)
}

/// A function that takes floats or gives one. Its result has the type `to`.
pub(super) fn mapped(map: Map, to: DType, operands: &[&Element]) -> Option<Element> {
    let (above, below) = (&operands[0].numerator, &operands[0].denominator);
    Some(match (map, operands) {
        (Map::Cast, _) if to.is_integer() => Element::fitted(quotient(above, below)?, to),
        _ if !matches!(to, DType::F32 | DType::F64) => return None,
        (Map::Cast, _) => rounded(above.clone(), below.clone(), to),
        (Map::Unary(Unary::Neg), _) => Element { denominator: below.clone(), ..(-above).into() },
        (Map::Unary(Unary::Floor), _) => above.floor_div(below).into(),
        (Map::Unary(Unary::Ceil), _) => above.ceil_div(below).into(),
        (Map::Binary(function), &[x, y]) if is_exact(x) && is_exact(y) => {
            let (a, b, common) = (above * &y.denominator, &y.numerator * below, below * &y.denominator);
            let (numerator, denominator) = match function {
                Binary::Add => (a + b, common),
                Binary::Sub => (a - b, common),
                Binary::Min => (a.lesser(b), common),
                Binary::Max => (a.greater(b), common),
                Binary::Mul => (above * &y.numerator, common),
                Binary::Div if b.known_natural() && !b.is(0) => (a, b),
                _ => return None,
            };
            rounded(numerator, denominator, to)
        }
        _ => return None,
    })
}
