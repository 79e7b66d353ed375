//! Division, minimum and maximum of sizes, and the comparisons that are written with them.

use super::{Atom, Size, Term};

pub(super) fn floor_div(a: i128, b: i128) -> i128 {
    match a.checked_div(b) {
        Some(quotient) if a % b != 0 && (a < 0) != (b < 0) => quotient - 1,
        Some(quotient) => quotient,
        None => 0,
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.wrapping_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

fn divide_term(term: &Term, by: &Term) -> Option<Term> {
    if term.coefficient.checked_rem(by.coefficient)? != 0 {
        return None;
    }
    let mut factors = term.factors.clone();
    for factor in &by.factors {
        factors.remove(factors.iter().position(|other| other == factor)?);
    }
    Some(Term { factors, coefficient: term.coefficient / by.coefficient })
}

impl Size {
    /// `(quotient, rest)` with `self = quotient * by + rest`, moving whole terms only.
    pub(super) fn split_multiples(&self, by: &Term) -> (Size, Size) {
        let (mut quotient, mut rest) = (Vec::new(), Vec::new());
        for term in self.terms() {
            match divide_term(term, by) {
                Some(part) => quotient.push(part),
                None => rest.push(term.clone()),
            }
        }
        (Size::from_terms(quotient), Size::from_terms(rest))
    }

    /// `(quotient, rest)` with `self = quotient * divisor + rest`, by one round of long division.
    fn split_by(&self, divisor: &Size) -> (Size, Size) {
        let Some(leading) = divisor.terms().iter().max_by_key(|term| (term.factors.len(), &term.factors))
        else {
            return (0.into(), self.clone());
        };
        let (quotient, _) = self.split_multiples(leading);
        let rest = self - &quotient * divisor;
        if rest.terms().len() < self.terms().len() { (quotient, rest) } else { (0.into(), self.clone()) }
    }

    /// The quotient rounded down. Where the divisor is 0 the result is some unspecified integer.
    pub fn floor_div(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        match (self.fixed(), divisor.fixed()) {
            (Some(a), Some(b)) => return (floor_div(a.into(), b.into()) as i64).into(),
            (Some(0), _) | (_, Some(0)) => return 0.into(),
            (_, Some(b)) if b < 0 && b != i64::MIN => return (-self).floor_div(-b),
            _ => {}
        }
        let (quotient, rest) = self.split_by(&divisor);
        quotient + rest.divide_rest(&divisor)
    }

    /// The quotient of something that holds no whole multiple of `divisor`.
    fn divide_rest(&self, divisor: &Size) -> Size {
        let below = |size: &Size, end: &Size| size.known_natural() && (size + 1).known_at_most(end);
        if self.is(0) || below(self, divisor) {
            return 0.into();
        }
        if let (Some(a), Some(b)) = (self.fixed(), divisor.fixed()) {
            return Size::from(a).floor_div(b);
        }
        if !divisor.known_natural() {
            return Atom::Div(self.clone(), divisor.clone()).into();
        }
        if let Some(Atom::Div(numerator, inner)) = self.as_atom()
            && inner.known_natural()
            && inner.bounds().1.checked_mul(divisor.bounds().1).is_some()
        {
            return numerator.floor_div(inner * divisor);
        }
        // (g x + r) / (g d) is x / d when 0 <= r < g: a lane cannot carry into the next vector.
        if let [whole] = divisor.terms() {
            for term in self.terms().iter().rev() {
                let factors = whole.factors.iter().filter(|f| term.factors.contains(f)).cloned().collect();
                let common = Term { factors, coefficient: gcd(term.coefficient, whole.coefficient) };
                let Some(reduced) = divide_term(whole, &common).filter(|reduced| reduced != whole) else {
                    continue;
                };
                let (coarse, fine) = self.split_multiples(&common);
                if fine.is(0) || below(&fine, &Size::from_terms(vec![common])) {
                    return coarse.floor_div(Size::from_terms(vec![reduced]));
                }
            }
        }
        Atom::Div(self.clone(), divisor.clone()).into()
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn ceil_div(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// A number of which every value is a multiple: the greatest that divides all the coefficients.
    pub fn common_factor(&self) -> u64 {
        self.terms().iter().fold(0, |factor, term| gcd(factor, term.coefficient)).unsigned_abs()
    }

    /// The least multiple of a positive `step` that is not below this.
    pub fn round_up(&self, step: usize) -> Size {
        self.ceil_div(step) * step
    }

    /// The remainder of [`floor_div`](Self::floor_div), which has the divisor's sign.
    pub fn modulo(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        self - self.floor_div(&divisor) * divisor
    }

    /// The minimum.
    pub fn lesser(&self, other: impl Into<Size>) -> Size {
        match self.order(other.into()) {
            Ok((low, _)) => low,
            Err((a, b)) => Atom::Min(a, b).into(),
        }
    }

    /// The maximum.
    pub fn greater(&self, other: impl Into<Size>) -> Size {
        match self.order(other.into()) {
            Ok((_, high)) => high,
            Err((a, b)) => Atom::Max(a, b).into(),
        }
    }

    /// The two in numeric order if that is known, or else in canonical order.
    fn order(&self, other: Size) -> Result<(Size, Size), (Size, Size)> {
        let this = self.clone();
        if this == other || this.known_at_most(&other) {
            Ok((this, other))
        } else if other.known_at_most(&this) {
            Ok((other, this))
        } else {
            Err(if this < other { (this, other) } else { (other, this) })
        }
    }

    /// 1 where `self < other`, and 0 elsewhere.
    pub fn less_than(&self, other: impl Into<Size>) -> Size {
        let other = other.into();
        match (self.bounds(), other.bounds()) {
            ((_, most), (least, _)) if most < least => 1.into(),
            ((least, _), (_, most)) if least >= most => 0.into(),
            _ => (other - self).greater(0).lesser(1),
        }
    }

    /// 1 where the two are equal, and 0 elsewhere.
    pub fn equal_to(&self, other: impl Into<Size>) -> Size {
        let other = other.into();
        Size::from(1) - self.less_than(&other) - other.less_than(self)
    }

    /// `then` where this is 1, and `otherwise` where it is 0.
    pub fn choose(&self, then: impl Into<Size>, otherwise: impl Into<Size>) -> Size {
        let otherwise = otherwise.into();
        self * (then.into() - &otherwise) + otherwise
    }
}
