//! Integer arithmetic on lanes of 32 bits, in the operations that HVX has.
//!
//! Each term knows its range in each channel. That is what lets the constructors drop a clamp or a
//! wrap that cannot act, and gather the constants of a requantisation into one addition.

use std::rc::Rc;

use precast_kernel::{Array, Binary};
use precast_tensor::{DType, Size, Symbol};

use super::channels::Channels;

/// The least and the greatest value in each channel.
pub type Bounds = Channels<(i64, i64)>;

const ANY: (i64, i64) = (i32::MIN as i64, i32::MAX as i64);

/// Elements in memory, at an address that is spelt with the axes of a sweep.
#[derive(Clone)]
pub struct Stream {
    pub array: Array,
    /// A byte, or `i32`.
    pub dtype: DType,
    pub address: Size,
}

pub enum Kind {
    Constant(Channels<i64>),
    Load(Stream),
    /// The sum of unsigned bytes, each times its signed weight.
    Taps(Vec<(Stream, Channels<i64>)>),
    /// The sum, the least or the greatest of a term over some axes of its own.
    Fold(Binary, Vec<(Symbol, Size)>, Term),
    Binary(Binary, Term, Term),
    /// `a * b / 2^31`, rounded half up, for a `b` that is not the least `i32`.
    MulHigh(Term, Term),
    /// `a / 2^b` rounded half away from zero, for an `a` to which the half can be added.
    RoundAway(Term, Channels<i64>),
    /// -1 where `a < b`, and else 0.
    Less(Term, Term),
}

pub struct Node {
    pub kind: Kind,
    pub bounds: Bounds,
}

#[derive(Clone)]
pub struct Term(pub Rc<Node>);

impl<T: Into<Channels<i64>>> From<T> for Term {
    fn from(numbers: T) -> Self {
        let numbers = numbers.into().map(|number| i64::from(number as i32));
        Term::new(Kind::Constant(numbers.clone()), numbers.map(|number| (number, number)))
    }
}

/// Half of `2^shift`, and 0 where nothing is shifted.
pub fn half(shift: &Channels<i64>) -> Channels<i64> {
    shift.map(|shift| 1 << shift >> 1)
}

fn fits((least, most): (i64, i64)) -> bool {
    ANY.0 <= least && most <= ANY.1
}

/// The range of a function that is monotonic in each operand.
fn corners(a: &Term, b: &Term, function: impl Fn(i64, i64) -> i64) -> Bounds {
    a.bounds().zip(b.bounds(), |a, b| {
        let ends = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| function(a, b));
        (ends.into_iter().fold(i64::MAX, i64::min), ends.into_iter().fold(i64::MIN, i64::max))
    })
}

fn apply(op: Binary, a: i64, b: i64) -> i64 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => a << b,
        Binary::Shr => a >> b,
        Binary::Div => unreachable!("HVX has no division"),
    }
}

impl Term {
    /// Where `bounds` leave 32 bits, the term wraps, and may be anything.
    pub fn new(kind: Kind, bounds: Bounds) -> Self {
        Self(Rc::new(Node { kind, bounds: bounds.map(|range| if fits(range) { range } else { ANY }) }))
    }

    pub fn load(stream: Stream) -> Self {
        let (least, most) = stream.dtype.integer_range().expect("streams hold integers");
        Self::new(Kind::Load(stream), (least as i64, most as i64).into())
    }

    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    pub fn bounds(&self) -> &Bounds {
        &self.0.bounds
    }

    pub fn lies_in(&self, least: i64, most: i64) -> bool {
        self.bounds().all(|range| least <= range.0 && range.1 <= most)
    }

    pub fn constant(&self) -> Option<&Channels<i64>> {
        if let Kind::Constant(numbers) = self.kind() { Some(numbers) } else { None }
    }

    /// `(x, c)` if this is `op` of `x` and the constant `c`.
    pub fn with_constant(&self, op: Binary) -> Option<(&Term, &Channels<i64>)> {
        match self.kind() {
            Kind::Binary(own, x, c) if *own == op => Some((x, c.constant()?)),
            _ => None,
        }
    }

    /// Whether `numbers` can be added with no wrap.
    pub fn has_room_for(&self, numbers: &Channels<i64>) -> bool {
        self.bounds().zip(numbers, |(least, most), n| fits((least + n, most + n))).all(|fits| fits)
    }

    /// `op` of this and `other`. A count of bits must be a constant from 0 to 31.
    pub fn with(&self, op: Binary, other: impl Into<Term>) -> Term {
        let other = other.into();
        let commutes = !matches!(op, Binary::Sub | Binary::Shl | Binary::Shr);
        let simpler = match (self.constant(), other.constant()) {
            (Some(a), Some(b)) => Some(a.zip(b, |a, b| apply(op, a, b)).into()),
            (Some(_), None) if commutes => Some(other.with(op, self.clone())),
            (None, Some(numbers)) => self.simplified(op, numbers),
            _ => None,
        };
        simpler.unwrap_or_else(|| {
            let bounds = match op {
                Binary::And if other.lies_in(0, ANY.1) => other.bounds().map(|(_, most)| (0, most)),
                Binary::And | Binary::Or | Binary::Xor => {
                    let is_byte = |(least, most): &(i64, i64)| {
                        self.lies_in(*least, *most) && other.lies_in(*least, *most)
                    };
                    [(0, 255), (-128, 127)].into_iter().find(is_byte).unwrap_or(ANY).into()
                }
                _ => corners(self, &other, |a, b| apply(op, a, b)),
            };
            Term::new(Kind::Binary(op, self.clone(), other), bounds)
        })
    }

