//! Sizes as integer arithmetic, in 32 bits wherever their ranges allow.
//!
//! Sums and products wrap, so only the whole of one has to fit its type. The operands of a division
//! or a clamp have to fit too.

use std::collections::HashMap;

use precast_kernel::{Binary, Builder, Type, Unary, Value};
use precast_tensor::{Atom, DType, Range, Size, Symbol, Term};

use super::{values, wide};
use crate::gpu::layout::index_type;

/// The values of the symbols and the atoms that have been met.
#[derive(Default)]
pub struct Sizes {
    symbols: HashMap<Symbol, Value>,
    atoms: HashMap<Atom, Value>,
}

impl Sizes {
    /// Lets an integer scalar be the value of `symbol`.
    pub fn define(&mut self, b: &mut Builder, symbol: &Symbol, value: Value) {
        self.symbols.insert(symbol.clone(), b.convert(value, index_type(&symbol.into())));
    }

    /// Lets `size` be the value of `index`, whose range may be the narrower.
    pub fn name(&mut self, b: &mut Builder, index: &Symbol, size: &Size) {
        let value = match index_type(&index.into()) {
            DType::I32 if !wide::is_needed(size) => self.sum(b, size.terms(), DType::I32),
            _ => self.value(b, size),
        };
        self.define(b, index, value);
    }

    /// `size` as an `i32` if it always fits one, and else as an `i64`.
    pub fn value(&mut self, b: &mut Builder, size: &Size) -> Value {
        let dtype = index_type(size);
        if wide::is_needed(size) {
            let wrapped = wide::evaluate(b, size, &self.symbols);
            return b.convert(wrapped, dtype);
        }
        // An address mostly has one part that may be huge, and that stays the same in the inner loops.
        let (narrow, huge): (Vec<_>, Vec<_>) =
            size.terms().iter().cloned().partition(|term| index_type(&whole([term])) == DType::I32);
        if dtype == DType::I32 || narrow.is_empty() || index_type(&whole(&narrow)) == DType::I64 {
            return self.sum(b, size.terms(), dtype);
        }
        let (narrow, huge) = (self.sum(b, &narrow, DType::I32), self.sum(b, &huge, dtype));
        let narrow = b.convert(narrow, dtype);
        b.add(huge, narrow)
    }

    /// The `bool` scalar `size > limit`.
    pub fn exceeds(&mut self, b: &mut Builder, size: &Size, limit: usize) -> Value {
        if size.fixed().is_some() {
            return b.size_less(limit, size);
        }
        let value = self.value(b, size);
        b.less(limit as i64, value)
    }

    /// `size` as a constant or an index.
    pub fn count(&mut self, b: &mut Builder, size: &Size) -> Size {
        if size.fixed().is_some() {
            return size.clone();
        }
        let value = self.value(b, size);
        // The index's range says no more than which type holds it.
        b.index_from(value, if b.ty(value).dtype == DType::I32 { 1 << 31 } else { i64::MAX })
    }

    /// `size` as a multiple of an index plus a constant. Neighbouring addresses then share the index,
    /// and the multiple shows how they are aligned.
    pub fn address(&mut self, b: &mut Builder, size: &Size) -> Size {
        let (constant, varying): (Vec<_>, Vec<_>) =
            size.terms().iter().partition(|term| term.factors.is_empty());
        let step = 1i64 << varying.iter().fold(16, |bits, term| bits | term.coefficient).trailing_zeros();
        self.count(b, &whole(varying).floor_div(step)) * step + whole(constant)
    }

    /// The terms added from the outermost, so that each partial sum leaves the loops that it can.
    fn sum(&mut self, b: &mut Builder, terms: &[Term], dtype: DType) -> Value {
        let mut terms: Vec<&Term> = terms.iter().collect();
        terms.sort_by_cached_key(|&term| innermost_index(&whole([term])));
        let products: Vec<Value> = terms.into_iter().map(|term| self.product(b, term, dtype)).collect();
        let sum = products.into_iter().reduce(|x, y| b.add(x, y));
        sum.unwrap_or_else(|| b.constant(Type::scalar(dtype), 0))
    }

