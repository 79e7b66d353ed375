//! Instructions with which a GPU's subgroup multiplies two small matrices, described as data.

use precast_kernel::collective::Factors;
use precast_tensor::DType::{self, BF16, F16, F32, I8, I32, U8};
use precast_tensor::Size;

use super::matrix::Axis::{self, Column, Depth, Row};
use super::matrix::{Fragment, hold_each_element_once};

/// One instruction of a tensor core. A lane of its fragments is a member of the subgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorCore {
    /// What the kernel IR calls its operands.
    pub factors: Factors,
    /// Its rows, its columns and its depth.
    pub shape: [usize; 3],
    /// The types of the left operand, the right operand and the sums, as they are stored.
    pub types: [DType; 3],
    /// How each of those lies in registers.
    pub fragments: [Fragment; 3],
}

/// NVIDIA's sums: a quad of lanes has a row, and each lane two columns of it.
const SUMS: Fragment = Fragment {
    lane_bits: &[(Column, 1), (Column, 2), (Row, 0), (Row, 1), (Row, 2)],
    element_bits: &[(Column, 0), (Row, 3)],
};

impl TensorCore {
    /// NVIDIA's `mma.m16n8k16` on `f16`.
    pub const F16: Self = Self {
        factors: Factors::F16,
        shape: [16, 8, 16],
        types: [F16, F16, F32],
        fragments: [
            Fragment {
                lane_bits: &[(Depth, 1), (Depth, 2), (Row, 0), (Row, 1), (Row, 2)],
                element_bits: &[(Depth, 0), (Row, 3), (Depth, 3)],
            },
            Fragment {
                lane_bits: &[(Depth, 1), (Depth, 2), (Column, 0), (Column, 1), (Column, 2)],
                element_bits: &[(Depth, 0), (Depth, 3)],
            },
            SUMS,
        ],
    };

    /// The same on `bf16`.
    pub const BF16: Self = Self { factors: Factors::Bf16, types: [BF16, BF16, F32], ..Self::F16 };

    /// `mma.m16n8k8` on `f32` that has been rounded to `tf32`.
    pub const TF32: Self = Self {
        factors: Factors::Tf32,
        shape: [16, 8, 8],
        types: [F32, F32, F32],
        fragments: [
            Fragment {
                lane_bits: &[(Depth, 0), (Depth, 1), (Row, 0), (Row, 1), (Row, 2)],
                element_bits: &[(Row, 3), (Depth, 2)],
            },
            Fragment {
                lane_bits: &[(Depth, 0), (Depth, 1), (Column, 0), (Column, 1), (Column, 2)],
                element_bits: &[(Depth, 2)],
            },
            SUMS,
        ],
    };

    /// `mma.m16n8k32` on bytes.
    pub const BYTES: Self = Self {
        factors: Factors::Bytes,
        shape: [16, 8, 32],
        types: [U8, I8, I32],
        fragments: [
            Fragment {
                lane_bits: &[(Depth, 2), (Depth, 3), (Row, 0), (Row, 1), (Row, 2)],
                element_bits: &[(Depth, 0), (Depth, 1), (Row, 3), (Depth, 4)],
            },
            Fragment {
                lane_bits: &[(Depth, 2), (Depth, 3), (Column, 0), (Column, 1), (Column, 2)],
                element_bits: &[(Depth, 0), (Depth, 1), (Depth, 4)],
            },
            SUMS,
        ],
    };

    /// Whether each fragment holds every element of its matrix exactly once, in the same lanes.
    pub fn is_consistent(&self) -> bool {
        hold_each_element_once(&self.fragments, self.shape)
    }

    /// How many elements of an operand a word of 32 bits holds.
    pub fn per_word(&self) -> usize {
        4 / self.types[0].bytes()
    }

    /// The row and the depth that `member` must name to `LoadMatrices`, for that to give the left operand.
    pub fn left_row(&self, member: &Size) -> [Size; 2] {
        let words = &self.fragments[0].element_bits[self.per_word().ilog2() as usize..];
        let [row, _, depth] = spread(&[&[(Row, 0), (Row, 1), (Row, 2)], words].concat(), member);
        [row, depth]
    }

    /// The row, the column and the depth of an element that `member` holds of one of the three fragments.
    pub fn position(&self, fragment: usize, member: &Size, element: usize) -> [Size; 3] {
        let fragment = self.fragments[fragment];
        let (first, own) = (spread(fragment.lane_bits, member), fragment.position(0, element));
        [0, 1, 2].map(|axis| &first[axis] + own[axis])
    }

    /// The row and the column of one of the sums that `member` holds.
    pub fn sum_at(&self, member: &Size, element: usize) -> [Size; 2] {
        let [row, column, _] = self.position(2, member, element);
        [row, column]
    }
}

/// The row, the column and the depth to which `bits` take those of `number`. Neighbours that stay so move together.
fn spread(bits: &[(Axis, u32)], number: &Size) -> [Size; 3] {
    let (mut position, mut rest) = ([0, 0, 0].map(Size::from), number.clone());
    for run in bits.chunk_by(|low, high| *high == (low.0, low.1 + 1)) {
        let ((axis, first), count) = (run[0], 1_usize << run.len());
        position[axis as usize] = &position[axis as usize] + rest.modulo(count) * (1_usize << first);
        rest = rest.floor_div(count);
    }
    position
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_have_the_rows_and_the_sums_that_the_kernel_ir_gives_them() {
        for core in [TensorCore::F16, TensorCore::BF16, TensorCore::TF32, TensorCore::BYTES] {
            assert!(core.is_consistent());
            for (member, sum) in (0..32).flat_map(|member| (0..4).map(move |sum| (member, sum))) {
                let expected = [member / 4 + sum / 2 * 8, member % 4 * 2 + sum % 2];
                assert_eq!(core.sum_at(&member.into(), sum), expected.map(Size::from));
                let expected = [member % 16, member / 16 * 4 * core.per_word()];
                assert_eq!(core.left_row(&member.into()), expected.map(Size::from));
            }
        }
    }

    #[test]
    fn a_fragment_that_misses_an_element_is_found() {
        assert!(!TensorCore { shape: [16, 8, 32], ..TensorCore::F16 }.is_consistent());
        let mut repeated = TensorCore::F16;
        repeated.fragments[1].element_bits = &[(Depth, 1), (Depth, 3)];
        assert!(!repeated.is_consistent());
    }
}
