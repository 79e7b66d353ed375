//! Prints sizes as C's integer arithmetic.

use precast_tensor::{Atom, Range, Size, Term};

/// A C expression of type `i64`, or of a narrower one if it is a constant.
pub fn print(size: &Size) -> String {
    match may_overflow(size) {
        true => format!("(i64)({})", sum(size, 128)),
        false => sum(size, 64),
    }
}

/// Whether an operand of a division or a clamp may leave the 64-bit range. Sums and products
/// may wrap, since the whole fits; but the ends of a slice are often the ends of that range.
fn may_overflow(size: &Size) -> bool {
    let overflows = |operand: &Size| {
        let mut huge = operand.terms().iter().any(|term| term.coefficient.unsigned_abs() >= 1 << 62);
        operand.for_each_symbol(&mut |symbol| huge |= symbol.range == Range::Any);
        let compound = operand.fixed().is_none() && operand.as_symbol().is_none();
        huge && compound && matches!(operand.bounds(), (i64::MIN, _) | (_, i64::MAX))
    };
    let nested = |operand: &Size| overflows(operand) || may_overflow(operand);
    size.terms().iter().flat_map(|term| &term.factors).any(|atom| match atom {
        Atom::Symbol(_) => false,
        Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => nested(a) || nested(b),
    })
}

fn sum(size: &Size, bits: u32) -> String {
    let terms: Vec<_> = size.terms().iter().rev().map(|term| product(term, bits)).collect();
    if terms.is_empty() { "0".into() } else { terms.join(" + ").replace("+ -", "- ") }
}

fn product(term: &Term, bits: u32) -> String {
    let factors = term.factors.iter().map(|factor| atom(factor, bits)).collect::<Vec<_>>().join(" * ");
    match term.coefficient {
        number if factors.is_empty() => literal(number),
        1 => factors,
        -1 => format!("-{factors}"),
        number => format!("{} * {factors}", literal(number)),
    }
}

fn atom(atom: &Atom, bits: u32) -> String {
    let (function, a, b) = match atom {
        Atom::Symbol(symbol) if bits == 128 => return format!("(i128){symbol}"),
        Atom::Symbol(symbol) => return symbol.to_string(),
        Atom::Div(a, b) if bits == 64 && b.known_natural() && a.known_natural() => ("udiv", a, b),
        Atom::Div(a, b) => ("div", a, b),
        Atom::Min(a, b) => ("min", a, b),
        Atom::Max(a, b) => ("max", a, b),
    };
    format!("{function}{bits}({}, {})", sum(a, bits), sum(b, bits))
}

/// An integer constant. C has no literal for the least one.
pub fn literal(number: i64) -> String {
    if number == i64::MIN { "INT64_MIN".into() } else { number.to_string() }
}
