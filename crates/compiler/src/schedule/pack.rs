//! Weights laid out for the tiles that read them.
//!
//! A matrix is cut into panels of sixteen columns, and each panel lies row after row. That depends
//! on neither the tile nor the vector width, so all variants of an artifact share the bytes.

use bytemuck::Pod;
use half::f16;
use precast_kernel::{Array, Builder, Cache, TargetOp, Type, Value};
use precast_tensor::{DType, Element, Size, Tensor};

use super::product::Product;
use super::tile::UNBOUNDED;
use crate::frame::Frame;
use crate::storage::Memory;

/// The columns of a panel: a cache line of `f32`.
pub const PANEL: usize = 16;

/// Matrices inside a constant, as offsets of its elements.
#[derive(Clone)]
pub struct Matrices<'a> {
    /// The constant.
    pub tensor: &'a Tensor,
    /// Where each matrix starts.
    pub starts: Vec<usize>,
    /// Where the row of each term of each step starts in a matrix. `None` is a row of zeros.
    pub rows: Vec<Option<usize>>,
    /// How many columns there are.
    pub columns: usize,
    /// The distance between them.
    pub column_step: usize,
}

/// Matrices in panels.
#[derive(Clone)]
pub struct Packed {
    memory: Memory,
    /// How one lane of one step is stored. `i32` stands for any several terms that fill a lane.
    dtype: DType,
    /// How many rows a panel has. Two steps of 4-bit codes share one.
    rows: usize,
    panels: usize,
    grid: Option<Box<Grid>>,
    /// How many bytes they take.
    pub bytes: usize,
}

/// What packed codes stand for.
#[derive(Clone)]
struct Grid {
    /// How many steps share a row of scales and of zero points.
    block: usize,
    scales: Packed,
    zeros: Packed,
}

impl Packed {
    fn of(matrices: &Matrices, dtype: DType, terms: usize, tensor: Tensor) -> Self {
        let (memory, bytes) = (Memory::Constant(tensor.bytes().clone()), tensor.bytes().len());
        Self {
            memory,
            dtype,
            rows: matrices.rows.len() / terms,
            panels: matrices.columns.div_ceil(PANEL),
            grid: None,
            bytes,
        }
    }

    /// Packs matrices for `product`. `f32` weights are stored narrower where that loses nothing.
    pub fn new(matrices: &Matrices, product: Product) -> Self {
        let tensor = matrices.tensor;
        let (dtype, packed) = match product {
            Product::BFloatPair => (DType::I32, panels(matrices, 2, &tensor.words::<u16>(), |bits| bits)),
            Product::HalfPair => (DType::I32, panels(matrices, 2, &tensor.words::<i16>(), |half| half)),
            Product::ByteQuad | Product::ShortByteQuad => {
                (DType::I32, panels(matrices, 4, &tensor.words::<i8>(), |byte| byte))
            }
            Product::BytePair => (DType::I32, panels(matrices, 2, &tensor.words::<i8>(), i16::from)),
            Product::Single if tensor.dtype() == DType::F16 => {
                (DType::F16, panels(matrices, 1, &tensor.words::<u16>(), |bits| bits))
            }
            Product::Single => match &tensor.words::<f32>()[..] {
                all if all.iter().all(|weight| weight.to_bits() as u16 == 0) => {
                    (DType::BF16, panels(matrices, 1, all, |weight| (weight.to_bits() >> 16) as u16))
                }
                all if all.iter().all(|&weight| f16::from_f32(weight).to_f32() == weight) => {
                    (DType::F16, panels(matrices, 1, all, f16::from_f32))
                }
                all => (DType::F32, panels(matrices, 1, all, |weight| weight)),
            },
        };
        Self::of(matrices, dtype, product.terms(), packed)
    }

    /// Packs codes of up to 8 bits that stand for `f32` weights, if rows share their scales and
    /// zero points in equal blocks.
    pub fn quantised([codes, mut scales, mut zeros]: [Matrices; 3]) -> Option<Self> {
        let grid_row = |row: usize| (scales.rows[row], zeros.rows[row]);
        let block = (0..codes.rows.len()).take_while(|&row| grid_row(row) == grid_row(0)).count();
        (0..codes.rows.len()).all(|row| grid_row(row) == grid_row(row - row % block)).then_some(())?;
        for rows in [&mut scales.rows, &mut zeros.rows] {
            *rows = rows.iter().copied().step_by(block).collect();
        }

        // Codes and zero points move together until neither is negative.
        let (least, _) = codes.tensor.dtype().integer_range()?;
        let unsigned = |byte: u8| byte.wrapping_sub(least as u8);
        let zeros = Self::of(&zeros, DType::U8, 1, panels(&zeros, 1, zeros.tensor.bytes(), unsigned));
        let mut packed = if codes.tensor.dtype().bits() <= 4 {
            let mut codes = codes;
            codes.rows.resize(codes.rows.len().next_multiple_of(2), None);
            let pairs = panels(&codes, 2, codes.tensor.bytes(), unsigned);
            let bytes = pairs.bytes().chunks_exact(2).map(|pair| pair[0] | pair[1] << 4).collect();
            Self::of(&codes, DType::U4, 2, Tensor::vector::<u8>(bytes))
        } else {
            Self::of(&codes, DType::U8, 1, panels(&codes, 1, codes.tensor.bytes(), unsigned))
        };
        packed.grid = Some(Box::new(Grid { block, scales: Self::new(&scales, Product::Single), zeros }));
        Some(packed)
    }

