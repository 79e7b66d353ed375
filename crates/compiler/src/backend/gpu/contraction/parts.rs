//! A product with too few results to give every unit a tile. Several workgroups then share the depth of each
//! tile and leave their sums in a temporary, and a second kernel adds those up in order.

use precast_kernel::{Array, Builder, Type};
use precast_tensor::Size;

use super::operands::Operands;
use crate::backend::gpu::grid::{LANES, each_item};
use crate::codegen::{Frame, Lanes, Launch, Memory, Temporaries};

/// The sums of each part of the depth, by part, matrix, row and column.
pub struct Parts<'a> {
    operands: &'a Operands<'a>,
    memory: Memory,
    count: usize,
    shape: Vec<Size>,
}

impl<'a> Parts<'a> {
    /// Room for so many parts, of a product that has at most `most_rows`.
    pub fn new(operands: &'a Operands<'a>, count: usize, most_rows: usize, temporaries: Temporaries) -> Self {
        let problem = operands.problem;
        let rows = problem.rows.lesser(most_rows.min(i64::MAX as usize));
        let shape = vec![count.into(), problem.matrices.clone(), rows, problem.columns.round_up(LANES)];
        let memory =
            temporaries(&precast_graph::Type { dtype: problem.dtype(), shape: shape.clone() }).memory;
        Self { operands, memory, count, shape }
    }

    /// Where a vector of sums is, for a kernel that reads or writes it.
    pub fn locate(&self, frame: &mut Frame, b: &mut Builder, at: [&Size; 4], written: bool) -> (Array, Size) {
        let array = frame.bind(b, &self.memory, self.operands.problem.dtype(), written);
        (array, crate::index::flatten(&at.map(Size::clone), &self.shape))
    }

    /// The kernel that adds up the parts, and takes the sums through the epilogue.
    pub fn join(&self) -> Launch {
        let (operands, problem) = (self.operands, self.operands.problem);
        let mut frame = Frame::new(operands.context, Some(operands.epilogue.end()));
        let shape = [problem.matrices.clone(), problem.rows.clone(), problem.columns.ceil_div(LANES)];
        let written = each_item(&mut frame, &shape, |frame, b, at| {
            let [matrix, row, vector] = [0, 1, 2].map(|axis| b.index(at[axis].clone(), &shape[axis]));
            let columns = Lanes::clipped(b, &problem.columns, vector * LANES, LANES);
            let part = |part: usize| {
                let (array, offset) =
                    self.locate(frame, b, [&part.into(), &matrix, &row, &columns.first], false);
                b.load(Type::vector(problem.dtype(), LANES), array, offset)
            };
            let parts: Vec<_> = (0..self.count).map(part).collect();
            let sums = parts.into_iter().reduce(|x, y| b.add(x, y)).expect("there is a part");
            operands.conclude(frame, b, sums, [&matrix, &row], &columns);
        });
        // The first kernel has counted the arithmetic.
        Launch { flops: 0.into(), ..written.finish(frame, "parts") }
    }
}
