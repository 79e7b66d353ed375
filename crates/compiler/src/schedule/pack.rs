//! Weights laid out for the tiles that read them.
//!
//! A matrix is cut into panels of sixteen columns, and each panel lies row after row. That depends
//! on neither the tile nor the vector width, so all variants of an artifact share the bytes.

use bytemuck::Pod;
use half::f16;
use precast_kernel::{Array, Builder, Cache, TargetOp, Type, Value};
use precast_tensor::{DType, Element, Size, Tensor};

use crate::frame::Frame;
use crate::storage::Memory;

/// The columns of a panel: a cache line of `f32`.
pub const PANEL: usize = 16;

/// Matrices inside a constant, as offsets of its elements.
pub struct Matrices<'a> {
    /// The constant.
    pub tensor: &'a Tensor,
    /// Where each matrix starts.
    pub starts: Vec<usize>,
    /// Where each row starts in a matrix. `None` is a row of zeros.
    pub rows: Vec<Option<usize>>,
    /// How many columns there are.
    pub columns: usize,
    /// The distance between them.
    pub column_step: usize,
}

/// Matrices in panels.
pub struct Packed {
    memory: Memory,
    /// `f32`, a narrower float that holds every weight exactly, or `i32` for four rows of bytes.
    dtype: DType,
    steps: usize,
    panels: usize,
    /// How many bytes they take.
    pub bytes: usize,
}

impl Packed {
    /// Packs `f32` or `i8` matrices. Bytes come in rows of four, which share a lane.
    pub fn new(matrices: &Matrices) -> Self {
        let (dtype, tensor) = match matrices.tensor.values::<f32>() {
            None => (DType::I32, panels(matrices, 4, &matrices.tensor.words::<i8>(), |byte| byte)),
            Some(weights) if weights.iter().all(|weight| weight.to_bits() as u16 == 0) => {
                (DType::BF16, panels(matrices, 1, &weights, |weight| (weight.to_bits() >> 16) as u16))
            }
            Some(weights) if weights.iter().all(|&weight| f16::from_f32(weight).to_f32() == weight) => {
                (DType::F16, panels(matrices, 1, &weights, f16::from_f32))
            }
            Some(weights) => (DType::F32, panels(matrices, 1, &weights, |weight| weight)),
        };
        Self {
            memory: Memory::Constant(tensor.bytes().clone()),
            dtype,
            steps: matrices.rows.len() / if dtype == DType::I32 { 4 } else { 1 },
            panels: matrices.columns.div_ceil(PANEL),
            bytes: tensor.bytes().len(),
        }
    }

    /// Whether loading a vector takes more than the load.
    pub fn is_narrow(&self) -> bool {
        self.dtype.bytes() < 4
    }

    /// Makes the weights readable in a kernel.
    pub fn bind(&self, b: &mut Builder, frame: &mut Frame) -> Panels<'_> {
        frame.traffic_bytes = &frame.traffic_bytes + self.bytes;
        Panels { packed: self, array: frame.bind(b, &self.memory, self.dtype, false) }
    }
}

fn panels<T: Pod, U: Element>(
    matrices: &Matrices,
    depth: usize,
    from: &[T],
    convert: impl Fn(T) -> U,
) -> Tensor {
    let Matrices { starts, rows, columns, column_step, .. } = matrices;
    let panel_size = rows.len() * PANEL;
    let matrix_size = columns.div_ceil(PANEL) * panel_size;
    let mut to = vec![U::zeroed(); starts.len() * matrix_size];
    for (start, matrix) in starts.iter().zip(to.chunks_exact_mut(matrix_size)) {
        for (panel, to) in matrix.chunks_exact_mut(panel_size).enumerate() {
            for (row, offset) in rows.iter().enumerate().filter_map(|(row, offset)| Some((row, (*offset)?))) {
                let (from, to) =
                    (&from[start + offset..], &mut to[row / depth * depth * PANEL + row % depth..]);
                for lane in 0..PANEL.min(columns - panel * PANEL) {
                    to[lane * depth] = convert(from[(panel * PANEL + lane) * column_step]);
                }
            }
        }
    }
    Tensor::vector(to)
}

/// Packed weights, as one kernel sees them.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    packed: &'a Packed,
    array: Array,
}

/// A position in packed weights.
#[derive(Clone)]
pub struct Corner {
    /// Which matrix.
    pub matrix: Size,
    /// Which step of the sum: a row, or four rows of bytes.
    pub step: Size,
    /// Which column.
    pub column: Size,
}

impl Panels<'_> {
    fn offset(&self, at: &Corner) -> Size {
        let panel = &at.matrix * self.packed.panels + at.column.floor_div(PANEL);
        (panel * self.packed.steps + &at.step) * PANEL + at.column.modulo(PANEL)
    }

    /// The vector of `lanes` weights that starts at a position.
    pub fn load(&self, b: &mut Builder, at: &Corner, lanes: usize) -> Value {
        let stored = precast_kernel::maths::carrier(self.packed.dtype);
        let vector = b.load(Type::vector(stored, lanes), self.array, self.offset(at));
        match self.packed.dtype {
            DType::F16 => b.target_op(TargetOp::WidenHalf, &[vector]),
            DType::BF16 => {
                let wide = b.convert(vector, DType::U32);
                let shifted = b.shl(wide, 16);
                b.bitcast(shifted, DType::F32)
            }
            _ => vector,
        }
    }

    /// The share that falls to one of `tiles` tiles of prefetching `steps` by `columns` weights
    /// from `corner`. Spread so, the next block arrives at the pace at which this one is used.
    pub fn share(
        &self,
        b: &mut Builder,
        corner: &Corner,
        (steps, columns): (&Size, usize),
        tile: &Size,
        tiles: usize,
    ) -> Prefetch {
        let streams = columns.div_ceil(PANEL);
        let pace = PANEL.div_ceil((tiles / streams).max(1));
        let each = streams.div_ceil(tiles);
        let start = |n: usize| {
            let share = tile * each + n;
            let offset =
                share.modulo(streams) * (self.packed.steps * PANEL) + share.floor_div(streams) * steps * pace;
            b.index(self.offset(corner) + offset, 1i64 << 40)
        };
        Prefetch { array: self.array, starts: (0..each).map(start).collect(), pace }
    }
}

/// What one tile prefetches as it goes.
pub struct Prefetch {
    array: Array,
    starts: Vec<Size>,
    pace: usize,
}

impl Prefetch {
    /// Asks for the lines that go with one step of the sum.
    pub fn step(&self, b: &mut Builder, step: &Size) {
        self.starts.iter().for_each(|start| b.prefetch(self.array, step * self.pace + start, Cache::L2));
    }
}
