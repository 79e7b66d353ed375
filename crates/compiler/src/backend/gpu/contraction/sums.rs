//! The end of a product whose workgroup has left its sums in shared memory, a layer for each part of the
//! depth. All the work-items add up the layers, and take short vectors of a row through the epilogue.

use precast_kernel::{Array, Builder, Type, Value};
use precast_tensor::Size;

use super::operands::Operands;
use super::parts::Parts;
use crate::backend::gpu::grid::{Clamped, Item, LANES, split};
use crate::codegen::{Frame, Lanes};

/// A work-item has this many vectors in hand at once, so that it waits for their operands only once.
const AT_ONCE: usize = 4;

/// How a workgroup's sums lie: layer after layer, and row after row.
#[derive(Clone, Copy)]
pub struct Layout {
    pub layers: usize,
    pub height: usize,
    pub width: usize,
    /// The distance between rows.
    pub pitch: usize,
}

impl Layout {
    pub fn elements(&self) -> usize {
        self.layers * self.height * self.pitch
    }

    pub fn offset(&self, layer: &Size, row: &Size, column: &Size) -> Size {
        (layer * self.height + row) * self.pitch + column
    }
}

/// One vector of the result, or past its edges the nearest.
struct Spot {
    /// Where its first layer is.
    offset: Size,
    row: Size,
    index: Vec<Size>,
    columns: Lanes,
    exists: Value,
}

/// A workgroup's sums, and the vectors of them that fall to one work-item.
pub struct Sums<'a> {
    layout: Layout,
    operands: &'a Operands<'a>,
    item: &'a Item,
    /// The workgroup's matrix, its first row and its first column.
    corner: &'a [Size; 3],
    /// The work-item's vectors, if it has them all in hand at once.
    spots: Option<Vec<Spot>>,
}

impl<'a> Sums<'a> {
    pub fn new(layout: Layout, operands: &'a Operands<'a>, item: &'a Item, corner: &'a [Size; 3]) -> Self {
        Self { layout, operands, item, corner, spots: None }
    }

    /// How many vectors a work-item takes in each of how many rounds.
    fn rounds(&self) -> (usize, usize) {
        let vectors = (self.layout.height * self.layout.width / LANES).div_ceil(self.item.among_all().1);
        let rounds = vectors.div_ceil(AT_ONCE);
        (vectors.div_ceil(rounds), rounds)
    }

    fn spots(&self, b: &mut Builder, round: &Size) -> Vec<Spot> {
        let (Layout { height, width, .. }, problem) = (self.layout, self.operands.problem);
        let ((item, items), (each, _), across) = (self.item.among_all(), self.rounds(), width / LANES);
        let ([matrix, top, edge], vectors) = (self.corner, height * across);
        let spot = |n: usize| {
            let turn = round * each + n;
            let is_inside = b.size_less(&turn * items + &item, vectors);
            let (row, vector) = match items % across {
                // It stays in one column, whose operands are then loaded once.
                0 => {
                    let own = split(b, &item, &[items / across, across].map(Size::from));
                    (turn * (items / across) + &own[0], own[1].clone())
                }
                _ => {
                    let number = turn * items + &item;
                    (number.floor_div(across), b.index(number.modulo(across), across))
                }
            };
            let row = b.index(row.lesser(height - 1), height);
            let rows = Clamped::new(b, &problem.rows, &(top + &row), 1);
            let columns = Clamped::new(b, &problem.columns, &(edge + &vector * LANES), LANES);
            let exists = b.and(rows.exists, columns.exists);
            Spot {
                offset: self.layout.offset(&0.into(), &row, &(vector * LANES)),
                index: problem.result_index(matrix, &rows.lanes.first, columns.lanes.position()),
                row: rows.lanes.first,
                columns: columns.lanes,
                exists: b.and(exists, is_inside),
            }
        };
        (0..each).map(spot).collect()
    }

    /// Loads what the epilogue reads, if registers can hold that until the sums are known. The builder gives the
    /// same values when they are asked for again, and nothing uses the rest of this epilogue.
    pub fn load_ahead(&mut self, frame: &mut Frame, b: &mut Builder) {
        self.spots = (self.rounds().1 == 1).then(|| self.spots(b, &0.into()));
        let zero = b.constant(Type::vector(self.operands.problem.dtype(), LANES), 0);
        for spot in self.spots.iter().flatten() {
            frame.apply(b, self.operands.epilogue, zero, &spot.index, &spot.columns);
        }
    }

    fn add_layers(&self, b: &mut Builder, shared: Array, spot: &Spot) -> Value {
        let (Layout { layers, height, pitch, .. }, ty) =
            (self.layout, Type::vector(self.operands.problem.dtype(), LANES));
        let layers: Vec<_> =
            (0..layers).map(|n| b.load(ty, shared, &spot.offset + n * height * pitch)).collect();
        layers.into_iter().reduce(|x, y| b.add(x, y)).expect("there is a layer")
    }

    /// Takes the sums in `shared` through the epilogue, and stores the results.
    pub fn conclude(mut self, frame: &mut Frame, b: &mut Builder, shared: Array) {
        let Operands { context, epilogue, .. } = self.operands;
        b.repeat(self.rounds().1, |b, round| {
            let spots = self.spots.take().unwrap_or_else(|| self.spots(b, &round));
            let result = |spot: &Spot| {
                let sums = self.add_layers(b, shared, spot);
                frame.apply(b, epilogue, sums, &spot.index, &spot.columns)
            };
            let results: Vec<_> = spots.iter().map(result).collect();
            for (spot, (result, index)) in spots.iter().zip(results) {
                b.when(spot.exists, |b| {
                    frame.store(b, context.storage(epilogue.end()), &index, &spot.columns, result)
                });
            }
        });
    }

    /// Stores the sums in `shared` as those of one part of the depth.
    pub fn leave(self, frame: &mut Frame, b: &mut Builder, shared: Array, (parts, part): (&Parts, &Size)) {
        frame.credit(self.operands.epilogue.source);
        b.repeat(self.rounds().1, |b, round| {
            for spot in self.spots(b, &round) {
                let sums = self.add_layers(b, shared, &spot);
                let (array, offset) =
                    parts.locate(frame, b, [part, &self.corner[0], &spot.row, &spot.columns.first], true);
                b.when(spot.exists, |b| b.store(array, offset, sums));
            }
        });
    }
}
