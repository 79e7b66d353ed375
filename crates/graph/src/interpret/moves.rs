//! The primitives that move elements without looking at them.

use precast_tensor::{Tensor, dense_strides};

use super::elements::{assemble, filled};
use super::{fixed, for_each_index, indices, offset, rows};
use crate::error::Result;
use crate::{Combine, Coordinate, View, bail};

pub(super) fn view(view: &View, x: &Tensor, shape: Vec<usize>) -> Result<Tensor> {
    let (mut start, mut strides) = (0, dense_strides(x.shape()));
    match view {
        View::Reshape | View::Respell => return Ok(assemble(x.dtype(), shape, x.bytes().clone())),
        View::Transpose(order) => strides = order.iter().map(|&axis| strides[axis]).collect(),
        View::Broadcast => (0..shape.len()).filter(|&n| x.shape()[n] == 1).for_each(|n| strides[n] = 0),
        View::Slice(axes) => {
            for (stride, (first, step)) in strides.iter_mut().zip(axes) {
                let values = fixed([first, step])?;
                start += *stride * values[0] as isize;
                // A slice of one element may have any step at all.
                *stride = stride.wrapping_mul(values[1] as isize);
            }
        }
        &View::Windows(axis, window) => {
            strides.push(strides[axis] * window.dilation as isize);
            strides[axis] *= window.stride as isize;
        }
    }
    Ok(x.strided(shape, start, &strides))
}

/// Copies `x` into a dense tensor of `shape`, with its first element at `corner`.
fn place(x: &Tensor, corner: &[usize], shape: &[usize], result: &mut [u8]) {
    if x.is_empty() {
        return;
    }
    let (width, strides) = (x.dtype().bytes(), dense_strides(shape));
    // Axes after the last one that grows are copied in one run.
    let outer = (0..shape.len()).rfind(|&axis| shape[axis] != x.shape()[axis]).unwrap_or(0);
    let mut runs = x.bytes().chunks_exact(x.shape()[outer..].iter().product::<usize>() * width);
    for_each_index(&x.shape()[..outer], |index| {
        let run = runs.next().unwrap_or_default();
        let at = offset(corner, &strides) + offset(index, &strides);
        result[at * width..][..run.len()].copy_from_slice(run);
    });
}

pub(super) fn pad(x: &Tensor, fill: &Tensor, before: &[i64], shape: Vec<usize>) -> Tensor {
    let corner: Vec<_> = before.iter().map(|&count| count as usize).collect();
    filled(x.dtype(), shape.clone(), |result| {
        result.chunks_exact_mut(fill.bytes().len()).for_each(|element| element.copy_from_slice(fill.bytes()));
        place(x, &corner, &shape, result);
    })
}

pub(super) fn concat(parts: &[&Tensor], axis: usize, shape: Vec<usize>) -> Tensor {
    let mut corner = vec![0; shape.len()];
    filled(parts[0].dtype(), shape.clone(), |result| {
        for part in parts {
            place(part, &corner, &shape, result);
            corner[axis] += part.shape()[axis];
        }
    })
}

/// For each index of `space`, the row-major position in `data` that the coordinates give.
fn positions(at: &[Coordinate], data: &Tensor, operands: &[&Tensor], space: &[usize]) -> Result<Vec<usize>> {
    let operands: Vec<_> = operands.iter().map(|tensor| indices(tensor)).collect();
    let (mut positions, mut fault) = (Vec::new(), None);
    for_each_index(space, |index| {
        let mut position = 0;
        for (coordinate, &size) in at.iter().zip(data.shape()) {
            let given = match *coordinate {
                Coordinate::Axis(axis) => index[axis] as i64,
                Coordinate::Operand(number) => operands[number][positions.len()],
            };
            match usize::try_from(if given < 0 { given + size as i64 } else { given }) {
                Ok(coordinate) if coordinate < size => position = position * size + coordinate,
                _ => fault = fault.or(Some((given, size))),
            }
        }
        positions.push(position);
    });
    match fault {
        Some((index, size)) => bail!("the index {index} is out of range for an axis of size {size}"),
        None => Ok(positions),
    }
}

pub(super) fn gather(
    at: &[Coordinate],
    data: &Tensor,
    indices: &[&Tensor],
    shape: Vec<usize>,
) -> Result<Tensor> {
    let (width, positions) = (data.dtype().bytes(), positions(at, data, indices, &shape)?);
    Ok(filled(data.dtype(), shape, |result| {
        for (element, position) in result.chunks_exact_mut(width).zip(positions) {
            element.copy_from_slice(&data.bytes()[position * width..][..width]);
        }
    }))
}

pub(super) fn scatter(at: &[Coordinate], combine: Option<Combine>, operands: &[&Tensor]) -> Result<Tensor> {
    let (data, updates) = (operands[0], operands[1]);
    let (width, positions) = (data.dtype().bytes(), positions(at, data, &operands[2..], updates.shape())?);
    Ok(match combine {
        Some(combine) => rows::combine_into(combine, data, updates, &positions),
        None => filled(data.dtype(), data.shape().to_vec(), |result| {
            result.copy_from_slice(data.bytes());
            for (update, position) in updates.bytes().chunks_exact(width).zip(positions) {
                result[position * width..][..width].copy_from_slice(update);
            }
        }),
    })
}
