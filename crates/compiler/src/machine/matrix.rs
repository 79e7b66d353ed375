//! Instructions that add the product of two small matrices to a third, described as data.
//!
//! A multiply-add is the least of them, with a shape of 1 × 1 × 1. A dot product of four bytes is
//! 1 × 1 × 4. Both work in each lane alone. Arm's matrix instructions spread their matrices over the
//! lanes of a vector, as a tensor core does over a subgroup.
//!
//! A *step* of a sum is always as deep as one lane, so an instruction may span several.

use precast_kernel::{Builder, TargetOp, Value};
use precast_tensor::DType::{self, BF16, F32, I8, I16, I32, U8};
use precast_tensor::Size;

use Axis::{Column, Depth, Row};

/// An axis of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    Row,
    Column,
    Depth,
}

/// How a matrix lies in registers. Each bit of a lane's number, and of an element's place in that
/// lane, is one bit of a coordinate. Both lists start at the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    pub lane_bits: &'static [(Axis, u32)],
    pub element_bits: &'static [(Axis, u32)],
}

impl Fragment {
    /// The row, the column and the depth of an element of a lane.
    pub fn position(&self, lane: usize, element: usize) -> [usize; 3] {
        let mut position = [0; 3];
        for (number, bits) in [(lane, self.lane_bits), (element, self.element_bits)] {
            for (from, &(axis, to)) in bits.iter().enumerate() {
                position[axis as usize] |= (number >> from & 1) << to;
            }
        }
        position
    }

    /// The lane whose first element is at `position`.
    pub fn lane_of(&self, position: [usize; 3]) -> usize {
        let bits = self.lane_bits.iter().enumerate();
        bits.map(|(to, &(axis, from))| (position[axis as usize] >> from & 1) << to).sum()
    }
}

/// Whether the fragments of a product of this `shape` each hold every element exactly once, in the same lanes.
pub fn hold_each_element_once(fragments: &[Fragment; 3], shape: [usize; 3]) -> bool {
    let axes = [[Row, Depth], [Column, Depth], [Row, Column]];
    fragments.iter().zip(axes).all(|(fragment, axes)| {
        let held = [fragment.lane_bits, fragment.element_bits].concat();
        let bits_of = |axis: Axis| (0..shape[axis as usize].ilog2()).map(move |bit| (axis, bit));
        let needed: Vec<_> = axes.into_iter().flat_map(bits_of).collect();
        held.len() == needed.len()
            && needed.iter().all(|bit| held.contains(bit))
            && fragment.lane_bits.len() == fragments[0].lane_bits.len()
    })
}

/// What one step of a tile does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixInstruction {
    /// The operation, unless it is a plain multiply-add.
    pub op: Option<TargetOp>,
    /// Its rows, its columns and its depth.
    pub shape: [usize; 3],
    /// The types of the left operand, the right operand and the sums.
    pub types: [DType; 3],
    /// How each of those lies in registers.
    pub fragments: [Fragment; 3],
    /// How many steps take turns at the elements of a run.
    pub interleave: usize,
    /// Whether some weights can make it saturate.
    pub saturates: bool,
    /// Whether it takes 128 from each byte of the left operand. Packed weights say what that loses.
    pub centres: bool,
    /// How many steps of a row of the left operand one register serves. With more than one, a tile
    /// holds all its rows and passes the right operand by them, rather than the other way round.
    pub reach: usize,
    /// How many registers it needs beside its sums and the operands that a tile holds.
    pub temporaries: usize,
}

impl MatrixInstruction {
    /// One product of `f32`.
    pub const MUL_ADD: Self = Self::dot(None, 1, [F32, F32, F32]);

    /// Two products of `bf16`.
    pub const BFLOAT_PAIR: Self = Self::dot(Some(TargetOp::DotBf16), 2, [BF16, BF16, F32]);

    /// Four products of unsigned by signed bytes.
    pub const BYTE_QUAD: Self = Self::dot(Some(TargetOp::DotU8I8), 4, [U8, I8, I32]);

    /// The same, summed first in pairs of 16 bits. It holds the left operand, a product and a constant.
    pub const SHORT_BYTE_QUAD: Self =
        Self { op: Some(TargetOp::DotU8I8Short), saturates: true, temporaries: 3, ..Self::BYTE_QUAD };

    /// The same, where bytes must be signed on both sides.
    pub const CENTRED_BYTE_QUAD: Self =
        Self { op: Some(TargetOp::DotI8I8), centres: true, ..Self::BYTE_QUAD };

    /// Two rows by two columns of eight bytes.
    pub const BYTE_SQUARE: Self = Self {
        op: Some(TargetOp::MatMulU8I8),
        shape: [2, 2, 8],
        fragments: [
            Fragment { lane_bits: &[(Depth, 2), (Row, 0)], element_bits: &[(Depth, 0), (Depth, 1)] },
            Fragment { lane_bits: &[(Depth, 2), (Column, 0)], element_bits: &[(Depth, 0), (Depth, 1)] },
            Fragment { lane_bits: &[(Column, 0), (Row, 0)], element_bits: &[] },
        ],
        reach: 2,
        ..Self::BYTE_QUAD
    };

    /// Two rows by two columns of four `bf16`.
    pub const BFLOAT_SQUARE: Self = Self {
        op: Some(TargetOp::MatMulBf16),
        shape: [2, 2, 4],
        fragments: [
            Fragment { lane_bits: &[(Depth, 1), (Row, 0)], element_bits: &[(Depth, 0)] },
            Fragment { lane_bits: &[(Depth, 1), (Column, 0)], element_bits: &[(Depth, 0)] },
            Fragment { lane_bits: &[(Column, 0), (Row, 0)], element_bits: &[] },
        ],
        reach: 2,
        ..Self::BFLOAT_PAIR
    };

