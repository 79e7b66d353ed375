//! Views, padding and concatenation: the ways to rearrange elements by their indices alone.

use precast_tensor::{DType, Range, Size};

use super::{Builder, Operand};
use crate::error::Result;
use crate::verify::check_limits;
use crate::{MAX_RANK, Op, Type, Value, View, Window, ensure};

/// Each part of a concatenation starts at the sum of the sizes before it. Where the whole has more
/// summands than this, the parts are first joined [`RUN`] at a time, so that those sums stay short.
const MOST_SUMMANDS: usize = 128;
const RUN: usize = 16;

impl Builder {
    fn view(&mut self, view: View, x: Value, shape: Vec<Size>) -> Result<Value> {
        self.try_add(Op::View(view), &[x], Type { dtype: self.dtype(x), shape })
    }

    /// The size of one axis of `x`.
    pub fn axis_size(&self, x: Value, axis: usize) -> Result<Size> {
        ensure!(axis < self.rank(x), "{} has no axis {axis}", self.ty(x));
        Ok(self.ty(x).shape[axis].clone())
    }

    /// The `i64` vector from 0 up to `count`.
    pub fn iota(&mut self, count: impl Into<Size>) -> Result<Value> {
        self.try_add(Op::Iota, &[], Type { dtype: DType::I64, shape: vec![count.into()] })
    }

    /// The same numbers [along](Self::along) one axis of a tensor of this rank.
    pub fn iota_along(&mut self, count: impl Into<Size>, axis: usize, rank: usize) -> Result<Value> {
        let numbers = self.iota(count)?;
        self.along(numbers, axis, rank)
    }

    /// The elements of `x`, in the same order, under another shape.
    pub fn reshape(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        check_limits(shape)?;
        let message = "{left} elements cannot be given a shape that holds {right}";
        self.require_equal(self.ty(x).elements(), shape.iter().product::<Size>(), message)?;
        self.view(View::Reshape, x, shape.to_vec())
    }

