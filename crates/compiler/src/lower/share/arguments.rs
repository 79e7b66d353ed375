//! Turns the literals that differ between like kernels into the scalar arguments of one.
//!
//! A literal becomes `base + step * argument`, where the argument is an index with a known end if it
//! can be. Emitters then still see what the literals told them: that an address is aligned, that a
//! divisor is positive, and that an index fits 32 bits. Literals that move together, as the
//! addresses of an unrolled loop do, need one argument between them.

use std::collections::HashMap;

use precast_kernel::Statement;
use precast_tensor::{MAX_EXTENT, Range, Size, Symbol};

use super::template::Role;

/// Sums of smaller numbers are taken not to leave 64 bits, here as in the emitters.
const HUGE: u64 = 1 << 62;

/// The arguments of one shared kernel.
pub struct Arguments {
    /// The number of the first one's scalar, and of its index.
    first_scalar: u32,
    first_index: u32,
    all: HashMap<Argument, u32>,
}

#[derive(PartialEq, Eq, Hash)]
struct Argument {
    /// Its value for each kernel that is replaced.
    values: Vec<Size>,
    /// What they are all below, if none is negative or needs 32 bits.
    end: Option<i64>,
}

/// Whether the host can work out `literal` in 64 bits, as it must an argument.
pub fn can_be_passed(literal: &Size) -> bool {
    let mut may_wrap = has_huge_coefficient(literal);
    literal.for_each_symbol(&mut |symbol| may_wrap |= symbol.range == Range::Any);
    let is_plain = literal.fixed().is_some() || literal.as_symbol().is_some();
    is_plain || !may_wrap || !matches!(literal.bounds(), (i64::MIN, _) | (_, i64::MAX))
}

fn has_huge_coefficient(size: &Size) -> bool {
    size.terms().iter().any(|term| term.coefficient.unsigned_abs() >= HUGE)
}

impl Arguments {
    /// None yet. Their scalars and their indices will be numbered from these.
    pub fn new(first_scalar: u32, first_index: u32) -> Self {
        Self { first_scalar, first_index, all: HashMap::new() }
    }

    /// What stands in the shared kernel for a literal that has these values in the kernels that it replaces.
    pub fn stand_in(&mut self, values: &[Size], role: Role) -> Size {
        if values.iter().all(|value| *value == values[0]) {
            return values[0].clone();
        }
        let bounds = values.iter().map(Size::bounds);
        let (least, most) =
            bounds.fold((i64::MAX, i64::MIN), |all, one| (all.0.min(one.0), all.1.max(one.1)));
        if role == Role::Range {
            return most.into();
        }
        let (residue, step) = progression(values);
        let start = i128::from(least) - (i128::from(least) - i128::from(residue)).rem_euclid(step.into());
        let span = i128::from(most) - start;
        let (base, end) = match start.unsigned_abs() < HUGE.into() && span < MAX_EXTENT.into() {
            true => (start as i64, Some(span as i64 / step + 1)),
            false => (residue, None),
        };
        let argument =
            Argument { values: values.iter().map(|value| (value - base).floor_div(step)).collect(), end };
        let count = self.all.len() as u32;
        let number = *self.all.entry(argument).or_insert(count);
        let symbol = match end {
            Some(end) if role != Role::Scratch => self.index(number, end),
            _ => self.scalar(number, end),
        };
        Size::from(&symbol) * step + base
    }

    fn scalar(&self, number: u32, end: Option<i64>) -> Symbol {
        Symbol { id: self.first_scalar + number, range: end.map_or(Range::Any, |_| Range::Extent) }
    }

    fn index(&self, number: u32, end: i64) -> Symbol {
        Symbol { id: self.first_index + number, range: Range::Below(end.into()) }
    }

    /// The statements that name the indices, and each argument's scalar with its values.
    pub fn finish(mut self) -> (Vec<Statement>, Vec<(Symbol, Vec<Size>)>) {
        let mut all: Vec<_> = std::mem::take(&mut self.all).into_iter().collect();
        all.sort_by_key(|&(_, number)| number);
        let (mut statements, mut scalars) = (Vec::new(), Vec::new());
        for (Argument { values, end }, number) in all {
            let scalar = self.scalar(number, end);
            statements.extend(end.map(|end| Statement::Index(self.index(number, end), Size::from(&scalar))));
            scalars.push((scalar, values));
        }
        (statements, scalars)
    }
}

/// `(residue, step)` with the greatest `step` such that each of `values`, which are not all equal,
/// is plainly `residue` more than a multiple of it.
fn progression(values: &[Size]) -> (i64, i64) {
    if values.iter().any(has_huge_coefficient) {
        return (0, 1);
    }
    let first =
        values[0].terms().first().filter(|term| term.factors.is_empty()).map_or(0, |term| term.coefficient);
    let divisor = |value: &Size| (value - first).terms().iter().map(|term| term.coefficient).fold(0, gcd);
    let step = values.iter().map(divisor).fold(0, gcd);
    (first.rem_euclid(step), step)
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}
