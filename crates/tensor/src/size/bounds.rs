//! What can be proved of a size from the ranges of its symbols.

use super::rounding::floor_div;
use super::{Atom, MAX_EXTENT, Range, Size, Term};

/// Least and greatest value, saturating far outside the 64-bit range.
type Interval = (i128, i128);

/// How many atoms a proof may replace by their bounds.
const PROOF_STEPS: u32 = 6;

/// Sums of a few polynomials lighter than this cannot wrap.
const LARGEST_WEIGHT: u128 = 1 << 60;

fn atom_interval(atom: &Atom) -> Interval {
    match atom {
        Atom::Symbol(symbol) => match &symbol.range {
            Range::Extent => (0, MAX_EXTENT.into()),
            Range::Any => (i64::MIN.into(), i64::MAX.into()),
            Range::Below(end) => (0, end.interval().1.saturating_sub(1).max(0)),
        },
        Atom::Div(a, b) => match (a.interval(), b.interval()) {
            ((low, high), (least, most)) if least > 0 => (
                floor_div(low, least).min(floor_div(low, most)),
                floor_div(high, least).max(floor_div(high, most)),
            ),
            ((low, high), (0, _)) => (low.min(0), high.max(0)),
            ((low, high), _) => {
                let reach = low.saturating_abs().max(high.saturating_abs());
                (-reach, reach)
            }
        },
        Atom::Min(a, b) | Atom::Max(a, b) => {
            let pick = if matches!(atom, Atom::Min(..)) { i128::min } else { i128::max };
            let (a, b) = (a.interval(), b.interval());
            (pick(a.0, b.0), pick(a.1, b.1))
        }
    }
}

fn term_interval(term: &Term) -> Interval {
    let start = (term.coefficient.into(), term.coefficient.into());
    term.factors.iter().map(atom_interval).fold(start, |a: Interval, b| {
        let [p, q, r, s] = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| a.saturating_mul(b));
        (p.min(q).min(r).min(s), p.max(q).max(r).max(s))
    })
}

impl Size {
    fn interval(&self) -> Interval {
        // Once an end has saturated it is unknown, and nothing added to it brings it back.
        let add = |a: i128, b: i128, unknown: i128| match a == unknown || b == unknown {
            true => unknown,
            false => a.saturating_add(b),
        };
        let intervals = self.terms().iter().map(term_interval);
        intervals.fold((0, 0), |a, b| (add(a.0, b.0, i128::MIN), add(a.1, b.1, i128::MAX)))
    }

    /// A least and a greatest value. They are safe, though not always tight.
    pub fn bounds(&self) -> (i64, i64) {
        let (low, high) = self.interval();
        let clamp = |end: i128| end.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        (clamp(low), clamp(high))
    }

    /// Whether `self <= other` is proved. `false` means only that no proof was found.
    pub fn known_at_most(&self, other: impl Into<Size>) -> bool {
        let other = other.into();
        // Subtracting one of the huge constants that stand for "no limit" would wrap.
        let is_light = self.weight() + other.weight() < LARGEST_WEIGHT;
        self.bounds().1 <= other.bounds().0 || is_light && (other - self).proves_natural(PROOF_STEPS)
    }

    /// Whether `self >= 0` is proved.
    pub fn known_natural(&self) -> bool {
        Size::from(0).known_at_most(self)
    }

    /// Tries to show `self >= 0` by replacing one atom with the bound that makes this least.
    fn proves_natural(&self, steps: u32) -> bool {
        let (low, high) = self.interval();
        if low >= 0 || high < 0 || steps == 0 {
            return low >= 0;
        }
        // Compound atoms go first: their bounds mention symbols that may then cancel.
        let replaceable =
            |atom: &&Atom| !matches!(atom, Atom::Symbol(s) if !matches!(s.range, Range::Below(_)));
        let atoms = self.terms().iter().flat_map(|term| &term.factors);
        let Some(atom) = atoms.filter(replaceable).max() else { return false };
        let (slope, rest) = self.split_multiples(&Term { factors: vec![atom.clone()], coefficient: 1 });
        let (least, most) = slope.interval();
        let rising = least >= 0;
        if !rising && most > 0 {
            return false;
        }
        // Coefficients wrap, and a proof about a wrapped polynomial says nothing of this one.
        let fits = |a: &Size, b: &Size| a.weight().saturating_mul(b.weight()) < LARGEST_WEIGHT;
        let holds = |rest: &Size, value: &Size| {
            rest.weight() < LARGEST_WEIGHT
                && fits(&slope, value)
                && (rest + &slope * value).proves_natural(steps - 1)
        };
        let holds_at = |value: &Size| holds(&rest, value);
        match atom {
            Atom::Symbol(symbol) => match &symbol.range {
                Range::Below(end) if !rising => holds_at(&(end - 1)),
                _ => holds_at(&0.into()),
            },
            Atom::Min(a, b) if !rising => holds_at(a) || holds_at(b),
            Atom::Max(a, b) if rising => holds_at(a) || holds_at(b),
            Atom::Min(a, b) | Atom::Max(a, b) => holds_at(a) && holds_at(b),
            // With q = a / b: a - b < b q <= a. Scaled by b, an integer above -b is at least 0.
            Atom::Div(a, b) => match b.fixed() {
                Some(1..) if fits(&rest, b) && fits(a, b) => {
                    holds(&(&rest * b + b - 1), &if rising { a - b + 1 } else { a.clone() })
                }
                _ => {
                    let is_remainder = (&slope + b).is(0) && a.interval().0 >= 0 && b.interval().0 >= 0;
                    is_remainder && fits(a, &rest) && (&rest - a).proves_natural(steps - 1)
                }
            },
        }
    }

    /// One more than the sum of the coefficients' magnitudes.
    fn weight(&self) -> u128 {
        self.terms().iter().map(|term| u128::from(term.coefficient.unsigned_abs())).sum::<u128>() + 1
    }
}
