//! The heart of a product: a tile of sums in the registers of each work-item.

use precast_kernel::{Builder, Type, Value, Variable};
use precast_tensor::Size;

use super::grid::LANES;
use super::slab::{Along, Slab};
use crate::codegen::Lanes;
use crate::codegen::summation::{Blocks, PRODUCT_BLOCK};
use crate::machine::MatrixInstruction;

/// Totals take as many registers as the tile itself, so a sum of up to this many terms gets none.
pub const LONGEST_PLAIN_SUM: usize = 1024;

/// The block in which a tile sums so many `terms`.
pub fn block_for(terms: &Size) -> usize {
    if terms.known_at_most(LONGEST_PLAIN_SUM) { LONGEST_PLAIN_SUM } else { 2 * PRODUCT_BLOCK }
}

/// Where a tile starts in a slab.
pub struct Corner {
    slab: Slab,
    step: Size,
    position: Size,
    /// How many work-items take turns at the positions: a row each, or a short vector of columns.
    turns: usize,
}

impl Corner {
    /// That of a tile whose positions lie together.
    pub fn new(slab: Slab, step: impl Into<Size>, position: Size) -> Self {
        Self::interleaved(slab, step.into(), position, 1)
    }

    /// That of one of `turns` tiles that are dealt positions in turn, and so read different banks.
    pub fn interleaved(slab: Slab, step: Size, position: Size, turns: usize) -> Self {
        Self { slab, step, position, turns }
    }

    fn load(&self, b: &mut Builder, step: usize, position: usize, lanes: usize) -> Value {
        self.slab.load(b, &self.step + step, &self.position + position * self.turns, lanes)
    }

    fn columns(&self, b: &mut Builder, step: usize, lanes: usize) -> Value {
        if self.turns == 1 || lanes == LANES {
            return self.load(b, step, 0, lanes);
        }
        let [low, high] = [0, LANES].map(|first| self.load(b, step, first, LANES));
        b.shuffle(low, high, (0..lanes).collect())
    }
}

/// The sums of one work-item: a vector for each of a few rows.
pub struct Tile {
    pub sums: Vec<Variable>,
    lanes: usize,
}

impl Tile {
    /// A tile of zeros.
    pub fn new(b: &mut Builder, rows: usize, ty: Type) -> Self {
        let zero = b.constant(ty, 0);
        Self { sums: (0..rows).map(|_| b.variable(zero)).collect(), lanes: ty.lanes }
    }

    /// Runs `body` for each of so many `slabs`, which adds so many `steps` to the tile.
    pub fn each_slab(
        &self,
        b: &mut Builder,
        slabs: &Size,
        steps: usize,
        body: impl FnOnce(&mut Builder, Size),
    ) {
        let terms = slabs * steps;
        Blocks::sum(b, self.sums.clone(), (&terms, block_for(&terms)), |b, blocks| {
            blocks.repeat(b, slabs, steps, body)
        });
    }

    /// Adds the products of `steps` steps. They are unrolled: the addresses are then constants, and
    /// a driver that runs work-items in turn on a CPU keeps the sums in registers.
    pub fn add(&self, b: &mut Builder, product: MatrixInstruction, steps: usize, [left, right]: [Corner; 2]) {
        let mut sums: Vec<Value> = self.sums.iter().map(|&sum| b.read(sum)).collect();
        // A load from the left slab gives a few steps of a row, or one step of a few rows.
        let (tall, deep) =
            if left.slab.layout.along == Along::Steps { (1, LANES) } else { (sums.len().min(LANES), 1) };
        let mut loaded = Vec::new();
        for step in 0..steps {
            let columns = right.columns(b, step, self.lanes);
            if step % deep == 0 {
                loaded.clear();
            }
            for (n, sums) in sums.chunks_mut(tall).enumerate() {
                if step % deep == 0 {
                    loaded.push(left.load(b, step, n * tall, tall * deep));
                }
                for (row, sum) in sums.iter_mut().enumerate() {
                    let element = b.extract(loaded[n], row + step % deep);
                    *sum = product.add(b, *sum, element, columns);
                }
            }
        }
        self.sums.iter().zip(sums).for_each(|(&variable, sum)| b.assign(variable, sum));
    }

    /// Each short vector of sums, row by row.
    pub fn vectors(&self, b: &mut Builder) -> Vec<Value> {
        let mut vectors = Vec::new();
        for &sum in &self.sums {
            let (sum, firsts) = (b.read(sum), (0..self.lanes).step_by(LANES));
            vectors.extend(firsts.map(|first| b.shuffle(sum, sum, (first..first + LANES).collect())));
        }
        vectors
    }

    /// Calls `body` in a loop with each short vector of sums that is inside the result, and its row and
    /// columns. The tile starts at `corner` of a result of `shape`.
    ///
    /// Short vectors leave the epilogue registers of its own. Registers cannot be indexed, so the
    /// vectors move up by one in each round.
    pub fn drain(
        self,
        b: &mut Builder,
        corner: [Size; 2],
        [rows, columns]: [&Size; 2],
        body: impl FnOnce(&mut Builder, Value, Size, &Lanes),
    ) {
        let parts = self.lanes / LANES;
        let queue: Vec<_> = self.vectors(b).into_iter().map(|vector| b.variable(vector)).collect();
        b.repeat((rows - &corner[0]).lesser(self.sums.len()) * parts, |b, n| {
            let (row, part) =
                (b.index(&corner[0] + n.floor_div(parts), rows), b.index(n.modulo(parts), parts));
            let (column, sum) = (&corner[1] + part * LANES, b.read(queue[0]));
            let exists = b.size_less(&column, columns);
            b.when(exists, |b| {
                let lanes = Lanes::clipped(b, columns, column, LANES);
                body(b, sum, row, &lanes);
            });
            for pair in queue.windows(2) {
                let next = b.read(pair[1]);
                b.assign(pair[0], next);
            }
        });
    }
}
