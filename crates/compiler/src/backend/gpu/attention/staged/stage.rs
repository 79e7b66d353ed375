//! Some rows of a head's queries, keys or values in shared memory, and how they get there.

use precast_kernel::{Array, Builder, Type, maths};
use precast_tensor::{DType, Size};

use crate::backend::gpu::attention::Matrix;
use crate::backend::gpu::grid::{Item, LANES, each_in_turn};
use crate::codegen::Frame;

/// The bytes that a work-item moves at once. So many lie between rows, which puts eight in a row in different banks.
pub const CHUNK_BYTES: usize = 16;

/// Offsets count elements of `dtype`.
#[derive(Clone, Copy)]
pub struct Stage {
    pub dtype: DType,
    pub start: usize,
    pub rows: usize,
    /// The length of a row, with the zeros that fill it up: an even number of chunks.
    pub length: usize,
}

impl Stage {
    fn chunk(&self) -> usize {
        CHUNK_BYTES / self.dtype.bytes()
    }

    pub fn at(&self, row: Size, column: impl Into<Size>) -> Size {
        row * (self.length + self.chunk()) + column.into() + self.start
    }

    pub fn end(&self) -> usize {
        self.start + self.rows * (self.length + self.chunk())
    }

    /// Has the workgroup bring the rows from `top`, which exists, times `factor`. Past the last there are zeros.
    /// Rows that are stored as they are needed come by copies, which must be awaited.
    pub fn fill(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        (shared, item): (Array, &Item),
        matrix: &Matrix,
        top: &Size,
        factor: f64,
    ) {
        let (chunk, copies_ahead) = (self.chunk(), frame.context().machine.copies_ahead);
        let is_aligned = |sizes: [&Size; 3]| sizes.iter().all(|size| size.modulo(chunk).is(0));
        let stored = (matrix.dtype == self.dtype && factor == 1.0).then(|| matrix.locate(frame, b)).flatten();
        let stored = stored.filter(|(_, start, stride)| is_aligned([start, stride, &matrix.length]));
        let count = b.index((matrix.rows - top).lesser(self.rows), self.rows + 1);
        for ([row, number], is_own) in each_in_turn(b, item, [self.rows, self.length / chunk]) {
            let column = number * chunk;
            let (to, within) = (self.at(row.clone(), &column), [(&row, &count), (&column, &matrix.length)]);
            let within = within.map(|(at, end)| b.size_less(at, end));
            let exists = match within.map(|holds| b.constant_bits(holds)) {
                [Some(1), _] => within[1],
                [_, Some(1)] => within[0],
                _ => b.and(within[0], within[1]),
            };
            b.when(is_own, |b| match &stored {
                Some((array, start, stride)) if copies_ahead => {
                    b.start_copy(
                        (shared, to),
                        (*array, start + (top + &row) * stride + column),
                        CHUNK_BYTES,
                        exists,
                    );
                }
                Some((array, start, stride)) => {
                    let column = column.floor_div(chunk).lesser(matrix.length.floor_div(chunk) - 1) * chunk;
                    let from = start + (top + row.lesser(&count - 1)) * stride + column;
                    let words = b.load(Type::vector(DType::I32, CHUNK_BYTES / 4), *array, from);
                    let words = b.select(exists, words, 0);
                    b.store(shared, to, words);
                }
                None => {
                    let vector = |first: usize| matrix.vector(frame, b, &(top + &row), &(&column + first));
                    let vectors: Vec<_> = (0..chunk).step_by(LANES).map(vector).collect();
                    let numbers = maths::join_lanes(b, &vectors);
                    let scaled = if factor == 1.0 { numbers } else { b.mul(numbers, factor) };
                    let elements = maths::cast(b, scaled, DType::F32, self.dtype);
                    b.store(shared, to, elements);
                }
            });
        }
    }
}
