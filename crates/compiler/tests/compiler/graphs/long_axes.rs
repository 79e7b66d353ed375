//! Sums, products, pools and attention along an axis of up to millions of elements, in any layout.

use precast_graph::{Combine, Error, Unary, Value, Window};
use precast_tensor::DType::{F32, I32, U8};
use precast_tensor::Size;

use super::values::Values;
use crate::attention::softmax;
use crate::shape;
use crate::suite::Case;

/// A graph whose long axis has at least `shortest` elements, and at most twice as many.
pub fn draw(c: &mut Case, shortest: usize) -> Result<Vec<Value>, Error> {
    let (length, few) = (c.rng.usize(shortest..2 * shortest), c.rng.usize(1..4));
    let long = if c.rng.bool() { c.symbol(&[length]) } else { Size::from(length) };
    // A sum stalls where its terms are alike.
    let values = match c.rng.u8(..4) {
        0 => Values::any(&mut c.rng),
        _ => Values::Around([290.0, 1e3, -1e4, 1e6][c.rng.usize(..4)]),
    };
    let axis = c.rng.usize(..2);
    let mut sizes = shape![few, few];
    sizes[axis] = long.clone();
    let result = match c.rng.u8(..9) {
        0 => {
            let x = values.input(c, F32, &sizes);
            c.b.mean(x, &[axis])?
        }
        1 => {
            let x = values.input(c, F32, &shape![1, length.isqrt(), length.isqrt() + 1, few + 1]);
            c.b.mean(x, &[1, 2])?
        }
        2 => {
            let x = values.input(c, F32, &sizes);
            let (mean, squares) = (c.b.mean(x, &[axis])?, c.b.times(x, x)?);
            let power = c.b.mean(squares, &[axis])?;
            let norm = c.b.unary(Unary::Sqrt, power)?;
            return Ok(vec![mean, c.b.divide(x, norm)?]);
        }
        3 => {
            let (x, w) =
                (values.input(c, F32, &shape![few, &long]), values.input(c, F32, &shape![&long, axis + 1]));
            c.b.matmul(x, w)?
        }
        4 => {
            let x = values.input(c, F32, &shape![1, length + 2, 1]);
            let weights = Values::Around(1e3).constant(c, F32, &[1, length, 1, few]);
            c.b.conv(x, weights, &[Window { stride: 2, dilation: 1 }], F32)?
        }
        5 => {
            // Longer windows along a symbolic axis are refused, as beyond the limits on a shape.
            if length > 1 << 19 {
                sizes[axis] = length.into();
            }
            let x = values.input(c, F32, &sizes);
            let pools = c.b.windows(x, axis, length - 1, Window { stride: 1, dilation: 1 })?;
            c.b.mean(pools, &[2])?
        }
        6 => {
            let (queries, keys) = (c.input(F32, &shape![1 + 3 * axis, 1]), c.input(F32, &shape![1, &long]));
            let (scores, mixed) = (c.b.matmul(queries, keys)?, values.input(c, F32, &shape![&long, 2]));
            let weights = softmax(&mut c.b, scores)?;
            c.b.matmul(weights, mixed)?
        }
        7 => {
            let x = c.input(F32, &sizes);
            let rows = c.b.move_axis(x, axis, 1)?;
            softmax(&mut c.b, rows)?
        }
        _ => {
            let codes = c.input(U8, &sizes);
            let x = c.b.cast(codes, I32)?;
            return Ok(vec![c.b.scan(Combine::Sum, x, axis)?, c.b.reduce(Combine::Max, x, &[axis])?]);
        }
    };
    Ok(vec![result])
}