    fn product(&mut self, b: &mut Builder, term: &Term, dtype: DType) -> Value {
        let is_bare = term.coefficient == 1 && !term.factors.is_empty();
        let mut product = (!is_bare).then(|| b.operand(term.coefficient, Type::scalar(dtype)));
        for factor in &term.factors {
            let factor = self.atom(b, factor);
            let factor = b.convert(factor, dtype);
            product = Some(product.map_or(factor, |product| b.mul(product, factor)));
        }
        product.expect("a term has a coefficient or a factor")
    }

    fn atom(&mut self, b: &mut Builder, atom: &Atom) -> Value {
        let (left, right) = match atom {
            Atom::Symbol(symbol) => return self.symbols[symbol],
            Atom::Div(left, right) | Atom::Min(left, right) | Atom::Max(left, right) => (left, right),
        };
        if let Some(&value) = self.atoms.get(atom).filter(|&&value| b.is_visible(value)) {
            return value;
        }
        let types = [left, right, &atom.clone().into()].map(index_type);
        let dtype = if types.contains(&DType::I64) { DType::I64 } else { DType::I32 };
        let [x, y] = [left, right].map(|operand| match operand.fixed() {
            Some(number) => b.operand(number, Type::scalar(dtype)),
            None => {
                let value = self.value(b, operand);
                b.convert(value, dtype)
            }
        });
        let value = match atom {
            Atom::Div(..)
                if right.fixed().is_some_and(|divisor| divisor > 0 && divisor.count_ones() == 1) =>
            {
                b.shr(x, i64::from(right.bounds().0.ilog2()))
            }
            Atom::Div(..) if right.known_natural() && left.known_natural() => natural_quotient(b, x, y),
            Atom::Div(..) => quotient(b, x, y),
            Atom::Min(..) => values::binary(b, Binary::Min, x, y),
            _ => values::binary(b, Binary::Max, x, y),
        };
        self.atoms.insert(atom.clone(), value);
        value
    }
}

/// The size that has these terms.
fn whole<'a>(terms: impl IntoIterator<Item = &'a Term>) -> Size {
    let product =
        |term: &Term| term.factors.iter().cloned().map(Size::from).product::<Size>() * term.coefficient;
    terms.into_iter().map(product).sum()
}

/// Indices are numbered as they are introduced, so the greatest is that of the innermost block.
fn innermost_index(size: &Size) -> Option<u32> {
    let mut innermost = None;
    size.for_each_symbol(&mut |symbol| {
        innermost = innermost.max(matches!(symbol.range, Range::Below(_)).then_some(symbol.id));
    });
    innermost
}

/// `x / y` where neither is negative, and 0 where `y` is.
fn natural_quotient(b: &mut Builder, x: Value, y: Value) -> Value {
    let signed = b.ty(x).dtype;
    let divide = |b: &mut Builder, y: Value| {
        let [x, y] = [x, y].map(|n| b.bitcast(n, if signed == DType::I32 { DType::U32 } else { DType::U64 }));
        let quotient = b.div(x, y);
        b.bitcast(quotient, signed)
    };
    if b.constant_bits(y).is_some_and(|bits| bits != 0) {
        return divide(b, y);
    }
    let is_zero = b.equal(y, 0);
    let safe = b.select(is_zero, 1, y);
    let quotient = divide(b, safe);
    b.select(is_zero, 0, quotient)
}

/// `x / y` rounded down, and 0 where `y` is. Dividing by 0 or by -1 could trap, so those multiply.
fn quotient(b: &mut Builder, x: Value, y: Value) -> Value {
    let (is_zero, is_minus_one) = (b.equal(y, 0), b.equal(y, -1));
    let is_special = b.or(is_zero, is_minus_one);
    let safe = b.select(is_special, 1, y);
    let (cut, signs, product) = (b.div(x, safe), b.xor(x, y), b.mul(x, y));
    let back = b.mul(cut, safe);
    let (is_exact, is_negative) = (b.equal(back, x), b.less(signs, 0));
    let is_inexact = b.unary(Unary::Not, is_exact);
    let (is_too_great, lowered) = (b.and(is_inexact, is_negative), b.sub(cut, 1));
    let rounded = b.select(is_too_great, lowered, cut);
    b.select(is_special, product, rounded)
}
