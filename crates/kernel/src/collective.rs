//! What the work-items of a GPU do together, or leave to go on while they do something else.
//!
//! A *subgroup* is [`SUBGROUP`] work-items in a row, counted along the workgroup's first axis first. Its
//! members are numbered from 0. A *word* is 32 bits. [`expand_collectives`](crate::expand_collectives) spells all of
//! this with plain loads, stores and barriers, for a target that lacks it.

use precast_tensor::DType::{self, F32, I32};

use crate::{Access, Type, Value};

/// The work-items in a subgroup.
pub const SUBGROUP: usize = 32;

/// A value that a subgroup computes together. As with a barrier, no branch or loop around it may differ
/// between the workgroup's work-items, and those must be whole subgroups.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// The value of the member whose number differs in this one bit. It is not of `bool`.
    Exchange(Value, usize),
    /// One, two or four matrices of eight rows of four words, as that many `i32` lanes. Member `8 * m + r` says
    /// where row `r` of matrix `m` is: 16 aligned bytes of a shared array. Every member must name some row.
    /// Member `4 * r + w` gets word `w` of row `r` of each matrix.
    LoadMatrices {
        /// The row that this member names.
        row: Access,
        /// Whether each matrix is first transposed, as eight rows of eight 16-bit elements.
        transposes: bool,
    },
    /// `[sums, left, right]`: adds to 16 × 8 sums the product of 16 rows and 8 columns, each of eight words.
    /// For `q` below 8 and `w` below 4, member `4 * q + w` holds:
    ///
    /// | operand | type | its lanes |
    /// |---|---|---|
    /// | sums | 4 of [`Factors::sums`] | columns `2 * w` and `2 * w + 1` of row `q`, then of row `q + 8` |
    /// | left | `i32x4` | word `w` of rows `q` and `q + 8`, then word `w + 4` of those |
    /// | right | `i32x2` | words `w` and `w + 4` of column `q` |
    ///
    /// Floats are added in any order, and each addition may round towards zero.
    Multiply(Factors, [Value; 3]),
}

impl Collective {
    /// What it loads.
    pub fn access(&self) -> Option<&Access> {
        if let Self::LoadMatrices { row, .. } = self { Some(row) } else { None }
    }
}

/// What the words of a [`Collective::Multiply`] hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factors {
    /// Two `f16`.
    F16,
    /// Two `bf16`.
    Bf16,
    /// An `f32`, whose last 13 bits count as zeros.
    Tf32,
    /// Four bytes: unsigned on the left, and signed on the right.
    Bytes,
}

impl Factors {
    /// The type of their sums.
    pub const fn sums(self) -> DType {
        if matches!(self, Self::Bytes) { I32 } else { F32 }
    }

    /// The types of the sums, the left operand and the right one, in each member.
    pub fn operands(self) -> [Type; 3] {
        [Type::vector(self.sums(), 4), Type::vector(I32, 4), Type::vector(I32, 2)]
    }
}

/// Copies from global to shared memory, which go on while a work-item does other things. Until it has
/// awaited a copy, nothing may touch the copy's destination. Other work-items need a barrier after that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Transfer {
    /// Starts a copy.
    Start {
        /// A place in a shared array.
        to: Access,
        /// A place in a global array that the kernel does not write.
        from: Access,
        /// 4, 8 or 16.
        bytes: usize,
        /// A `bool` scalar. Where it is false, nothing is read and zeros are written.
        exists: Value,
    },
    /// Makes one batch of the work-item's copies that are in none yet. It may be empty.
    Commit,
    /// Waits for all of the work-item's batches but this many of the latest.
    Await(usize),
}

/// How a kernel overlaps its neighbours in a run, on a device that can start one before another has ended.
/// Each stands at most once in a kernel, and in no branch or loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Overlap {
    /// Waits until earlier kernels have ended. What stands before it touches no global memory but the
    /// model's constants, though it may prefetch any. A kernel without it waits before it does anything.
    AwaitEarlier,
    /// Lets the next kernel start. A kernel without it does so as soon as it has waited.
    AdmitNext,
}