    /// `x` with a new axis of size 1 at position `axis`.
    pub fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.reshape_axes(x, axis..axis, &[1.into()])
    }

    /// `x` without an axis of size 1.
    pub fn squeeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.require_equal(self.axis_size(x, axis)?, 1, "an axis of size {left} cannot be removed")?;
        let mut shape = self.shape(x);
        shape.remove(axis);
        self.view(View::Reshape, x, shape)
    }

    /// `x` without some axes of size 1.
    pub fn remove_axes(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        (0..self.rank(x))
            .rev()
            .filter(|axis| axes.contains(axis))
            .try_fold(x, |x, axis| self.squeeze(x, axis))
    }

    /// `x` with some adjacent axes replaced by others that hold as many elements.
    pub fn reshape_axes(&mut self, x: Value, axes: std::ops::Range<usize>, sizes: &[Size]) -> Result<Value> {
        let mut shape = self.shape(x);
        ensure!(axes.start <= axes.end && axes.end <= shape.len(), "{} has too few axes", self.ty(x));
        shape.splice(axes, sizes.iter().cloned());
        self.reshape(x, &shape)
    }

    /// `x` with some adjacent axes made into one.
    pub fn merge_axes(&mut self, x: Value, axes: std::ops::Range<usize>) -> Result<Value> {
        let size = self.ty(x).shape.get(axes.clone()).unwrap_or_default().iter().product();
        self.reshape_axes(x, axes, &[size])
    }

    /// All the elements of `x` along one axis of a tensor of this rank, ready to broadcast.
    pub fn along(&mut self, x: Value, axis: usize, rank: usize) -> Result<Value> {
        ensure!(axis < rank && rank <= MAX_RANK, "a tensor of rank {rank} has no axis {axis}");
        let mut shape = vec![Size::from(1); rank];
        shape[axis] = self.ty(x).elements();
        self.reshape(x, &shape)
    }

    /// Axis `n` of the result is axis `order[n]` of `x`.
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let rank = self.rank(x);
        let is_order = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        ensure!(is_order, "{order:?} is not an order of the axes of {}", self.ty(x));
        let shape = order.iter().map(|&axis| self.ty(x).shape[axis].clone()).collect();
        self.view(View::Transpose(order.to_vec()), x, shape)
    }

    /// `x` with one axis moved to position `to`, and the others in their order.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        self.axis_size(x, from.max(to))?;
        let mut order: Vec<_> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(x, &order)
    }

    /// `x` with each element along an axis standing `count` times in a row.
    pub fn repeat_each(&mut self, x: Value, axis: usize, count: impl Into<Size>) -> Result<Value> {
        let column = self.unsqueeze(x, axis + 1)?;
        let mut shape = self.shape(column);
        shape[axis + 1] = count.into();
        let copies = self.broadcast(column, &shape)?;
        self.merge_axes(copies, axis..axis + 2)
    }

    /// `x` with its whole length along an axis standing `count` times in a row.
    pub fn tile(&mut self, x: Value, axis: usize, count: impl Into<Size>) -> Result<Value> {
        let row = self.unsqueeze(x, axis)?;
        let copies = self.repeat_each(row, axis, count)?;
        self.merge_axes(copies, axis..axis + 2)
    }

    /// `count` elements along an axis, from `start` on and `step` apart. They must all lie in `x`.
    pub fn stride_axis(
        &mut self,
        x: Value,
        axis: usize,
        start: impl Into<Size>,
        step: impl Into<Size>,
        count: impl Into<Size>,
    ) -> Result<Value> {
        self.axis_size(x, axis)?;
        let (mut axes, mut shape) = (vec![(0.into(), 1.into()); self.rank(x)], self.shape(x));
        shape[axis] = count.into();
        axes[axis] = (start.into(), if shape[axis].is(1) { 1.into() } else { step.into() });
        if shape != self.ty(x).shape {
            shape = self.manageable(shape)?;
        }
        self.view(View::Slice(axes), x, shape)
    }

    /// `count` adjacent elements along an axis, from `start` on, which is checked to be possible.
    pub fn slice_axis(
        &mut self,
        x: Value,
        axis: usize,
        start: impl Into<Size>,
        count: impl Into<Size>,
    ) -> Result<Value> {
        let (start, count) = (start.into(), count.into());
        let message = "{left} elements are needed along an axis that has {right}";
        self.require_at_most(&start + &count, self.axis_size(x, axis)?, message)?;
        self.stride_axis(x, axis, start, 1, count)
    }

    /// `x` at one index of an axis, without that axis. The index must lie in `x`.
    pub fn at(&mut self, x: Value, axis: usize, index: impl Into<Size>) -> Result<Value> {
        let slice = self.stride_axis(x, axis, index, 1, 1)?;
        self.squeeze(slice, axis)
    }

    /// `x` backwards along an axis.
    pub fn reverse(&mut self, x: Value, axis: usize) -> Result<Value> {
        let size = self.axis_size(x, axis)?;
        self.stride_axis(x, axis, &size - 1, -1, size)
    }

    /// How many windows of `taps` fit in `size`. There must be room for at least none.
    pub fn window_count(&mut self, size: &Size, taps: &Size, window: Window) -> Result<Size> {
        let steps = [window.stride, window.dilation].iter().all(|step| (1..=1 << 20).contains(step));
        ensure!(steps, "strides and dilations must be from 1 to 2^20");
        let span = (taps - 1) * window.dilation + 1;
        // One quotient, and not a quotient plus 1, so that a product of such counts stays one term.
        let count = (size - &span + window.stride).floor_div(window.stride);
        if !count.known_natural() {
            let message =
                "the input is too small: it is {right} long with padding, and must be at least {left}";
            self.require_at_most(span - window.stride, size, message)?;
        }
        Ok(count)
    }

    /// Every window of `taps` along an axis, which then counts positions. Taps are a new last axis.
    pub fn windows(&mut self, x: Value, axis: usize, taps: impl Into<Size>, window: Window) -> Result<Value> {
        let (taps, size, mut shape) = (taps.into(), self.axis_size(x, axis)?, self.shape(x));
        shape[axis] = self.window_count(&size, &taps, window)?;
        shape.push(taps);
        self.view(View::Windows(axis, window), x, shape)
    }

    /// `x` with `(before, after)` elements of `fill` around each axis. No amount may be negative.
    pub fn pad(&mut self, x: Value, amounts: &[(Size, Size)], fill: impl Into<Operand>) -> Result<Value> {
        let Type { dtype, shape } = self.ty(x).clone();
        ensure!(amounts.len() == shape.len(), "{} axes are padded, of {}", amounts.len(), self.ty(x));
        let fill = self.scalar(dtype, fill)?;
        let fill = self.reshape(fill, &[])?;
        let shape = shape.iter().zip(amounts).map(|(size, (before, after))| size + before + after).collect();
        let shape = self.manageable(shape)?;
        let before = amounts.iter().map(|(before, _)| before.clone()).collect();
        self.try_add(Op::Pad(before), &[x, fill], Type { dtype, shape })
    }

    /// As [`pad`](Self::pad), along one axis.
    pub fn pad_axis(
        &mut self,
        x: Value,
        axis: usize,
        before: impl Into<Size>,
        after: impl Into<Size>,
        fill: impl Into<Operand>,
    ) -> Result<Value> {
        self.axis_size(x, axis)?;
        let mut amounts = vec![(0.into(), 0.into()); self.rank(x)];
        amounts[axis] = (before.into(), after.into());
        self.pad(x, &amounts, fill)
    }

    /// Values one after another along an axis. Their other sizes must agree.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        ensure!(!parts.is_empty(), "there is nothing to concatenate");
        let sizes = parts.iter().map(|&part| self.axis_size(part, axis)).collect::<Result<Vec<_>>>()?;
        let mut ty = self.ty(parts[0]).clone();
        for &part in parts {
            let fixed =
                ty.shape.iter_mut().zip(&self.ty(part).shape).filter(|(_, own)| own.fixed().is_some());
            fixed.filter(|(size, _)| size.fixed().is_none()).for_each(|(size, own)| *size = own.clone());
        }
        let mut agreed = Vec::new();
        for (&part, size) in parts.iter().zip(&sizes) {
            ty.shape[axis] = size.clone();
            let message = "tensors cannot be joined where their other sizes differ, as {left} and {right} do";
            agreed.push(self.respell(part, &ty.shape, message)?);
        }
        ty.shape[axis] = sizes.iter().sum();
        if self.symbols.is_some() && agreed.len() > RUN && ty.shape[axis].terms().len() > MOST_SUMMANDS {
            let runs = agreed.chunks(RUN).map(|run| self.concat_under_one_symbol(run, axis));
            let runs = runs.collect::<Result<Vec<_>>>()?;
            return self.concat(&runs, axis);
        }
        self.try_add(Op::Concat(axis), &agreed, ty)
    }

    fn concat_under_one_symbol(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let joined = self.concat(parts, axis)?;
        let mut ty = self.ty(joined).clone();
        let length = self.size_value(ty.shape[axis].clone());
        ty.shape[axis] = self.bind(length, Range::Extent)?;
        self.try_add(Op::View(View::Respell), &[joined], ty)
    }

    /// Values of one shape, one after another along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, axis)).collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }
}
