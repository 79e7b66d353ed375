//! What work-items do together. None of it is shared with an equal expression, or moved out of a loop.

use precast_tensor::{DType, Size};

use super::Builder;
use crate::collective::{Collective, Factors, Overlap, Transfer};
use crate::{Access, Array, Expression, Statement, Type, Value};

impl Builder {
    /// The `value` of the subgroup's member whose number differs in this one `bit`.
    pub fn exchange(&mut self, value: Value, bit: usize) -> Value {
        self.collective(self.ty(value), Collective::Exchange(value, bit))
    }

    /// [`Collective::LoadMatrices`], for so many matrices.
    pub fn load_matrices(&mut self, count: usize, (array, offset): (Array, Size), transposes: bool) -> Value {
        let row = Access { array, offset, count: None };
        self.collective(Type::vector(DType::I32, count), Collective::LoadMatrices { row, transposes })
    }

    /// [`Collective::Multiply`].
    pub fn multiply(&mut self, factors: Factors, sums: Value, left: Value, right: Value) -> Value {
        self.collective(self.ty(sums), Collective::Multiply(factors, [sums, left, right]))
    }

    /// A collective whose result has the type `ty`.
    pub fn collective(&mut self, ty: Type, collective: Collective) -> Value {
        if let Some(row) = collective.access() {
            self.depth_of_access(row);
        }
        self.define(self.depth(), ty, Expression::Collective(collective))
    }

    /// [`Transfer::Start`].
    pub fn start_copy(&mut self, to: (Array, Size), from: (Array, Size), bytes: usize, exists: Value) {
        let [to, from] = [to, from].map(|(array, offset)| Access { array, offset, count: None });
        self.transfer(Transfer::Start { to, from, bytes, exists });
    }

    /// Starts, commits or awaits copies.
    pub fn transfer(&mut self, transfer: Transfer) {
        if let Transfer::Start { to, from, .. } = &transfer {
            self.depth_of_access(to);
            self.depth_of_access(from);
        }
        self.push(Statement::Transfer(transfer));
    }

    /// Waits for earlier kernels, or lets the next one start.
    pub fn overlap(&mut self, overlap: Overlap) {
        self.push(Statement::Overlap(overlap));
    }
}
