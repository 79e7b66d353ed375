//! Symbolic integers: the sizes of tensors, and the indices that address them.
//!
//! A [`Size`] is a polynomial in canonical form, so equal spellings compare equal. There is no
//! remainder: `a mod b` is written `a - b * (a / b)`, which is why an index that one reshape
//! splits and the next joins again cancels by ordinary addition.

mod bounds;
mod rounding;
#[cfg(test)]
mod tests;
mod text;

use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

pub use text::ParseSizeError;

/// The greatest value of a symbol that stands for the size of an axis.
pub const MAX_EXTENT: i64 = i32::MAX as i64;

/// What is known of a symbol's value.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Range {
    /// The size of an axis, from 0 to [`MAX_EXTENT`].
    Extent,
    /// Any 64-bit integer.
    Any,
    /// An index, from 0 to one less than this. Indices exist only inside kernels.
    Below(Size),
}

/// An unknown integer.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    /// Its number: unique in a program, or for an index, in a kernel.
    pub id: u32,
    /// What simplification may assume of it.
    pub range: Range,
}

/// A factor that the polynomial cannot see into.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    /// An unknown.
    Symbol(Symbol),
    /// The quotient rounded down, or 0 where the divisor is 0.
    Div(Size, Size),
    /// The lesser of two.
    Min(Size, Size),
    /// The greater of two.
    Max(Size, Size),
}

/// One summand: a coefficient times some factors.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    /// In sorted order, and none for the constant term.
    pub factors: Vec<Atom>,
    /// Never 0.
    pub coefficient: i64,
}

/// An integer expression over symbols. Coefficients wrap as 64-bit integers do.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Size(Arc<[Term]>);

impl Size {
    fn from_terms(mut terms: Vec<Term>) -> Self {
        terms.sort_by(|a, b| a.factors.cmp(&b.factors));
        terms.dedup_by(|later, kept| {
            let alike = later.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.wrapping_add(later.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        Self(terms.into())
    }

    /// The summands, the constant one first.
    pub fn terms(&self) -> &[Term] {
        &self.0
    }

    /// The value, if it depends on no symbol.
    pub fn fixed(&self) -> Option<i64> {
        match self.terms() {
            [] => Some(0),
            [term] if term.factors.is_empty() => Some(term.coefficient),
            _ => None,
        }
    }

    /// Whether this is known to be `value`.
    pub fn is(&self, value: i64) -> bool {
        self.fixed() == Some(value)
    }

    /// The symbol that this is, if it is nothing more.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        match self.as_atom()? {
            Atom::Symbol(symbol) => Some(symbol),
            _ => None,
        }
    }

    fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { factors, coefficient: 1 }] if factors.len() == 1 => Some(&factors[0]),
            _ => None,
        }
    }

    /// Calls `visit` on each occurrence of a symbol.
    pub fn for_each_symbol(&self, visit: &mut impl FnMut(&Symbol)) {
        for atom in self.terms().iter().flat_map(|term| &term.factors) {
            match atom {
                Atom::Symbol(symbol) => visit(symbol),
                Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                    a.for_each_symbol(visit);
                    b.for_each_symbol(visit);
                }
            }
        }
    }

    /// Whether `symbol` occurs in this.
    pub fn mentions(&self, symbol: &Symbol) -> bool {
        let mut found = false;
        self.for_each_symbol(&mut |other| found |= other == symbol);
        found
    }

    /// `(base, slope)` such that this is `base + slope * symbol` and neither mentions `symbol`.
    pub fn linear_in(&self, symbol: &Symbol) -> Option<(Size, Size)> {
        let (slope, base) = self.split_multiples(&Size::from(symbol).terms()[0]);
        (!base.mentions(symbol) && !slope.mentions(symbol)).then_some((base, slope))
    }

    /// This with each symbol replaced by what `replacement` gives for it, simplified anew.
    pub fn substitute(&self, replacement: &impl Fn(&Symbol) -> Option<Size>) -> Size {
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => replacement(symbol).unwrap_or_else(|| symbol.into()),
            Atom::Div(a, b) => a.substitute(replacement).floor_div(b.substitute(replacement)),
            Atom::Min(a, b) => a.substitute(replacement).lesser(b.substitute(replacement)),
            Atom::Max(a, b) => a.substitute(replacement).greater(b.substitute(replacement)),
        };
        self.terms()
            .iter()
            .map(|term| term.factors.iter().map(atom).product::<Size>() * term.coefficient)
            .sum()
    }

    /// This with `value` in place of `symbol`.
    pub fn with(&self, symbol: &Symbol, value: &Size) -> Size {
        match self.mentions(symbol) {
            true => self.substitute(&|other| (other == symbol).then(|| value.clone())),
            false => self.clone(),
        }
    }

    /// The value when symbol number `n` is `symbols[n]`, or `None` if that overflows or a symbol
    /// is missing. It does not allocate.
    pub fn evaluate(&self, symbols: &[i64]) -> Option<i64> {
        self.evaluate_with(&|symbol| symbols.get(symbol.id as usize).copied())
    }

    /// The value, if an axis can have it, and otherwise 0. A check then fails before anything relies on it.
    pub fn as_extent(&self, symbols: &[i64]) -> i64 {
        self.evaluate(symbols).filter(|value| (0..=MAX_EXTENT).contains(value)).unwrap_or(0)
    }

    /// As [`evaluate`](Self::evaluate), with a function that gives each symbol's value.
    pub fn evaluate_with(&self, symbols: &impl Fn(&Symbol) -> Option<i64>) -> Option<i64> {
        i64::try_from(self.evaluate_wide(symbols)?).ok()
    }

    // Sizes are clamped against the ends of the 64-bit range, so the steps on the way need more.
    fn evaluate_wide(&self, symbols: &impl Fn(&Symbol) -> Option<i64>) -> Option<i128> {
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => symbols(symbol).map(i128::from),
            Atom::Div(a, b) => {
                Some(rounding::floor_div(a.evaluate_wide(symbols)?, b.evaluate_wide(symbols)?))
            }
            Atom::Min(a, b) => Some(a.evaluate_wide(symbols)?.min(b.evaluate_wide(symbols)?)),
            Atom::Max(a, b) => Some(a.evaluate_wide(symbols)?.max(b.evaluate_wide(symbols)?)),
        };
        self.terms().iter().try_fold(0i128, |sum, term| {
            let start = i128::from(term.coefficient);
            sum.checked_add(term.factors.iter().try_fold(start, |product, a| product.checked_mul(atom(a)?))?)
        })
    }

    /// How many atoms this holds, nested ones included, counting no further than `limit`.
    /// Importers use it to stop a hostile model from growing an expression without end.
    pub fn complexity(&self, limit: usize) -> usize {
        let mut count = 0;
        for atom in self.terms().iter().flat_map(|term| &term.factors) {
            count += 1;
            if count >= limit {
                return limit;
            }
            if let Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) = atom {
                count += a.complexity(limit - count);
                count += b.complexity(limit - count);
            }
        }
        count
    }
}

