//! Keeps AVX2's product of bytes from saturating.
//!
//! That instruction adds neighbouring products in 16 bits, which two large weights of one sign can
//! overflow. The weights are known, so the second of each such pair is split off into a short list
//! of further steps, where its neighbour is zero.

use precast_kernel::{Array, Builder, Type};
use precast_tensor::{DType, Size, Tensor};

use crate::codegen::{Frame, Memory, PANEL, Packed, UNBOUNDED};

/// The bytes of a lane.
const TERMS: usize = 4;

/// The further steps of each vector of columns.
pub struct SplitOff {
    /// For each vector, where its list begins. The next one's beginning is its end.
    starts: Tensor,
    /// For each entry, which step of the sum it repeats.
    steps: Tensor,
    /// For each entry, a vector of weights.
    weights: Tensor,
    /// How many vectors a matrix has.
    vectors: usize,
}

fn can_saturate(pair: &[i8]) -> bool {
    i16::try_from(255 * (i32::from(pair[0]) + i32::from(pair[1]))).is_err()
}

impl SplitOff {
    /// Takes out of packed bytes those that could saturate, for vectors of `lanes`. With half as
    /// many steps again, widening the bytes is faster, and this gives nothing.
    pub fn take(packed: &mut Packed, lanes: usize) -> Option<Self> {
        let (mut starts, mut steps, mut weights) = (vec![0], Vec::new(), Vec::new());
        let (mut all_steps, width) = (0, lanes * TERMS);
        let panels = packed.edit_panels(|panel| {
            for first in (0..PANEL * TERMS).step_by(width) {
                for (step, row) in panel.chunks_exact_mut(PANEL * TERMS).enumerate() {
                    let (vector, entry) = (&mut row[first..first + width], weights.len());
                    for n in (0..width).step_by(2) {
                        if can_saturate(&vector[n..]) {
                            weights.resize(entry + width, 0);
                            weights[entry + n + 1] = std::mem::take(&mut vector[n + 1]);
                        }
                    }
                    steps.extend((weights.len() > entry).then_some(step as i32));
                    all_steps += 1;
                }
                starts.push(steps.len() as i32);
            }
        });
        (2 * steps.len() <= all_steps).then(|| Self {
            starts: Tensor::vector(starts),
            steps: Tensor::vector(steps),
            weights: Tensor::vector::<i8>(weights),
            vectors: panels * PANEL / lanes,
        })
    }

    /// Makes the lists readable in a kernel, unless they are all empty.
    pub fn bind(&self, b: &mut Builder, frame: &mut Frame) -> Option<Lists> {
        let mut bind = |tensor: &Tensor| {
            frame.traffic_bytes = &frame.traffic_bytes + tensor.bytes().len();
            frame.bind(b, &Memory::Constant(tensor.bytes().clone()), DType::I32, false)
        };
        (!self.steps.is_empty()).then(|| Lists {
            starts: bind(&self.starts),
            steps: bind(&self.steps),
            weights: bind(&self.weights),
            vectors: self.vectors,
        })
    }
}

/// The further steps, as one kernel sees them.
#[derive(Clone, Copy)]
pub struct Lists {
    starts: Array,
    steps: Array,
    weights: Array,
    vectors: usize,
}

impl Lists {
    /// Calls `body` with each further step of the vector of type `ty` at `column`, and its weights.
    pub fn each(
        &self,
        b: &mut Builder,
        ty: Type,
        (matrix, column): (&Size, &Size),
        body: impl FnOnce(&mut Builder, Size, precast_kernel::Value),
    ) {
        let read = |b: &mut Builder, array: Array, at: Size| {
            let number = b.load(Type::scalar(DType::I32), array, at);
            b.index_from(number, UNBOUNDED)
        };
        let vector = matrix * self.vectors + column.floor_div(ty.lanes);
        let [first, end] = [0, 1].map(|next| read(b, self.starts, &vector + next));
        b.repeat(end - &first, |b, offset| {
            let entry = offset + &first;
            let (step, weights) =
                (read(b, self.steps, entry.clone()), b.load(ty, self.weights, entry * ty.lanes));
            body(b, step, weights);
        });
    }
}
