//! The heart of a product: slabs of its operands in shared memory, and a tile of sums in the
//! registers of each work-item.

use precast_kernel::{Array, Builder, Type, Value, Variable};
use precast_tensor::{DType, Size};

use super::grid::{Item, LANES, split, sweep};
use crate::frame::Lanes;
use crate::schedule::product::Product;

/// The way in which an operand's elements are neighbours in memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Along {
    /// From one step of the sum to the next.
    Steps,
    /// From one row or column of the result to the next.
    Positions,
}

/// Some steps of the sum, for some rows or columns of the result. The positions of one step lie together.
#[derive(Clone, Copy)]
pub struct Slab {
    array: Array,
    dtype: DType,
    pub steps: usize,
    positions: usize,
    /// The distance between steps.
    pitch: usize,
}

impl Slab {
    pub fn new(b: &mut Builder, dtype: DType, steps: usize, positions: usize) -> Self {
        Self { array: b.shared(dtype, steps * positions), dtype, steps, positions, pitch: positions }
    }

    /// A slab that is filled along its steps. A gap between them keeps the stores in different banks.
    pub fn staggered(b: &mut Builder, dtype: DType, steps: usize, positions: usize) -> Self {
        Self { positions, ..Self::new(b, dtype, steps, positions + LANES) }
    }

    /// Has all the work-items fill it, with the vectors of `width` that `fetch` gives for a step and
    /// a position. The rounds are unrolled, so that each one's address is worked out only once.
    pub fn fill(
        &self,
        b: &mut Builder,
        item: &Item,
        (along, width): (Along, usize),
        mut fetch: impl FnMut(&mut Builder, Size, Size) -> Value,
    ) {
        let (item, items) = item.among_all();
        let sizes = match along {
            Along::Steps => [self.positions, self.steps / width],
            Along::Positions => [self.steps, self.positions / width],
        };
        for first in (0..sizes[0] * sizes[1]).step_by(items) {
            let exists = b.size_less(&item + first, sizes[0] * sizes[1]);
            b.when(exists, |b| {
                let at = match items % sizes[1] {
                    0 if first + items <= sizes[0] * sizes[1] => {
                        let own = split(b, &item, &[items / sizes[1], sizes[1]].map(Size::from));
                        vec![&own[0] + first / sizes[1], own[1].clone()]
                    }
                    _ => split(b, &(&item + first), &sizes.map(Size::from)),
                };
                let (outer, inner) = (at[0].clone(), &at[1] * width);
                let (step, position) = if along == Along::Steps { (inner, outer) } else { (outer, inner) };
                let vector = fetch(b, step.clone(), position.clone());
                self.put(b, (along, width), &step, &position, vector);
            });
        }
    }

    /// As [`fill`](Self::fill) along the steps, but in a loop: for a slab that is filled only once.
    pub fn fill_once(
        &self,
        b: &mut Builder,
        item: &Item,
        width: usize,
        fetch: impl FnOnce(&mut Builder, Size, Size) -> Value,
    ) {
        let ((item, items), sizes) = (item.among_all(), [self.positions, self.steps / width].map(Size::from));
        sweep(b, &sizes.iter().product(), (&item, items), 1, |b, number| {
            let at = split(b, &number.first, &sizes);
            let vector = fetch(b, &at[1] * width, at[0].clone());
            self.put(b, (Along::Steps, width), &(&at[1] * width), &at[0], vector);
        });
    }

    fn put(
        &self,
        b: &mut Builder,
        (along, width): (Along, usize),
        step: &Size,
        position: &Size,
        vector: Value,
    ) {
        let vector = b.splat(vector, width);
        if along == Along::Positions {
            return self.store(b, step, position, vector);
        }
        for lane in 0..width {
            let element = b.extract(vector, lane);
            self.store(b, &(step + lane), position, element);
        }
    }

    pub fn store(&self, b: &mut Builder, step: &Size, position: &Size, value: Value) {
        b.store(self.array, step * self.pitch + position, value);
    }

    /// The part that starts at a step and a position.
    pub fn at(&self, step: impl Into<Size>, position: Size) -> Corner {
        Corner { slab: *self, offset: step.into() * self.pitch + position }
    }
}

/// Where a tile starts in a slab.
pub struct Corner {
    slab: Slab,
    offset: Size,
}

impl Corner {
    fn load(&self, b: &mut Builder, step: usize, position: usize, lanes: usize) -> Value {
        b.load(
            Type::vector(self.slab.dtype, lanes),
            self.slab.array,
            &self.offset + (step * self.slab.pitch + position),
        )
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

    /// Adds the products of `steps` steps. They are unrolled: the addresses are then constants, and
    /// a driver that runs work-items in turn on a CPU keeps the sums in registers.
    pub fn add(&self, b: &mut Builder, product: Product, steps: usize, [left, right]: [Corner; 2]) {
        let mut sums: Vec<Value> = self.sums.iter().map(|&sum| b.read(sum)).collect();
        let together = sums.len().min(LANES);
        for step in 0..steps {
            let columns = right.load(b, step, 0, self.lanes);
            for (n, sums) in sums.chunks_mut(together).enumerate() {
                let rows = left.load(b, step, n * together, together);
                for (lane, sum) in sums.iter_mut().enumerate() {
                    let row = b.extract(rows, lane);
                    *sum = product.add(b, *sum, row, columns);
                }
            }
        }
        self.sums.iter().zip(sums).for_each(|(&variable, sum)| b.assign(variable, sum));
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
        let (parts, mut queue) = (self.lanes / LANES, Vec::new());
        for &sum in &self.sums {
            let sum = b.read(sum);
            for first in (0..self.lanes).step_by(LANES) {
                let part = b.shuffle(sum, sum, (first..first + LANES).collect());
                queue.push(b.variable(part));
            }
        }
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
