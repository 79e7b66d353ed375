//! Reading and writing at tuples of indices, finding such tuples, and sequences of given lengths.

use precast_tensor::{DType, Size};

use super::Builder;
use crate::error::Result;
use crate::{Binary, Combine, Coordinate, Value, bail, ensure};

impl Builder {
    /// The coordinates, the index operands and the shape with which the tuples along the last axis of
    /// `indices` pick slices of `data`, after `batch` axes that the two share.
    fn tuples(
        &mut self,
        data: Value,
        indices: Value,
        batch: usize,
    ) -> Result<(Vec<Coordinate>, Vec<Value>, Vec<Size>)> {
        let (shape, mut space) = (self.shape(data), self.shape(indices));
        let Some(length) = space.pop() else { bail!("its indices are a scalar") };
        let (length, outer) =
            (self.fixed_size(&length, "the length of an index tuple")? as usize, space.len());
        let fits = batch <= outer && batch + length <= shape.len();
        ensure!(fits, "{} cannot index {} after {batch} batch axes", self.ty(indices), self.ty(data));
        let inner = &shape[batch + length..];
        let mut operands = Vec::new();
        for n in 0..length {
            let column = self.slice_axis(indices, outer, n, 1)?;
            operands.push(self.reshape_axes(column, outer..outer + 1, &vec![1.into(); inner.len()])?);
        }
        let coordinates = (0..batch).map(Coordinate::Axis).chain((0..length).map(Coordinate::Operand));
        let coordinates = coordinates.chain((outer..outer + inner.len()).map(Coordinate::Axis));
        Ok((coordinates.collect(), operands, [&space, inner].concat()))
    }

    /// The slices of `data` that the tuples along the last axis of `indices` pick, after `batch` shared axes.
    pub fn gather_tuples(&mut self, data: Value, indices: Value, batch: usize) -> Result<Value> {
        let (coordinates, indices, shape) = self.tuples(data, indices, batch)?;
        self.gather(data, &coordinates, &indices, &shape)
    }

    /// `data` with `updates` in the slices that the tuples along the last axis of `indices` pick.
    pub fn scatter_tuples(
        &mut self,
        data: Value,
        indices: Value,
        updates: Value,
        combine: Option<Combine>,
    ) -> Result<Value> {
        let (coordinates, indices, shape) = self.tuples(data, indices, 0)?;
        let updates =
            self.respell(updates, &shape, "the updates have a size of {left} where {right} is needed")?;
        self.scatter(data, updates, &coordinates, &indices, combine)
    }

    /// The matrix of the true elements' coordinates, each tuple of which lies along `axis`.
    pub fn true_coordinates(&mut self, flags: Value, axis: usize) -> Result<Value> {
        let (shape, flat) = (self.shape(flags), self.along(flags, 0, 1)?);
        let mut rest = self.true_positions(flat)?;
        if shape.is_empty() {
            let none = self.full(DType::I64, &[0.into(), self.axis_size(rest, 0)?], 0)?;
            return self.move_axis(none, 0, axis);
        }
        let mut rows = Vec::new();
        for size in shape[1..].iter().rev() {
            rows.push(self.binary(Binary::Rem, rest, size)?);
            rest = self.divide(rest, size)?;
        }
        rows.push(rest);
        rows.reverse();
        self.stack(&rows, axis)
    }

    /// The lengths of some sequences as `i64`, which fail the run unless they are from 0 to `longest`.
    pub fn checked_lengths(&mut self, lengths: Value, longest: Size) -> Result<Value> {
        let lengths = self.cast(lengths, DType::I64)?;
        self.guard_range(
            lengths,
            0,
            longest,
            "a sequence's length is negative, or more than there is room for",
        )
    }

    /// `x` with the first elements along an axis reversed. `lengths` broadcasts against it.
    pub fn reverse_prefixes(&mut self, x: Value, axis: usize, lengths: Value) -> Result<Value> {
        let steps = self.iota_along(self.axis_size(x, axis)?, axis, self.rank(x))?;
        let last = self.minus(lengths, 1)?;
        let (inside, mirrored) = (self.less(steps, lengths)?, self.minus(last, steps)?);
        let sources = self.select(inside, mirrored, steps)?;
        self.gather(x, &self.indexed_along(x, axis), &[sources], &self.shape(x))
    }
}
