//! Prints sizes as C's integer arithmetic.
//!
//! Each division and clamp is computed once, ahead of every loop that it does not need. A compiler
//! would leave a guarded division where it stands, and is slow to find repeats in long expressions.

use precast_tensor::{Atom, Range, Size, Term};

use super::blocks::{Blocks, Placed};

/// A polynomial of more terms than this is factored. It is then a product that was multiplied out.
const MOST_TERMS: usize = 8;

/// A C expression of type `i64`, or of a narrower one if it is a constant.
pub fn print(blocks: &mut Blocks, size: &Size) -> String {
    match may_overflow(size) {
        true => format!("(i64)({})", flat(blocks, size, wide_atom).text),
        false => sum(blocks, size).text,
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

fn sum(blocks: &mut Blocks, size: &Size) -> Placed {
    let terms = size.terms();
    if terms.len() <= MOST_TERMS {
        return flat(blocks, size, atom);
    }
    // Horner's rule in the innermost atom leaves parts that the outer blocks can compute. Without
    // the constant term, neighbouring addresses share them.
    let factors = terms.iter().flat_map(|term| &term.factors);
    let placed = factors.map(|factor| (factor, atom(blocks, factor)));
    let (pivot, factor) = placed.max_by_key(|(_, placed)| placed.depth).expect("only one term is constant");
    let [mut constant, mut rest, mut slope] = [const { Vec::new() }; 3];
    for Term { factors, coefficient } in terms {
        let position = factors.iter().position(|factor| factor == pivot);
        let others = factors.iter().enumerate().filter(|&(n, _)| Some(n) != position);
        let term = others.map(|(_, factor)| Size::from(factor.clone())).product::<Size>() * *coefficient;
        match position {
            Some(_) => slope.push(term),
            None if factors.is_empty() => constant.push(term),
            None => rest.push(term),
        }
    }
    let [constant, rest, slope] =
        [constant, rest, slope].map(|terms| match terms.into_iter().sum::<Size>() {
            part if part.fixed().is_some() => sum(blocks, &part).text,
            part => blocks.named(&part, |blocks| sum(blocks, &part)).text,
        });
    Placed { text: format!("{slope} * {} + {rest} + {constant}", factor.text), depth: factor.depth }
}

/// The terms one after another, with `atom` for each factor.
fn flat(blocks: &mut Blocks, size: &Size, atom: fn(&mut Blocks, &Atom) -> Placed) -> Placed {
    let mut depth = 0;
    let product = |term: &Term| {
        let factors = term.factors.iter().map(|factor| atom(blocks, factor));
        let factors: Vec<_> =
            factors.inspect(|factor| depth = depth.max(factor.depth)).map(|factor| factor.text).collect();
        match (term.coefficient, factors.join(" * ")) {
            (number, factors) if factors.is_empty() => literal(number),
            (1, factors) => factors,
            (-1, factors) => format!("-{factors}"),
            (number, factors) => format!("{} * {factors}", literal(number)),
        }
    };
    let terms: Vec<_> = size.terms().iter().rev().map(product).collect();
    Placed { text: if terms.is_empty() { "0".into() } else { terms.join(" + ").replace("+ -", "- ") }, depth }
}

fn atom(blocks: &mut Blocks, atom: &Atom) -> Placed {
    let (function, a, b) = match atom {
        Atom::Symbol(symbol) => return blocks.symbol(symbol),
        Atom::Div(a, b) => ("div", a, b),
        Atom::Min(a, b) => ("min", a, b),
        Atom::Max(a, b) => ("max", a, b),
    };
    blocks.named(&atom.clone().into(), |blocks| {
        let unsigned = matches!(atom, Atom::Div(..)) && b.known_natural() && a.known_natural();
        let (function, a, b) = (if unsigned { "udiv" } else { function }, sum(blocks, a), sum(blocks, b));
        Placed { text: format!("{function}64({}, {})", a.text, b.text), depth: a.depth.max(b.depth) }
    })
}

/// An atom in 128 bits, which is rare enough to be computed where it is used.
fn wide_atom(blocks: &mut Blocks, atom: &Atom) -> Placed {
    let (function, operands) = match atom {
        Atom::Symbol(symbol) => {
            let narrow = blocks.symbol(symbol);
            return Placed { text: format!("(i128){}", narrow.text), ..narrow };
        }
        Atom::Div(a, b) => ("div", [a, b]),
        Atom::Min(a, b) => ("min", [a, b]),
        Atom::Max(a, b) => ("max", [a, b]),
    };
    let [a, b] = operands.map(|operand| flat(blocks, operand, wide_atom));
    Placed { text: format!("{function}128({}, {})", a.text, b.text), depth: a.depth.max(b.depth) }
}

/// An integer constant. C has no literal for the least one.
pub fn literal(number: i64) -> String {
    if number == i64::MIN { "INT64_MIN".into() } else { number.to_string() }
}