    fn simplified(&self, op: Binary, numbers: &Channels<i64>) -> Option<Term> {
        let always =
            |holds: fn((i64, i64), i64) -> bool| self.bounds().zip(numbers, holds).all(|holds| holds);
        match op {
            Binary::Add | Binary::Shl | Binary::Shr if numbers.uniform() == Some(0) => Some(self.clone()),
            Binary::Min if always(|(_, most), limit| most <= limit) => Some(self.clone()),
            Binary::Max if always(|(least, _), limit| limit <= least) => Some(self.clone()),
            Binary::Sub => Some(self.with(Binary::Add, numbers.map(|number| -number))),
            Binary::Mul if numbers.all(|number| number > 0 && number.count_ones() == 1) => {
                Some(self.with(Binary::Shl, numbers.map(|number| number.ilog2().into())))
            }
            Binary::Add => self.absorbing(numbers),
            Binary::Max => self.rounding_up(numbers).map(|term| term.with(Binary::Max, numbers.clone())),
            _ => None,
        }
    }

    /// This plus `numbers`, moved inwards to an addition that is there already. Clamps thus end up
    /// last, where a saturating pack does them for nothing.
    fn absorbing(&self, numbers: &Channels<i64>) -> Option<Term> {
        let plus = |c: &Channels<i64>| c.zip(numbers, |a, b| a + b);
        if let Some((x, c)) = self.with_constant(Binary::Add) {
            return Some(x.with(Binary::Add, plus(c)));
        }
        for clamp in [Binary::Min, Binary::Max] {
            if let Some((x, limit)) = self.with_constant(clamp).filter(|(x, _)| x.has_room_for(numbers))
                && self.has_room_for(numbers)
                && plus(limit).all(|limit| fits((limit, limit)))
            {
                return Some(x.with(Binary::Add, numbers.clone()).with(clamp, plus(limit)));
            }
        }
        let (x, shift) = self.with_constant(Binary::Shr)?;
        let raised = numbers.zip(shift, |number, shift| number << shift);
        x.with_constant(Binary::Add).filter(|_| x.has_room_for(&raised))?;
        Some(x.with(Binary::Add, raised).with(Binary::Shr, shift.clone()))
    }

    /// This with its last rounding made half up, if that shows only in values that `floor` hides.
    fn rounding_up(&self, floor: &Channels<i64>) -> Option<Term> {
        let nothing = 0.into();
        let (rounded, offset) = self.with_constant(Binary::Add).unwrap_or((self, &nothing));
        let Kind::RoundAway(x, shift) = rounded.kind() else { return None };
        let is_hidden =
            rounded.has_room_for(offset) && floor.zip(offset, |floor, zero| floor >= zero).all(|is| is);
        is_hidden.then(|| {
            x.with(Binary::Add, half(shift))
                .with(Binary::Shr, shift.clone())
                .with(Binary::Add, offset.clone())
        })
    }

    pub fn mul_high(&self, multiplier: Channels<i64>) -> Term {
        let multiplier = Term::from(multiplier);
        let bounds = corners(self, &multiplier, |a, b| (a * b + (1 << 30)) >> 31);
        Term::new(Kind::MulHigh(self.clone(), multiplier), bounds)
    }

    pub fn less(&self, other: impl Into<Term>) -> Term {
        Term::new(Kind::Less(self.clone(), other.into()), (-1, 0).into())
    }

    /// `then` where this is -1, and `otherwise` where it is 0.
    pub fn choose(&self, then: &Term, otherwise: &Term) -> Term {
        let change = then.with(Binary::Xor, otherwise.clone()).with(Binary::And, self.clone());
        let bounds = then.bounds().zip(otherwise.bounds(), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        Term::new(Kind::Binary(Binary::Xor, change, otherwise.clone()), bounds)
    }

    /// This as an integer of another type, which wraps what it cannot hold.
    pub fn wrapped(&self, dtype: DType) -> Option<Term> {
        let (least, most) =
            dtype.integer_range().filter(|_| dtype == DType::I32 || matches!(dtype.bits(), 8 | 16))?;
        let (least, most) = (least as i64, most as i64);
        Some(match self.lies_in(least, most) {
            true => self.clone(),
            false => self.with(Binary::Sub, least).with(Binary::And, most - least).with(Binary::Add, least),
        })
    }

    /// The terms that it is computed from.
    pub fn operands(&self) -> Vec<&Term> {
        match self.kind() {
            Kind::Constant(_) | Kind::Load(_) | Kind::Taps(_) => Vec::new(),
            Kind::Fold(_, _, x) | Kind::RoundAway(x, _) => vec![x],
            Kind::Binary(_, a, b) | Kind::MulHigh(a, b) | Kind::Less(a, b) => vec![a, b],
        }
    }

    /// It and all that it is computed from, each once.
    pub fn members(&self) -> Vec<&Term> {
        let (mut members, mut next) = (vec![self], 0);
        while let Some(&term) = members.get(next) {
            for operand in term.operands() {
                if !members.iter().any(|member| Rc::ptr_eq(&member.0, &operand.0)) {
                    members.push(operand);
                }
            }
            next += 1;
        }
        members
    }
}
