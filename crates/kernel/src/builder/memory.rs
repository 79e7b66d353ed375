//! Arrays in VTCM, and what is known of the alignment of any.

use precast_tensor::DType;

use super::{Builder, Open};
use crate::vtcm::Vtcm;
use crate::{Array, Scope, Statement};

impl Builder {
    /// Runs `body` with an array in VTCM, which lasts no longer.
    pub fn vtcm<T>(&mut self, dtype: DType, elements: usize, body: impl FnOnce(&mut Self, Array) -> T) -> T {
        let array = self.array(dtype, Scope::Vtcm);
        self.enclosed(|b| body(b, array), |block| Vtcm::Scoped(array, elements, block))
    }

    /// Runs `body` with its allocations of VTCM aligned to `bytes`.
    pub fn aligned<T>(&mut self, bytes: usize, body: impl FnOnce(&mut Self) -> T) -> T {
        self.enclosed(body, |block| Vtcm::Aligned(bytes, block))
    }

    fn enclosed<T>(
        &mut self,
        body: impl FnOnce(&mut Self) -> T,
        wrap: impl FnOnce(Vec<Statement>) -> Vtcm,
    ) -> T {
        self.open.push(Open { guarded: true, ..Open::default() });
        let result = body(self);
        let block = self.close();
        self.push(Statement::Vtcm(wrap(block)));
        result
    }

    /// Promises that an array's address is a multiple of `bytes`, on a target where that matters.
    pub fn assume_aligned(&mut self, array: Array, bytes: usize) {
        let alignment = &mut self.arrays[array.0 as usize].alignment;
        *alignment = bytes.max(*alignment);
    }
}
