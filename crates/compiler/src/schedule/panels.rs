//! Packed weights as a kernel reads them: loaded, widened and prefetched.

use precast_kernel::{Array, Builder, Cache, TargetOp, Type, Value};
use precast_tensor::{DType, Size};

use crate::codegen::{Frame, PANEL, Packed, UNBOUNDED};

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

impl<'a> Panels<'a> {
    /// Makes the weights readable in a kernel.
    pub fn bind(packed: &'a Packed, b: &mut Builder, frame: &mut Frame) -> Self {
        frame.traffic_bytes = &frame.traffic_bytes + packed.bytes;
        let grid = packed
            .grid
            .as_ref()
            .map(|grid| [&grid.scales, &grid.zeros].map(|part| Panels::bind(part, b, frame).array));
        Self { packed, array: frame.bind(b, &packed.memory, packed.dtype, false), grid }
    }

    /// The array of the weights themselves.
    pub fn array(&self) -> Array {
        self.array
    }

    fn steps_in_row(&self) -> usize {
        if self.packed.dtype == DType::U4 { 2 } else { 1 }
    }

    fn offset(&self, at: &Corner) -> Size {
        let panel = &at.matrix * self.packed.panels + at.column.floor_div(PANEL);
        (panel * self.packed.rows + at.step.floor_div(self.steps_in_row())) * PANEL + at.column.modulo(PANEL)
    }

    /// The bits of `lanes` columns from a position. Those of 4-bit codes are of two steps.
    pub fn stored(&self, b: &mut Builder, at: &Corner, lanes: usize) -> Value {
        let stored = precast_kernel::maths::carrier(self.packed.dtype);
        b.load(Type::vector(stored, lanes), self.array, self.offset(at))
    }

    /// The scales and the zero points of codes, each with the place of those for the codes at a position.
    pub fn grid(&self, at: &Corner) -> Option<([Self; 2], Corner)> {
        let (grid, [scales, zeros]) = (self.packed.grid.as_ref()?, self.grid?);
        let parts = [(&grid.scales, scales), (&grid.zeros, zeros)];
        let at = Corner { step: at.step.floor_div(grid.block), ..at.clone() };
        Some((parts.map(|(packed, array)| Self { packed, array, grid: None }), at))
    }

    /// The vector of `lanes` weights that starts at a position.
    pub fn load(&self, b: &mut Builder, at: &Corner, lanes: usize) -> Value {
        let vector = self.stored(b, at, lanes);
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
        let Some((grid, at)) = self.grid(at) else { return widened };
        let [scale, zero] = grid.map(|part| part.load(b, &at, lanes));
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
