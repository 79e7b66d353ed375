//! The multiply-add instruction of a tile, and how many elements of each operand a lane of it takes.

use precast_artifact::{Arch, Feature, Target};
use precast_kernel::{Builder, TargetOp, Value};
use precast_tensor::{DType, Size};

/// What one step of a tile does in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    /// One product of `f32`.
    Single,
    /// Two products of `bf16`.
    BFloatPair,
    /// Four products of unsigned by signed bytes.
    ByteQuad,
    /// Four products of bytes, summed first in pairs of 16 bits. The weights must keep those from saturating.
    ShortByteQuad,
    /// Two products of `i16`.
    HalfPair,
    /// Two products of bytes, widened so that they cannot saturate. Of four bytes, one step takes
    /// the first and the third, and the next the others: a mask then widens them.
    BytePair,
}

impl Product {
    /// The best way to multiply these types on `target`, if tiles have one.
    pub fn of(left: DType, right: DType, result: DType, target: &Target) -> Option<Self> {
        let has_dot = target.has(Feature::Vnni) || target.has(Feature::DotProd) || target.arch == Arch::Gpu;
        match (left, right, result) {
            (DType::F32 | DType::F16, ..) => Some(Self::Single),
            (DType::BF16, ..) => Some(Self::BFloatPair),
            (DType::U8, DType::I8, DType::I32) => Some(if has_dot { Self::ByteQuad } else { Self::BytePair }),
            _ => None,
        }
    }

    /// How many products a lane sums in a step.
    pub fn terms(self) -> usize {
        match self {
            Self::Single => 1,
            Self::BFloatPair | Self::HalfPair | Self::BytePair => 2,
            Self::ByteQuad | Self::ShortByteQuad => 4,
        }
    }

    /// How many registers a step needs beside its sums and its right operands.
    pub fn spare_registers(self, target: &Target) -> usize {
        match self {
            // The left operand, a product on its way to a sum, and a constant.
            Self::ShortByteQuad | Self::BytePair => 3,
            Self::HalfPair => 2,
            _ => 1 + usize::from(!target.has_fma()),
        }
    }

    /// How many steps a run of elements takes.
    pub fn steps(self, run: &Size) -> Size {
        if self == Self::BytePair { run.ceil_div(4) * 2 } else { run.ceil_div(self.terms()) }
    }

    /// The first element of a run that a step loads.
    pub fn start(self, step: &Size) -> Size {
        if self == Self::BytePair { step * 2 - step.modulo(2) } else { step * self.terms() }
    }

    /// The element of a run that is one of a step's terms.
    pub fn element(self, step: usize, term: usize) -> usize {
        if self == Self::BytePair { step * 2 - step % 2 + term * 2 } else { step * self.terms() + term }
    }

    /// Whether the last step of a run loads bytes beyond it, which meet weights of zero.
    pub fn reads_past(self, run: &Size) -> bool {
        self == Self::BytePair || !run.modulo(self.terms()).is(0)
    }

    /// The type in which a lane's worth of an operand is loaded.
    pub fn lane(self) -> DType {
        if self == Self::Single { DType::F32 } else { DType::I32 }
    }

    /// A lane's worth of an operand for one `step` of a run of so many elements, each of which `load`
    /// gives. The last step may have terms beyond the run, which are zeros.
    pub fn join(
        self,
        b: &mut Builder,
        step: &Size,
        run: &Size,
        mut load: impl FnMut(&mut Builder, Size) -> Value,
    ) -> Value {
        if self == Self::Single {
            return load(b, step.clone());
        }
        let bits = 32 / self.terms();
        let field = |term: usize| {
            let element = self.start(step) + self.element(0, term);
            let (held, exists) = (b.index(element.lesser(run - 1), run), b.size_less(element, run));
            let narrow = load(b, held);
            let word = b.convert(narrow, DType::I32);
            let low = b.and(word, (1 << bits) - 1);
            let low = b.select(exists, low, 0);
            b.shl(low, (term * bits) as i32)
        };
        let fields: Vec<Value> = (0..self.terms()).map(field).collect();
        fields[1..].iter().fold(fields[0], |word, &field| b.or(word, field))
    }

    /// A lane's worth of the left operand, ready to be multiplied across `lanes`.
    pub fn spread(self, b: &mut Builder, left: Value, lanes: usize) -> Value {
        let spread = b.splat(left, lanes);
        if self != Self::BytePair {
            return spread;
        }
        // On whole lanes, a C compiler would mask the scalar, and lose the broadcast from memory.
        let halves = b.bitcast(spread, DType::U16);
        let bytes = b.and(halves, 0xff);
        b.bitcast(bytes, DType::I32)
    }

    /// `sum` with one step's products added.
    pub fn add(self, b: &mut Builder, sum: Value, left: Value, right: Value) -> Value {
        let op = match self {
            Self::Single => return b.mul_add(left, right, sum),
            Self::BFloatPair => TargetOp::DotBf16,
            Self::ByteQuad => TargetOp::DotU8I8,
            Self::ShortByteQuad => TargetOp::DotU8I8Short,
            Self::HalfPair | Self::BytePair => TargetOp::DotI16,
        };
        b.target_op(op, &[sum, left, right])
    }
}
