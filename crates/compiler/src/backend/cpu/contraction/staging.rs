//! Stages a right operand that lies along its depth, as the keys of `queries · keysᵀ` do. Squares of it
//! are loaded a column to a vector, and turned in registers.

use precast_kernel::{Array, Builder, Value, maths};
use precast_tensor::Size;

use super::slabs::Slab;
use super::{Contraction, Workspace};
use crate::codegen::Lanes;

impl Contraction<'_> {
    /// Whether the right operand is read as it lies, and that is along its depth and not its columns.
    pub(super) fn is_turned(&self) -> bool {
        let (problem, last) = (self.problem, self.frame.context().graph[self.problem.right].ty.rank() - 1);
        let lies_along = |axis: usize| self.frame.is_contiguous(problem.right, axis);
        self.packed.is_none()
            && problem.step.is_plain()
            && problem.runs == 1
            && lies_along(last - 1)
            && !lies_along(last)
    }

    /// Copies one slab of so many `vectors` from `column` into the form that tiles read.
    pub(super) fn stage_turned(
        &mut self,
        b: &mut Builder,
        workspace: &Workspace,
        staged: Array,
        slab: &Slab,
        (column, vectors): (&Size, &Size),
    ) {
        let (problem, lanes, width) = (self.problem, self.ty.lanes, self.width);
        b.repeat(vectors, |b, vector| {
            // The last square repeats the last column.
            let held = |n: usize| {
                b.index((column + &vector * lanes + n).lesser(&problem.columns - 1), &problem.columns)
            };
            let columns: Vec<Size> = (0..lanes).map(held).collect();
            Lanes::sweep(b, &problem.run, (&slab.first_step, &slab.steps), lanes, |b, along| {
                let load = |column: &Size| {
                    let at = problem.right_index(&workspace.matrix, &along.position(), column.clone());
                    let elements = self.frame.element(b, problem.right, &at, Some(along));
                    b.splat(elements, lanes)
                };
                let square: Vec<Value> = columns.iter().map(load).collect();
                for (n, row) in maths::transpose(b, &square).into_iter().enumerate() {
                    let (exists, step) = (b.size_less(n, along.used()), &along.first - &slab.first_step + n);
                    b.when(exists, |b| b.store(staged, step * width + &vector * lanes, row));
                }
            });
        });
    }
}
