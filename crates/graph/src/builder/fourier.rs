//! Fourier transforms, as products with matrices of rotations.

use std::f64::consts::FRAC_PI_2;

use precast_tensor::{DType, Size};

use super::Builder;
use crate::error::Result;
use crate::{Combine, Unary, Value, ensure};

/// Up to this length, one matrix product is faster than two smaller ones with twiddles between them.
const LONGEST_DIRECT: i64 = 512;

impl Builder {
    /// The first `bins` of a Fourier transform without its factor, in so many `parts`. `x` is
    /// `[.., samples, parts]`, with one part if it is real and else two, and is cut or padded to `length`.
    pub fn fourier(
        &mut self,
        x: Value,
        length: Size,
        inverse: bool,
        bins: Size,
        parts: usize,
    ) -> Result<Value> {
        ensure!(self.rank(x) >= 2, "{} is not a signal", self.ty(x));
        Transform { length, inverse }.apply(self, x, bins, parts)
    }
}

struct Transform {
    length: Size,
    inverse: bool,
}

impl Transform {
    /// The real matrix `[samples, parts, bins, parts]` that turns sample `j` by `j * k` steps for bin `k`.
    fn rotations(&self, g: &mut Builder, dtype: DType, shape: [Size; 4]) -> Result<Value> {
        // A table of cosines in quarter steps holds the sines too. As sines of a triangle wave, its
        // zeros and symmetries are exact.
        let quarters = g.iota(&self.length * 4)?;
        let quarters = g.cast(quarters, DType::F64)?;
        let from_half = g.minus(quarters, &self.length * 2)?;
        let from_half = g.unary(Unary::Abs, from_half)?;
        let triangle = g.minus(from_half, &self.length)?;
        let triangle = g.divide(triangle, &self.length)?;
        let angles = g.times(triangle, FRAC_PI_2)?;
        let cosines = g.unary(Unary::Sin, angles)?;
        let cosines = g.cast(cosines, dtype)?;

        let [sample, from, bin, to] = [0, 1, 2, 3].map(|axis| g.iota_along(&shape[axis], axis, 4));
        let (steps, right_angles) = (g.times(sample?, bin?)?, g.minus(from?, to?)?);
        let shift = g.times(right_angles, &self.length)?;
        let phases = g.mul_add(steps, if self.inverse { 4 } else { -4 }, shift)?;
        let period = g.size_value(&self.length * 4);
        let phases = g.floor_modulo(phases, period)?;
        g.take(cosines, 0, phases)
    }

    fn apply(&self, g: &mut Builder, x: Value, bins: Size, parts: usize) -> Result<Value> {
        let axis = g.rank(x) - 2;
        let samples = g.axis_size(x, axis)?.lesser(&self.length);
        let x = g.stride_axis(x, axis, 0, 1, &samples)?;
        let long = self.length.fixed().filter(|length| (LONGEST_DIRECT + 1..1 << 40).contains(length));
        if let Some(factor) =
            long.and_then(|length| (2..=length.isqrt()).rfind(|factor| length % factor == 0))
        {
            let y = self.in_two_stages(g, x, factor)?;
            let y = g.slice_axis(y, axis, 0, bins)?;
            return g.slice_axis(y, axis + 1, 0, parts);
        }
        let shape = [samples, g.axis_size(x, axis + 1)?, bins, parts.into()];
        let matrix = self.rotations(g, g.dtype(x), shape.clone())?;
        let matrix = g.reshape(matrix, &[&shape[0] * &shape[1], &shape[2] * parts])?;
        let rows = g.merge_axes(x, axis..axis + 2)?;
        let y = g.matmul(rows, matrix)?;
        g.reshape_axes(y, axis..axis + 1, &shape[2..])
    }

    /// Cooley and Tukey's step: transforms of `factor` samples each, twiddles, and transforms across those.
    fn in_two_stages(&self, g: &mut Builder, x: Value, factor: i64) -> Result<Value> {
        let (axis, lengths) = (g.rank(x) - 2, [factor.into(), self.length.floor_div(factor)]);
        let stage = |g: &mut Builder, x, length: &Size| {
            let x = g.move_axis(x, axis, axis + 1)?;
            Transform { length: length.clone(), inverse: self.inverse }.apply(g, x, length.clone(), 2)
        };
        let x = g.pad_axis(x, axis, 0, &self.length - g.axis_size(x, axis)?, 0)?;
        let x = g.reshape_axes(x, axis..axis + 1, &lengths)?;
        let y = stage(g, x, &lengths[0])?;
        let twiddles =
            self.rotations(g, g.dtype(x), [lengths[1].clone(), 2.into(), factor.into(), 2.into()])?;
        let (twiddles, y) = (g.move_axis(twiddles, 1, 3)?, g.unsqueeze(y, axis + 2)?);
        let terms = g.times(y, twiddles)?;
        let y = g.reduce(Combine::Sum, terms, &[axis + 3])?;
        let y = g.squeeze(y, axis + 3)?;
        let y = stage(g, y, &lengths[1])?;
        let y = g.move_axis(y, axis, axis + 1)?;
        g.merge_axes(y, axis..axis + 2)
    }
}
