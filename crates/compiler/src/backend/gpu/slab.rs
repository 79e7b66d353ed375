//! Slabs: the part of an operand that a workgroup has in shared memory, and how it gets there.

use precast_kernel::{Array, Builder, Type, Value, Variable, maths};
use precast_tensor::{DType, Size};

use super::grid::{Item, LANES, each_in_turn, split, sweep};

/// The way in which an operand's elements are neighbours in memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Along {
    /// From one step of the sum to the next.
    Steps,
    /// From one row or column of the result to the next.
    Positions,
}

/// The way in which an operand is read, and how many elements at once.
pub type Vectors = (Along, usize);

/// How some steps of the sum, for some rows or columns of the result, lie in shared memory.
#[derive(Clone, Copy)]
pub struct Layout {
    pub steps: usize,
    pub positions: usize,
    pub along: Along,
    /// The distance between lines.
    pitch: usize,
}

impl Layout {
    /// The positions of one step lie together.
    pub fn dense(steps: usize, positions: usize) -> Self {
        Self { steps, positions, along: Along::Positions, pitch: positions }
    }

    /// With a gap after each line, so that work-items on different lines use different banks.
    pub fn staggered(steps: usize, positions: usize, along: Along) -> Self {
        Self { steps, positions, along, pitch: LANES + if along == Along::Steps { steps } else { positions } }
    }

    pub fn elements(&self) -> usize {
        self.pitch * if self.along == Along::Steps { self.positions } else { self.steps }
    }

    fn offset(&self, step: Size, position: Size) -> Size {
        if self.along == Along::Steps { position * self.pitch + step } else { step * self.pitch + position }
    }

    /// A slab with an array of its own.
    pub fn allocate(self, b: &mut Builder, dtype: DType) -> Slab {
        self.within(b.shared(dtype, self.elements()), dtype, 0)
    }

    /// A slab from element `start` of a shared array of words. If `dtype` is a narrower float, it is only loaded
    /// from, some whole words at a time.
    pub fn within(self, array: Array, dtype: DType, start: usize) -> Slab {
        Slab { layout: self, array, dtype, start }
    }
}

#[derive(Clone, Copy)]
pub struct Slab {
    pub layout: Layout,
    array: Array,
    dtype: DType,
    start: usize,
}

impl Slab {
    /// How many lines of how many vectors fill it.
    fn lines(&self, (along, width): Vectors) -> [usize; 2] {
        let Layout { steps, positions, .. } = self.layout;
        if along == Along::Steps { [positions, steps / width] } else { [steps, positions / width] }
    }

    /// Calls `body` with the number, the step and the position of each vector that falls to `item`.
    /// The rounds are unrolled, so that each one's address is worked out only once.
    fn each_vector(
        &self,
        b: &mut Builder,
        item: &Item,
        vectors @ (along, width): Vectors,
        mut body: impl FnMut(&mut Builder, usize, Size, Size),
    ) {
        for (round, ([outer, vector], exists)) in
            each_in_turn(b, item, self.lines(vectors)).into_iter().enumerate()
        {
            b.when(exists, |b| {
                let inner = vector * width;
                let (step, position) = if along == Along::Steps { (inner, outer) } else { (outer, inner) };
                body(b, round, step, position);
            });
        }
    }

    /// Has all the work-items fill it, with the vectors that `fetch` gives for a step and a position.
    pub fn fill(
        &self,
        b: &mut Builder,
        item: &Item,
        vectors: Vectors,
        mut fetch: impl FnMut(&mut Builder, Size, Size) -> Value,
    ) {
        self.each_vector(b, item, vectors, |b, _, step, position| {
            let vector = fetch(b, step.clone(), position.clone());
            self.put(b, vectors, &step, &position, vector);
        });
    }

    /// As [`fill`](Self::fill) along the steps, but in a loop: for a slab that is filled only once.
    pub fn fill_once(
        &self,
        b: &mut Builder,
        item: &Item,
        width: usize,
        fetch: impl FnOnce(&mut Builder, Size, Size) -> Value,
    ) {
        let ((item, items), sizes) = (item.among_all(), self.lines((Along::Steps, width)).map(Size::from));
        sweep(b, &sizes.iter().product(), (&item, items), 1, |b, number| {
            let at = split(b, &number.first, &sizes);
            let vector = fetch(b, &at[1] * width, at[0].clone());
            self.put(b, (Along::Steps, width), &(&at[1] * width), &at[0], vector);
        });
    }

    fn put(&self, b: &mut Builder, (along, width): Vectors, step: &Size, position: &Size, vector: Value) {
        let vector = b.splat(vector, width);
        if along == self.layout.along {
            return self.store(b, step, position, vector);
        }
        for lane in 0..width {
            let element = b.extract(vector, lane);
            match along {
                Along::Steps => self.store(b, &(step + lane), position, element),
                Along::Positions => self.store(b, step, &(position + lane), element),
            }
        }
    }

    /// The word at which an element is.
    pub fn offset(&self, step: Size, position: Size) -> Size {
        self.layout.offset(step, position).floor_div(4 / self.dtype.bytes()) + self.start
    }

    pub fn store(&self, b: &mut Builder, step: &Size, position: &Size, value: Value) {
        b.store(self.array, self.offset(step.clone(), position.clone()), value);
    }

    /// Some neighbouring elements.
    pub fn load(&self, b: &mut Builder, step: Size, position: Size, lanes: usize) -> Value {
        let stored =
            b.load(Type::vector(maths::carrier(self.dtype), lanes), self.array, self.offset(step, position));
        maths::cast(b, stored, self.dtype, self.dtype.arithmetic())
    }
}

/// A work-item's share of a slab's next contents. It waits in registers, so that the time that it
/// takes to arrive is spent on the contents before it.
pub struct Ahead<'a> {
    slab: Slab,
    item: &'a Item,
    vectors: Vectors,
    held: Vec<Variable>,
}

impl<'a> Ahead<'a> {
    pub fn new(b: &mut Builder, slab: Slab, item: &'a Item, vectors: Vectors) -> Self {
        let rounds = slab.lines(vectors).iter().product::<usize>().div_ceil(item.among_all().1);
        let zero = b.constant(Type::vector(slab.dtype, vectors.1), 0);
        Self { slab, item, vectors, held: (0..rounds).map(|_| b.variable(zero)).collect() }
    }

    /// Asks for the vectors that `fetch` gives for a step and a position.
    pub fn fetch(&self, b: &mut Builder, mut fetch: impl FnMut(&mut Builder, Size, Size) -> Value) {
        self.slab.each_vector(b, self.item, self.vectors, |b, round, step, position| {
            let vector = fetch(b, step, position);
            let vector = b.splat(vector, self.vectors.1);
            b.assign(self.held[round], vector);
        });
    }

    /// Stores them in the slab.
    pub fn deliver(&self, b: &mut Builder) {
        self.slab.each_vector(b, self.item, self.vectors, |b, round, step, position| {
            let vector = b.read(self.held[round]);
            self.slab.put(b, self.vectors, &step, &position, vector);
        });
    }
}
