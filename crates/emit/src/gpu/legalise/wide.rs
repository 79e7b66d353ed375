//! Sizes in 128 bits, which no GPU has. They are rare: the ends of a slice that are given at run
//! time are often the ends of the 64-bit range, and what is added to them must not wrap.

use std::collections::HashMap;

use precast_kernel::{Builder, Type, Unary, Value};
use precast_tensor::DType::{I64, U64};
use precast_tensor::{Atom, Range, Size, Symbol};

use super::values::convert;

/// Whether an operand of some division or clamp in `size` may leave the 64-bit range.
pub fn is_needed(size: &Size) -> bool {
    size.terms().iter().flat_map(|term| &term.factors).any(|atom| match atom {
        Atom::Symbol(_) => false,
        Atom::Div(x, y) | Atom::Min(x, y) | Atom::Max(x, y) => {
            [x, y].iter().any(|n| overflows(n) || is_needed(n))
        }
    })
}

/// The bounds of a product of extents overflow too, but it counts elements that are in memory.
fn overflows(size: &Size) -> bool {
    let mut is_huge = size.terms().iter().any(|term| term.coefficient.unsigned_abs() >= 1 << 62);
    size.for_each_symbol(&mut |symbol| is_huge |= symbol.range == Range::Any);
    let is_compound = size.fixed().is_none() && size.as_symbol().is_none();
    is_huge && is_compound && matches!(size.bounds(), (i64::MIN, _) | (_, i64::MAX))
}

/// The low 64 bits of `size`, given the value of each symbol.
pub fn evaluate(b: &mut Builder, size: &Size, symbols: &HashMap<Symbol, Value>) -> Value {
    Wide::of_size(b, size, symbols).low
}

/// A signed integer in two `u64`.
#[derive(Clone, Copy)]
struct Wide {
    low: Value,
    high: Value,
}

impl Wide {
    fn of(b: &mut Builder, x: Value) -> Self {
        let x = b.convert(x, I64);
        let sign = b.shr(x, 63);
        Self { low: b.bitcast(x, U64), high: b.bitcast(sign, U64) }
    }

    fn number(b: &mut Builder, number: i64) -> Self {
        let [low, high] = [number, number >> 63].map(|half| b.operand(half, Type::scalar(U64)));
        Self { low, high }
    }

    fn of_size(b: &mut Builder, size: &Size, symbols: &HashMap<Symbol, Value>) -> Self {
        size.terms().iter().fold(Self::number(b, 0), |sum, term| {
            let product = term.factors.iter().fold(Self::number(b, term.coefficient), |product, factor| {
                let factor = Self::of_atom(b, factor, symbols);
                product.times(b, factor)
            });
            sum.plus(b, product)
        })
    }

    fn of_atom(b: &mut Builder, atom: &Atom, symbols: &HashMap<Symbol, Value>) -> Self {
        let [x, y] = match atom {
            Atom::Symbol(symbol) => return Self::of(b, symbols[symbol]),
            Atom::Div(x, y) | Atom::Min(x, y) | Atom::Max(x, y) => {
                [x, y].map(|n| Self::of_size(b, n, symbols))
            }
        };
        let (if_less, otherwise) = match atom {
            Atom::Div(..) => return x.floor_div(b, y),
            Atom::Min(..) => (x, y),
            _ => (y, x),
        };
        let is_less = x.minus(b, y).is_negative(b);
        Self::select(b, is_less, if_less, otherwise)
    }

    fn select(b: &mut Builder, condition: Value, then: Self, otherwise: Self) -> Self {
        Self {
            low: b.select(condition, then.low, otherwise.low),
            high: b.select(condition, then.high, otherwise.high),
        }
    }

    fn is_negative(self, b: &mut Builder) -> Value {
        b.less(i64::MAX, self.high)
    }

    fn plus(self, b: &mut Builder, other: Self) -> Self {
        let (low, high) = (b.add(self.low, other.low), b.add(self.high, other.high));
        let carries = b.less(low, self.low);
        let carry = convert(b, carries, U64);
        Self { low, high: b.add(high, carry) }
    }

    fn minus(self, b: &mut Builder, other: Self) -> Self {
        let (high, borrows) = (b.sub(self.high, other.high), b.less(self.low, other.low));
        let borrow = convert(b, borrows, U64);
        Self { low: b.sub(self.low, other.low), high: b.sub(high, borrow) }
    }

    fn negated_if(self, b: &mut Builder, condition: Value) -> Self {
        let negated = Self::number(b, 0).minus(b, self);
        Self::select(b, condition, negated, self)
    }

    /// Long multiplication, with the low halves in digits of 32 bits.
    fn times(self, b: &mut Builder, other: Self) -> Self {
        let [x, y] = [self.low, other.low].map(|low| [b.and(low, i64::from(u32::MAX)), b.shr(low, 32)]);
        let mut outer = Self { low: b.mul(x[0], y[0]), high: b.mul(x[1], y[1]) };
        outer.high = b.mul_add(self.low, other.high, outer.high);
        outer.high = b.mul_add(self.high, other.low, outer.high);
        [b.mul(x[0], y[1]), b.mul(x[1], y[0])].into_iter().fold(outer, |sum, middle| {
            let shifted = Self { low: b.shl(middle, 32), high: b.shr(middle, 32) };
            sum.plus(b, shifted)
        })
    }

    /// Twice this, and 1 more where `bit` holds.
    fn shifted_in(self, b: &mut Builder, bit: Value) -> Self {
        let (doubled, bit) = (self.plus(b, self), convert(b, bit, U64));
        Self { low: b.or(doubled.low, bit), ..doubled }
    }

    /// The quotient rounded down, or 0 where the divisor is 0.
    fn floor_div(self, b: &mut Builder, divisor: Self) -> Self {
        let signs = [self, divisor].map(|n| n.is_negative(b));
        let (dividend, divisor) = (self.negated_if(b, signs[0]), divisor.negated_if(b, signs[1]));
        let (zero, one, differ) = (Self::number(b, 0), Self::number(b, 1), b.xor(signs[0], signs[1]));
        // The magnitude of a negative quotient is rounded up.
        let raised = dividend.plus(b, divisor).minus(b, one);
        let dividend = Self::select(b, differ, raised, dividend);

        // The dividend's bits leave at the top as the quotient's come in at the bottom.
        let state = [dividend, zero].map(|n| [b.variable(n.low), b.variable(n.high)]);
        b.repeat(128, |b, _| {
            let [bits, rest] = state.map(|[low, high]| Self { low: b.read(low), high: b.read(high) });
            let top = bits.is_negative(b);
            let rest = rest.shifted_in(b, top);
            let reduced = rest.minus(b, divisor);
            let falls_short = reduced.is_negative(b);
            let fits = b.unary(Unary::Not, falls_short);
            let next = [bits.shifted_in(b, fits), Self::select(b, fits, reduced, rest)];
            for ([low, high], next) in state.into_iter().zip(next) {
                b.assign(low, next.low);
                b.assign(high, next.high);
            }
        });
        let magnitude = Self { low: b.read(state[0][0]), high: b.read(state[0][1]) };
        let (quotient, any) = (magnitude.negated_if(b, differ), b.or(divisor.low, divisor.high));
        let is_by_zero = b.equal(any, 0);
        Self::select(b, is_by_zero, zero, quotient)
    }
}
