//! Reads the operands of a product, a step of the sum at a time, and stores its results.

use precast_kernel::{Array, Builder, Type, Value, maths};
use precast_tensor::{DType, Size};

use crate::backend::gpu::grid::{Clamped, LANES, whole_width};
use crate::backend::gpu::slab::{Along, Vectors};
use crate::codegen::{Context, Frame, Lanes, PANEL, Packed};
use crate::fuse::Epilogue;
use crate::index;
use crate::schedule::panels::{Corner, Panels};
use crate::schedule::problem::Problem;

/// The operands of a product, and the vectors in which they are best read.
pub struct Operands<'a> {
    pub context: &'a Context<'a>,
    pub problem: &'a Problem<'a>,
    pub epilogue: &'a Epilogue,
    pub packed: Option<&'a Packed>,
    /// How many steps the sum has, over all its runs.
    pub steps: Size,
    /// Whether a step's bytes of the left operand must be read one by one.
    gathers_bytes: bool,
    /// How many steps of the left operand are read at once.
    pub left_width: usize,
    /// How the right operand lies, and how many of its columns are read at once.
    pub right_vectors: Vectors,
}

impl<'a> Operands<'a> {
    pub fn new(
        context: &'a Context<'a>,
        problem: &'a Problem<'a>,
        epilogue: &'a Epilogue,
        packed: Option<&'a Packed>,
    ) -> Self {
        let is_dense = problem.stride.is(1) && !problem.step.reads_past(&problem.run);
        let columns = context.graph[problem.right].ty.rank() - 1;
        let right_vectors = match packed {
            Some(_) => (Along::Positions, LANES),
            None if Frame::new(context, None).is_contiguous(problem.right, columns) => {
                (Along::Positions, whole_width(&problem.columns, LANES))
            }
            None => (Along::Steps, 1),
        };
        Self {
            context,
            problem,
            epilogue,
            packed,
            steps: problem.run_steps() * problem.runs,
            gathers_bytes: !problem.step.is_plain() && !is_dense,
            left_width: if is_dense { whole_width(&problem.run_steps(), LANES) } else { 1 },
            right_vectors,
        }
    }

    /// Makes the packed weights readable, if there are any.
    pub fn bind(&self, frame: &mut Frame, b: &mut Builder) -> Option<Panels<'a>> {
        self.packed.map(|packed| Panels::bind(packed, b, frame))
    }

    /// As [`left`](Self::left), for a work-item that may be past the last row, or the last step.
    pub fn left_or_zero(&self, frame: &mut Frame, b: &mut Builder, [matrix, row, step]: [&Size; 3]) -> Value {
        let step = Clamped::new(b, &self.steps, step, self.left_width);
        let row = Clamped::new(b, &self.problem.rows, row, 1);
        let elements = self.left(frame, b, matrix, &row.lanes.first, &step.lanes.first);
        step.or_zero(b, elements)
    }

    /// As [`right`](Self::right), for a work-item that may be past the last step.
    pub fn right_or_zero(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        panels: Option<Panels>,
        [matrix, step, column]: [&Size; 3],
    ) -> Value {
        let step = Clamped::new(b, &self.steps, step, 1);
        let elements = self.right(frame, b, panels, (matrix, &step.lanes.first), column);
        step.or_zero(b, elements)
    }

    /// Takes some sums of a row through the epilogue.
    pub fn conclude(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        sums: Value,
        [matrix, row]: [&Size; 2],
        columns: &Lanes,
    ) {
        let at = self.problem.result_index(matrix, row, columns.position());
        frame.conclude(b, self.epilogue, sums, &at, columns);
    }

    /// The lanes of a row for `left_width` steps from `step`.
    pub fn left(&self, frame: &mut Frame, b: &mut Builder, matrix: &Size, row: &Size, step: &Size) -> Value {
        let stored = self.left_as_stored(frame, b, [matrix, row, step], self.left_width);
        maths::cast(b, stored, self.step_type(), self.problem.step.lane())
    }

    /// How a step of the left operand is stored.
    fn step_type(&self) -> DType {
        let step = self.problem.step;
        if step.is_plain() { self.context.graph[self.problem.left].ty.dtype } else { step.lane() }
    }

    pub fn step_bytes(&self) -> usize {
        self.step_type().bytes()
    }

    /// The most of 16, 8 and 4 bytes that rows can be cut into, so that each piece is aligned and lies together.
    pub fn aligned_bytes(&self) -> Option<usize> {
        let (problem, each) = (self.problem, self.context.graph[self.problem.left].ty.dtype.bytes());
        let (_, at) = index::probe(&[problem.matrices.clone(), problem.rows.clone(), problem.runs.into()]);
        let start = self.context.locate(problem.left, &problem.row_index(&at[0], &at[1])).2
            + problem.run_offset(&at[2]);
        let divides = |count: usize| {
            problem.stride.is(1) && start.modulo(count).is(0) && problem.run.modulo(count).is(0)
        };
        [16, 8, 4].into_iter().find(|&bytes| bytes == each || divides(bytes / each))
    }

    /// Where a step of a row is.
    pub fn locate_left(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        matrix: &Size,
        row: &Size,
        step: &Size,
    ) -> (Array, Size) {
        let (array, start) = frame.locate(b, self.problem.left, &self.problem.row_index(matrix, row));
        (array, start + self.problem.step_offset(step))
    }

    /// The bits of `width` steps of a row.
    pub fn left_as_stored(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        [matrix, row, step]: [&Size; 3],
        width: usize,
    ) -> Value {
        let (problem, dtype) = (self.problem, self.context.graph[self.problem.left].ty.dtype);
        let (array, start) = self.locate_left(frame, b, matrix, row, step);
        if self.gathers_bytes {
            // Whatever stands in for the bytes past the end of a run meets weights of zero.
            let zero = b.constant(Type::scalar(DType::I32), 0);
            return (0..4).fold(zero, |word, n| {
                let element = (&problem.run - step.modulo(problem.run_steps()) * 4 - 1).lesser(n);
                let byte = b.load(Type::scalar(dtype), array, &start + element * &problem.stride);
                let wide = b.convert(byte, DType::I32);
                let placed = b.shl(wide, 8 * n);
                b.or(word, placed)
            });
        }
        b.load(Type::vector(maths::carrier(self.step_type()), width), array, start)
    }

    /// One step of a matrix, for a vector of columns. Those past the last hold anything.
    pub fn right(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        panels: Option<Panels>,
        (matrix, step): (&Size, &Size),
        column: &Size,
    ) -> Value {
        let (problem, (_, width)) = (self.problem, self.right_vectors);
        if let Some(panels) = panels {
            let column = Clamped::new(b, &problem.columns.round_up(PANEL), column, width).lanes.first;
            return panels.load(b, &Corner { matrix: matrix.clone(), step: step.clone(), column }, width);
        }
        let lanes = Clamped::new(b, &problem.columns, column, width).lanes;
        let elements = frame.element(
            b,
            problem.right,
            &problem.right_index(matrix, step, lanes.position()),
            Some(&lanes),
        );
        maths::cast(b, elements, self.context.graph[problem.right].ty.dtype, DType::F32)
    }
}
