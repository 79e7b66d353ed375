//! Prints sizes as C's integer arithmetic.
//!
//! Each division and clamp is computed once, ahead of every loop that it does not need. A compiler
//! would leave a guarded division where it stands, and is slow to find repeats in long expressions.
//!
//! Sums and products may wrap, as long as the whole fits. The operands of a division or a clamp may
//! not, so each of those has the narrowest width that is known to hold them.

use precast_tensor::{Atom, Range, Size, Symbol, Term};

use super::blocks::{Blocks, Placed};

/// A polynomial of more terms than this is factored. It is then a product that was multiplied out.
const MOST_TERMS: usize = 8;

/// An address or a count, as a C expression of the target's index width.
pub fn print(blocks: &mut Blocks, size: &Size) -> String {
    sum(blocks, size, blocks.index_bits).text
}

/// A size that is used as a number, and so may need all of 64 bits on any target.
pub fn print_number(blocks: &mut Blocks, size: &Size) -> String {
    sum(blocks, size, width(size, blocks.index_bits).min(64)).text
}

/// The width of the local that holds `symbol`.
pub fn symbol_width(symbol: &Symbol, index_bits: u32) -> u32 {
    if symbol.range == Range::Any { 64 } else { index_bits }
}

/// The narrowest width, from that of an index up, that holds `size`.
fn width(size: &Size, index_bits: u32) -> u32 {
    let (least, most) = size.bounds();
    if let Some(symbol) = size.as_symbol() {
        return symbol_width(symbol, index_bits);
    }
    if i32::try_from(least).is_ok() && i32::try_from(most).is_ok() {
        return index_bits;
    }
    // The ends of a slice are often the ends of the 64-bit range.
    let mut is_huge = size.terms().iter().any(|term| term.coefficient.unsigned_abs() >= 1 << 62);
    size.for_each_symbol(&mut |symbol| is_huge |= symbol.range == Range::Any);
    if is_huge && size.fixed().is_none() && (least == i64::MIN || most == i64::MAX) { 128 } else { 64 }
}

fn sum(blocks: &mut Blocks, size: &Size, bits: u32) -> Placed {
    let terms = size.terms();
    // Splitting the polynomial wraps its coefficients at 64 bits.
    if terms.len() <= MOST_TERMS || bits > 64 {
        return flat(blocks, size, bits);
    }
    // Horner's rule in the innermost atom leaves parts that the outer blocks can compute. Without
    // the constant term, neighbouring addresses share them.
    let factors = terms.iter().flat_map(|term| &term.factors);
    let placed = factors.map(|factor| (factor, atom(blocks, factor, bits)));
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
            part if part.fixed().is_some() => sum(blocks, &part, bits).text,
            part => blocks.named(&part, bits, |blocks| sum(blocks, &part, bits)).text,
        });
    Placed { text: format!("{slope} * {} + {rest} + {constant}", factor.text), depth: factor.depth }
}

/// The terms one after another.
fn flat(blocks: &mut Blocks, size: &Size, bits: u32) -> Placed {
    let mut depth = 0;
    let product = |term: &Term| {
        let factors = term.factors.iter().map(|factor| atom(blocks, factor, bits));
        let factors: Vec<_> =
            factors.inspect(|factor| depth = depth.max(factor.depth)).map(|factor| factor.text).collect();
        let coefficient = if bits == 32 { (term.coefficient as i32).into() } else { term.coefficient };
        match (coefficient, factors.join(" * ")) {
            (number, factors) if factors.is_empty() => literal(number),
            (1, factors) => factors,
            (-1, factors) => format!("-{factors}"),
            (number, factors) => format!("{} * {factors}", literal(number)),
        }
    };
    let terms: Vec<_> = size.terms().iter().rev().map(product).collect();
    Placed { text: if terms.is_empty() { "0".into() } else { terms.join(" + ").replace("+ -", "- ") }, depth }
}

/// A factor of a polynomial that is computed in `bits` bits.
fn atom(blocks: &mut Blocks, atom: &Atom, bits: u32) -> Placed {
    let (placed, own) = match atom {
        Atom::Symbol(symbol) => (blocks.symbol(symbol), symbol_width(symbol, blocks.index_bits)),
        Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
            let own = width(a, blocks.index_bits).max(width(b, blocks.index_bits));
            let function = match atom {
                Atom::Div(..) if own < 128 && b.known_natural() && a.known_natural() => "udiv",
                Atom::Div(..) => "div",
                Atom::Min(..) => "min",
                _ => "max",
            };
            let spell = |blocks: &mut Blocks| {
                let (a, b) = (sum(blocks, a, own), sum(blocks, b, own));
                Placed {
                    text: format!("{function}{own}({}, {})", a.text, b.text),
                    depth: a.depth.max(b.depth),
                }
            };
            (blocks.named(&atom.clone().into(), own, spell), own)
        }
    };
    if own == bits { placed } else { Placed { text: format!("(i{bits}){}", placed.text), ..placed } }
}

/// An integer constant. C has no literal for the least one of a type.
pub fn literal(number: i64) -> String {
    match number {
        i64::MIN => "INT64_MIN".into(),
        -0x8000_0000 => "INT32_MIN".into(),
        _ => number.to_string(),
    }
}
