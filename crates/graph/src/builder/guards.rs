//! Conditions on elements, which fail a run as a bad index does.

use precast_tensor::DType;

use super::Builder;
use crate::error::Result;
use crate::{Operand, Value, ensure, tensor_of};

impl Builder {
    /// `x`, of which reading an element fails the run unless `is_valid`, which broadcasts to it, is true
    /// there. `message` is the error where that follows from constants or from sizes.
    pub fn guard(&mut self, x: Value, is_valid: Value, message: &str) -> Result<Value> {
        if let Some(flags) = self.splat(is_valid).or_else(|| self.known(is_valid)) {
            ensure!(!flags.bytes().contains(&0), "{message}");
            return Ok(x);
        }
        // A size stays one, so that it can still be that of an axis.
        if let Some(flags) = self.symbolic(is_valid) {
            flags.into_iter().try_for_each(|flag| self.require_equal(flag, 1, message))?;
            return Ok(x);
        }
        let (table, is_bad) = (self.constant(tensor_of(DType::Bool, [1], &[1.0])), self.not(is_valid)?);
        let index = self.cast(is_bad, DType::I32)?;
        let is_passed = self.take(table, 0, index)?;
        self.select(is_passed, x, 0)
    }

    /// `x`, [guarded](Self::guard) against elements outside `least..=most`.
    pub fn guard_range(
        &mut self,
        x: Value,
        least: impl Into<Operand>,
        most: impl Into<Operand>,
        message: &str,
    ) -> Result<Value> {
        let (is_above, is_below) = (self.at_most(least, x)?, self.at_most(x, most)?);
        let is_valid = self.and(is_above, is_below)?;
        self.guard(x, is_valid, message)
    }

    /// `divisor`, [guarded](Self::guard) against 0.
    pub fn guard_divisor(&mut self, divisor: Value) -> Result<Value> {
        let is_zero = self.equal(divisor, 0)?;
        let is_valid = self.not(is_zero)?;
        self.guard(divisor, is_valid, "it divides by 0")
    }

    /// As [`guard_divisor`](Self::guard_divisor) for integers. A float may be 0.
    pub fn guard_integer_divisor(&mut self, divisor: Value) -> Result<Value> {
        if self.dtype(divisor).is_integer() { self.guard_divisor(divisor) } else { Ok(divisor) }
    }

    /// Indices for a gather or a scatter, among which a negative one is out of range, and does not
    /// count from the end.
    pub fn natural_indices(&mut self, indices: Value) -> Result<Value> {
        let dtype = self.dtype(indices);
        ensure!(dtype.is_integer(), "indices must be integers, and these are {dtype}");
        let (dtype, beyond) =
            if dtype == DType::I32 { (dtype, i32::MAX.into()) } else { (DType::I64, i64::MAX) };
        let indices = self.cast(indices, dtype)?;
        let is_negative = self.less(indices, 0)?;
        self.select(is_negative, beyond, indices)
    }
}