    /// Lets `edit` change the bytes of each panel in turn, and says how many panels a matrix has.
    pub fn edit_panels(&mut self, edit: impl FnMut(&mut [i8])) -> usize {
        let Memory::Constant(stored) = &self.memory else { unreachable!("packed weights are constants") };
        let mut bytes: Vec<i8> = bytemuck::cast_slice(stored).to_vec();
        bytes.chunks_exact_mut(self.rows * PANEL * self.dtype.bytes()).for_each(edit);
        self.memory = Memory::Constant(Tensor::vector(bytes).bytes().clone());
        self.panels
    }

    /// Whether loading a vector takes more than the load.
    pub fn is_narrow(&self) -> bool {
        self.dtype.bytes() < 4
    }

    /// Makes the weights readable in a kernel.
    pub fn bind(&self, b: &mut Builder, frame: &mut Frame) -> Panels<'_> {
        frame.traffic_bytes = &frame.traffic_bytes + self.bytes;
        let grid =
            self.grid.as_ref().map(|grid| [&grid.scales, &grid.zeros].map(|part| part.bind(b, frame).array));
        Panels { packed: self, array: frame.bind(b, &self.memory, self.dtype, false), grid }
    }
}

/// The elements in panels, with each `terms` rows interleaved.
fn panels<T: Pod, U: Element>(
    matrices: &Matrices,
    terms: usize,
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
                    (&from[start + offset..], &mut to[row / terms * terms * PANEL + row % terms..]);
                for lane in 0..PANEL.min(columns - panel * PANEL) {
                    to[lane * terms] = convert(from[(panel * PANEL + lane) * column_step]);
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
    /// The arrays of scales and of zero points.
    grid: Option<[Array; 2]>,
}

/// A position in packed weights.
#[derive(Clone)]
pub struct Corner {
    /// Which matrix.
    pub matrix: Size,
    /// Which step of the sum.
    pub step: Size,
    /// Which column.
    pub column: Size,
}

impl Panels<'_> {
    fn steps_in_row(&self) -> usize {
        if self.packed.dtype == DType::U4 { 2 } else { 1 }
    }

    fn offset(&self, at: &Corner) -> Size {
        let panel = &at.matrix * self.packed.panels + at.column.floor_div(PANEL);
        (panel * self.packed.rows + at.step.floor_div(self.steps_in_row())) * PANEL + at.column.modulo(PANEL)
    }

    /// The vector of `lanes` weights that starts at a position.
    pub fn load(&self, b: &mut Builder, at: &Corner, lanes: usize) -> Value {
        let stored = precast_kernel::maths::carrier(self.packed.dtype);
        let vector = b.load(Type::vector(stored, lanes), self.array, self.offset(at));
        let widened = match self.packed.dtype {
            DType::F16 => b.target_op(TargetOp::WidenHalf, &[vector]),
            DType::BF16 => {
                let wide = b.convert(vector, DType::U32);
                let shifted = b.shl(wide, 16);
                b.bitcast(shifted, DType::F32)
            }
            DType::U4 => {
                let (pairs, shift) = (b.convert(vector, DType::I32), b.size(at.step.modulo(2) * 4));
                let shift = b.convert(shift, DType::I32);
                let shifted = b.shr(pairs, shift);
                let codes = b.and(shifted, 15);
                b.convert(codes, DType::F32)
            }
            DType::U8 => b.convert(vector, DType::F32),
            _ => vector,
        };
        let (Some(grid), Some([scales, zeros])) = (&self.packed.grid, self.grid) else { return widened };
        let at = Corner { step: at.step.floor_div(grid.block), ..at.clone() };
        let [scale, zero] = [(&grid.scales, scales), (&grid.zeros, zeros)]
            .map(|(packed, array)| Panels { packed, array, grid: None }.load(b, &at, lanes));
        let centred = b.sub(widened, zero);
        b.mul(centred, scale)
    }

    /// How many steps share their scales. A loop over as many at a time loads those only once.
    pub fn block(&self) -> Option<usize> {
        self.packed.grid.as_ref().map(|grid| grid.block)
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
        let pace = PANEL.div_ceil((tiles / streams).max(1) * self.steps_in_row());
        let each = streams.div_ceil(tiles);
        let start = |n: usize| {
            let share = tile * each + n;
            let offset =
                share.modulo(streams) * (self.packed.rows * PANEL) + share.floor_div(streams) * steps * pace;
            b.index(self.offset(corner) + offset, UNBOUNDED)
        };
        Prefetch {
            array: self.array,
            starts: (0..each).map(start).collect(),
            pace: pace.into(),
            period: 64 / self.packed.dtype.bytes() / pace,
        }
    }

    /// As [`share`](Self::share), where the number of tiles is not known. Each takes a part of every panel.
    pub fn share_among_any(
        &self,
        b: &mut Builder,
        corner: &Corner,
        (steps, columns): (&Size, usize),
        tile: &Size,
        tiles: &Size,
    ) -> Prefetch {
        let pace = b.index(Size::from(PANEL / self.steps_in_row()).ceil_div(tiles.greater(1)), PANEL + 1);
        let start = b.index(self.offset(corner) + tile * steps * &pace, UNBOUNDED);
        let starts = (0..columns.div_ceil(PANEL)).map(|panel| &start + panel * self.packed.rows * PANEL);
        // Even a lone tile then leaves out no line.
        Prefetch { array: self.array, starts: starts.collect(), pace, period: 4 / self.packed.dtype.bytes() }
    }
}

/// What one tile prefetches as it goes.
pub struct Prefetch {
    array: Array,
    starts: Vec<Size>,
    pace: Size,
    /// How many steps one request serves.
    pub period: usize,
}

impl Prefetch {
    /// Asks for the lines that go with one step of the sum.
    pub fn step(&self, b: &mut Builder, step: &Size) {
        self.starts.iter().for_each(|start| b.prefetch(self.array, step * &self.pace + start, Cache::L2));
    }
}
