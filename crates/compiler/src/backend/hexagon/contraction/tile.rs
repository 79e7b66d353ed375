//! The inner loops of a product: a register tile of cells by vectors, and what it needs of each cell.

use precast_kernel::{Access, Array, Builder, TargetOp, Type, Value, Variable};
use precast_tensor::{DType, Size};

use super::panels::{EXCESS, Panels};
use crate::backend::hexagon::{VECTOR_BYTES, WORDS, unrolled_nest};
use crate::index;

/// How many bytes of a cell one scalar load brings. Hexagon needs it to be aligned.
pub const STEP: usize = 8;

/// Each cell of a tile takes a pointer and a pair of scalar registers, of some 28.
pub const MOST_CELLS: usize = 8;

/// Of the 32 vector registers, these are left for the weights.
const MOST_SUMS: usize = 24;

/// About how many dot products one round of the innermost loop should have.
const ROUND: usize = 96;

/// Where the bytes of a cell lie from its start.
pub struct Depth {
    pub array: Array,
    /// The count and the distance of each digit of a run's number.
    pub digits: Vec<(Size, Size)>,
    /// How many steps a run has.
    pub steps: usize,
}

impl Depth {
    /// Calls `body` with each few neighbouring steps: the number of the first, how far it lies from
    /// the cell's start, and how many there are.
    fn walk(&self, b: &mut Builder, most: usize, body: &mut dyn FnMut(&mut Builder, Size, Size, usize)) {
        let together = (1..=most.max(1)).rfind(|&count| self.steps.is_multiple_of(count)).unwrap_or(1);
        let rounds = (Size::from(self.steps / together), Size::from(together * STEP));
        let (counts, distances): (Vec<_>, Vec<_>) = self.digits.iter().cloned().chain([rounds]).unzip();
        unrolled_nest(b, &counts, most / together, &mut |b, digits| {
            let offset = digits.iter().zip(&distances).map(|(digit, distance)| digit * distance).sum();
            body(b, index::flatten(digits, &counts) * together, offset, together);
        });
    }

    fn load(&self, b: &mut Builder, offset: Size) -> Value {
        b.load(Type::scalar(DType::U64), self.array, offset)
    }

    /// What the sums of the cell at `start` begin as, to make up for the excess of the weights.
    pub fn correction(&self, b: &mut Builder, start: &Size) -> Value {
        let zero = b.constant(Type::scalar(DType::U64), 0);
        let total = b.variable(zero);
        self.walk(b, 36, &mut |b, _, offset, count| {
            let words: Vec<_> = (0..count).map(|n| self.load(b, start + &offset + n * STEP)).collect();
            for pair in words.chunks(2) {
                let other = pair.get(1).copied().unwrap_or(zero);
                b.update(total, |b, so_far| b.target_op(TargetOp::AddBytes, &[so_far, pair[0], other]));
            }
        });
        let total = b.read(total);
        let [low, high] = halves(b, total);
        let sum = b.add(low, high);
        b.mul(sum, -i32::from(EXCESS))
    }
}

fn halves(b: &mut Builder, pair: Value) -> [Value; 2] {
    [pair, b.shr(pair, 32)].map(|half| b.convert(half, DType::I32))
}

#[derive(Clone, Copy)]
pub struct Tile {
    pub cells: usize,
    pub panels: Panels,
}

/// Where a tile puts its sums.
pub struct Sums {
    pub array: Array,
    /// The first of the first cell, and the distance to that of the next.
    pub offset: Size,
    pub pitch: usize,
    /// How many each cell has, if those after them must be left alone.
    pub count: Option<Size>,
}

impl Tile {
    /// The tile that needs the fewest packets for `cells` cells of this width and depth.
    pub fn choose(cells: usize, width: usize, depth: usize) -> Self {
        let across = width.div_ceil(WORDS);
        let shapes = (1..=6).filter(|&vectors| across.is_multiple_of(vectors)).flat_map(|vectors| {
            let panels = Panels { count: across / vectors, vectors, depth };
            (1..=MOST_CELLS.min(MOST_SUMS / vectors)).map(move |cells| Self { cells, panels })
        });
        let packets = |tile: &Self| {
            let (rows, vectors) = (tile.cells, tile.panels.vectors);
            // A packet has two dot products and two loads, of which one may be a vector's.
            let step = (rows * vectors).max(2 * vectors).max(rows.div_ceil(2) + vectors);
            let around = 8 + 2 * rows + 3 * rows * vectors / 2;
            cells.div_ceil(rows) * tile.panels.count * (depth / STEP * (8 * step + 2) / 8 + around)
        };
        shapes.min_by_key(packets).expect("one cell by one vector is always a tile")
    }

    /// Multiplies the cells that `table` lists from `first` on by the panel at `weights`. The table
    /// has two words for each: its start, in steps, and its correction.
    pub fn write(
        &self,
        b: &mut Builder,
        depth: &Depth,
        (table, first): (Array, &Size),
        weights: (Array, &Size),
        to: &Sums,
    ) {
        let (word, vectors) = (Type::scalar(DType::I32), self.panels.vectors);
        let cell = |n: usize| {
            let [start, correction] = [0, 1].map(|field| b.load(word, table, (first + n) * 2 + field));
            let correction = b.splat(correction, WORDS);
            let sums: Vec<Variable> = (0..vectors).map(|_| b.variable(correction)).collect();
            (b.index_from(start, i32::MAX as usize / STEP) * STEP, sums)
        };
        let cells: Vec<_> = (0..self.cells).map(cell).collect();

        depth.walk(b, ROUND / (2 * self.cells * vectors), &mut |b, step, offset, count| {
            for n in 0..count {
                let load = |(start, _): &(Size, _)| {
                    let pair = depth.load(b, start + &offset + n * STEP);
                    halves(b, pair)
                };
                let words: Vec<_> = cells.iter().map(load).collect();
                for (half, vector) in (0..2).flat_map(|half| (0..vectors).map(move |vector| (half, vector))) {
                    let at = weights.1 + (((&step + n) * 2 + half) * vectors + vector) * VECTOR_BYTES;
                    let weights = b.load(Type::vector(DType::I32, WORDS), weights.0, at);
                    for ((_, sums), words) in cells.iter().zip(&words) {
                        b.update(sums[vector], |b, sum| {
                            b.target_op(TargetOp::DotU8U8, &[sum, weights, words[half]])
                        });
                    }
                }
            }
        });
        for (n, (_, sums)) in cells.iter().enumerate() {
            for (vector, &sum) in sums.iter().enumerate() {
                let (offset, sum) = (&to.offset + n * to.pitch + vector * WORDS, b.read(sum));
                let count = to.count.as_ref().map(|count| (count - vector * WORDS).lesser(WORDS));
                b.store_some(Access { array: to.array, offset, count }, sum);
            }
        }
    }
}