// This order is only the canonical one of spellings. The numeric minimum and maximum are
// `lesser` and `greater`, so `Ord::min` and `Ord::max` are never what a caller wants.
impl Ord for Size {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { std::cmp::Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl PartialOrd for Size {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl From<i64> for Size {
    fn from(coefficient: i64) -> Self {
        Self::from_terms(vec![Term { factors: Vec::new(), coefficient }])
    }
}

impl From<i32> for Size {
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Self {
        (value as i64).into()
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}

impl From<Atom> for Size {
    fn from(atom: Atom) -> Self {
        Self(Arc::new([Term { factors: vec![atom], coefficient: 1 }]))
    }
}

impl From<&Symbol> for Size {
    fn from(symbol: &Symbol) -> Self {
        Atom::Symbol(symbol.clone()).into()
    }
}

fn add(a: &Size, b: &Size) -> Size {
    Size::from_terms([a.terms(), b.terms()].concat())
}

fn subtract(a: &Size, b: &Size) -> Size {
    add(a, &-b)
}

fn multiply(a: &Size, b: &Size) -> Size {
    let product = |(a, b): (&Term, &Term)| {
        let mut factors = [&a.factors[..], &b.factors[..]].concat();
        factors.sort();
        Term { factors, coefficient: a.coefficient.wrapping_mul(b.coefficient) }
    };
    Size::from_terms(
        a.terms().iter().flat_map(|a| b.terms().iter().map(move |b| (a, b))).map(product).collect(),
    )
}

macro_rules! operators {
    ($($operator:ident $method:ident $function:ident),*) => {$(
        impl<T: Into<Size>> $operator<T> for &Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                $function(self, &other.into())
            }
        }

        impl<T: Into<Size>> $operator<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                $function(&self, &other.into())
            }
        }
    )*};
}

operators!(Add add add, Sub sub subtract, Mul mul multiply);

impl Neg for &Size {
    type Output = Size;
    fn neg(self) -> Size {
        self * -1
    }
}

impl Neg for Size {
    type Output = Size;
    fn neg(self) -> Size {
        -&self
    }
}

impl<T: Into<Size>> Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Size {
        Size::from_terms(sizes.flat_map(|size| size.into().terms().to_vec()).collect())
    }
}

impl<T: Into<Size>> Product<T> for Size {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Size {
        sizes.fold(1.into(), |product, size| product * size)
    }
}