    /// Two products of `i16`.
    pub const HALF_PAIR: Self =
        Self { temporaries: 2, ..Self::dot(Some(TargetOp::DotI16), 2, [I16, I16, I32]) };

    /// Two products of bytes, widened so that they cannot saturate. Of four bytes, one step takes
    /// the first and the third, and the next the others: a mask then widens them.
    pub const BYTE_PAIR: Self =
        Self { types: [U8, I8, I32], interleave: 2, temporaries: 3, ..Self::HALF_PAIR };

    /// A sum of up to four `terms` in each lane.
    const fn dot(op: Option<TargetOp>, terms: usize, types: [DType; 3]) -> Self {
        const DEPTH_BITS: &[(Axis, u32)] = &[(Depth, 0), (Depth, 1)];
        let operand =
            Fragment { lane_bits: &[], element_bits: DEPTH_BITS.split_at(terms.ilog2() as usize).0 };
        let fragments = [operand, operand, Fragment { lane_bits: &[], element_bits: &[] }];
        Self {
            op,
            shape: [1, 1, terms],
            types,
            fragments,
            interleave: 1,
            saturates: false,
            centres: false,
            reach: 1,
            temporaries: 1,
        }
    }

    /// Whether each fragment holds every element of its matrix exactly once, in the same lanes.
    pub fn is_consistent(&self) -> bool {
        hold_each_element_once(&self.fragments, self.shape)
    }

    /// Whether it is a plain multiply-add, whose operands need no packing into words.
    pub fn is_plain(self) -> bool {
        self.op.is_none()
    }

    /// Whether it works with any right operand, rather than only with weights that were packed for it.
    pub fn is_general(self) -> bool {
        !self.saturates && !self.centres && self.span() == 1
    }

    /// How many products a sum takes in a step.
    pub fn terms(self) -> usize {
        1 << self.fragments[1].element_bits.len()
    }

    /// How many steps it takes at once. It takes as many rows, and a vector's worth of columns needs
    /// as many of it, so a tile's sums and weights fill the same registers whatever this is.
    pub fn span(self) -> usize {
        self.shape[Depth as usize] / self.terms()
    }

    /// How many steps a run of elements takes.
    pub fn steps(self, run: &Size) -> Size {
        run.ceil_div(self.shape[Depth as usize] * self.interleave) * (self.span() * self.interleave)
    }

    /// The first element of a run that a step loads.
    pub fn start(self, step: &Size) -> Size {
        step.floor_div(self.interleave) * (self.terms() * self.interleave) + step.modulo(self.interleave)
    }

    /// The element of a run that is at one of the places in a lane, in some step.
    pub fn element(self, step: usize, place: usize) -> usize {
        let [.., depth] = self.fragments[1].position(0, place);
        (step / self.interleave * self.terms() + depth) * self.interleave + step % self.interleave
    }

    /// Whether the last step of a run loads bytes beyond it, which meet weights of zero.
    pub fn reads_past(self, run: &Size) -> bool {
        self.interleave > 1 || !run.modulo(self.shape[Depth as usize]).is(0)
    }

    /// The type in which a lane's worth of an operand is loaded.
    pub fn lane(self) -> DType {
        if self.is_plain() { F32 } else { I32 }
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
        if self.is_plain() {
            return load(b, step.clone());
        }
        let bits = 32 / self.terms();
        let field = |place: usize| {
            let element = self.start(step) + self.element(0, place);
            let (held, exists) = (b.index(element.lesser(run - 1), run), b.size_less(element, run));
            let narrow = load(b, held);
            let word = b.convert(narrow, I32);
            let low = b.and(word, (1 << bits) - 1);
            let low = b.select(exists, low, 0);
            b.shl(low, (place * bits) as i32)
        };
        let fields: Vec<Value> = (0..self.terms()).map(field).collect();
        fields[1..].iter().fold(fields[0], |word, &field| b.or(word, field))
    }

    /// The left operand for one `step`, across `lanes`. Each of the instruction's `rows` has a step in each lane.
    pub fn spread(self, b: &mut Builder, rows: &[Value], step: usize, lanes: usize) -> Value {
        if let &[upper, lower] = rows {
            let source = |lane: usize| {
                let [row, _, depth] = self.fragments[0].position(lane, 0);
                row * b.ty(upper).lanes + step + depth / self.terms()
            };
            return b.shuffle(upper, lower, (0..lanes).map(source).collect());
        }
        let row = if self.centres { b.xor(rows[0], i32::from_ne_bytes([0x80; 4])) } else { rows[0] };
        let left = b.extract(row, step);
        let spread = b.splat(left, lanes);
        if self.interleave == 1 {
            return spread;
        }
        // On whole lanes, a C compiler would mask the scalar, and lose the broadcast from memory.
        let halves = b.bitcast(spread, DType::U16);
        let bytes = b.and(halves, 0xff);
        b.bitcast(bytes, I32)
    }

    /// `sum` with one step's products added.
    pub fn add(self, b: &mut Builder, sum: Value, left: Value, right: Value) -> Value {
        match self.op {
            Some(op) => b.target_op(op, &[sum, left, right]),
            None => b.mul_add(left, right, sum),
        }
    }
}
