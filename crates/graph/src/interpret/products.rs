//! Matrix products and convolutions. Both add scaled rows of the second operand to a row of sums.

use std::num::Wrapping;
use std::ops::{AddAssign, Mul};

use precast_tensor::{DType, Tensor, dense_strides};

use super::elements::{filled, write_floats, write_integers};
use super::{for_each_index, indices, offset};
use crate::Window;

/// Two operands of element type `T`, whose products are summed in a wider type.
struct Factors<'a, T, Widen> {
    a: (&'a [T], &'a [usize]),
    b: (&'a [T], &'a [usize]),
    widen: Widen,
}

impl<T: Copy, Sum: Copy + Default + AddAssign + Mul<Output = Sum>, Widen: Fn(T) -> Sum>
    Factors<'_, T, Widen>
{
    /// Adds the product of `count` elements of `a` and as many rows of `b` to `sums`.
    fn accumulate(&self, sums: &mut [Sum], a_start: usize, b_start: usize, count: usize) {
        let rows = self.b.0[b_start..].chunks_exact(sums.len());
        for (&scale, row) in self.a.0[a_start..][..count].iter().zip(rows) {
            let scale = (self.widen)(scale);
            sums.iter_mut().zip(row).for_each(|(sum, &element)| *sum += scale * (self.widen)(element));
        }
    }

    fn matmul(&self, shape: &[usize], sums: &mut [Sum]) {
        let (m, n, k) = (shape[shape.len() - 2], shape[shape.len() - 1], self.a.1[shape.len() - 1]);
        for (row, sums) in sums.chunks_exact_mut(n).enumerate() {
            self.accumulate(sums, row * k, row / m * k * n, k);
        }
    }

    fn conv(&self, windows: &[Window], shape: &[usize], sums: &mut [Sum]) {
        let (x, weights, rank) = (self.a.1, self.b.1, windows.len());
        let (groups, c, o) = (weights[0], weights[rank + 1], weights[rank + 2]);
        let (mut position_strides, mut tap_strides) = (dense_strides(x), dense_strides(x).split_off(1));
        for (axis, window) in windows.iter().enumerate() {
            position_strides[axis + 1] *= window.stride as isize;
            tap_strides[axis] *= window.dilation as isize;
        }
        let mut taps = Vec::new();
        for_each_index(&weights[1..=rank], |tap| taps.push(offset(tap, &tap_strides)));
        let mut rows = sums.chunks_exact_mut(o);
        for_each_index(&shape[..=rank], |position| {
            let corner = offset(position, &position_strides);
            for (group, sums) in (0..groups).zip(&mut rows) {
                for (number, tap) in taps.iter().enumerate() {
                    self.accumulate(sums, corner + tap + group * c, (group * taps.len() + number) * c * o, c);
                }
            }
        });
    }

    fn sums(&self, windows: Option<&[Window]>, shape: &[usize]) -> Vec<Sum> {
        let mut sums = vec![Sum::default(); shape.iter().product()];
        match windows {
            _ if self.b.0.is_empty() => {}
            Some(windows) => self.conv(windows, shape, &mut sums),
            None => self.matmul(shape, &mut sums),
        }
        sums
    }
}

/// A convolution if there are `windows`, and otherwise a matrix product.
pub(super) fn multiply(
    windows: Option<&[Window]>,
    a: &Tensor,
    b: &Tensor,
    dtype: DType,
    shape: Vec<usize>,
) -> Tensor {
    macro_rules! sums {
        ($elements:expr, $widen:expr) => {
            Factors { a: (&$elements(a), a.shape()), b: (&$elements(b), b.shape()), widen: $widen }
                .sums(windows, &shape)
                .into_iter()
        };
    }
    filled(dtype, shape.clone(), |result| match dtype {
        DType::F32 if a.dtype() == DType::BF16 => {
            let widen = |bits: u16| f64::from(f32::from_bits(u32::from(bits) << 16));
            write_floats(dtype, result, &mut sums!(Tensor::words::<u16>, widen));
        }
        DType::F32 if a.dtype() == DType::F16 => {
            write_floats(dtype, result, &mut sums!(crate::to_f64, |x| x));
        }
        DType::F32 => write_floats(dtype, result, &mut sums!(Tensor::words::<f32>, f64::from)),
        DType::F64 => write_floats(dtype, result, &mut sums!(Tensor::words::<f64>, |x| x)),
        _ => write_integers(dtype, result, sums!(indices, Wrapping).map(|sum| sum.0.into())),
    })
}
