//! Seeded graphs of every primitive, whose values are shared and whose sizes may be symbolic or 0.
//!
//! Every number is whole and small, so no order of summation changes a result, and sorts and
//! comparisons must agree exactly. `PRECAST_TEST_SEEDS=FIRST..END` tries other seeds.

use precast_graph::{Binary, Combine, Coordinate, Error, Value, Window};
use precast_tensor::DType::{self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8};
use precast_tensor::Size;

use crate::shape;
use crate::suite::{Case, EVERY_LEVEL, Suite};

type Drawn = Result<Value, Error>;

const STEPS: usize = 14;
const MOST_ELEMENTS: i64 = 20_000;

/// The values of the symbols in successive runs.
const SYMBOLS: [[usize; 4]; 2] = [[3, 1, 18, 0], [5, 2, 4, 1]];

struct Drawer<'a> {
    c: &'a mut Case,
    symbols: [Size; 2],
    values: Vec<Value>,
    /// Whether this is the body of a branch or a loop, which can have no new input.
    nested: bool,
}

impl Drawer<'_> {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.c.rng.usize(..items.len())].clone()
    }

    fn size(&mut self) -> Size {
        match self.c.rng.u8(..4) {
            0 => self.pick(&self.symbols.clone()),
            _ => self.pick(&[1, 2, 3, 4, 7, 8, 16, 17, 33]).into(),
        }
    }

    /// An `f32` tensor of this shape: an input, a constant, an earlier value or a count.
    fn fresh(&mut self, shape: &[Size]) -> Drawn {
        let fixed: Option<Vec<_>> = shape.iter().map(|size| Some(size.fixed()? as usize)).collect();
        let alike: Vec<_> = self.values.iter().copied().filter(|&x| self.c.b.shape(x) == shape).collect();
        let is_plain = |size: &Size| size.fixed().is_some() || self.symbols.contains(size);
        let whole = match (self.c.rng.u8(..3), fixed) {
            (0, Some(fixed)) => self.c.weights(I32, &fixed),
            (1, _) if !alike.is_empty() => self.pick(&alike),
            _ if shape.iter().all(is_plain) && !self.nested => self.c.input(I32, shape),
            _ => {
                let counted = self.c.b.iota(shape.iter().product::<Size>())?;
                let wrapped = self.c.b.binary(Binary::Rem, counted, 5)?;
                self.c.b.reshape(wrapped, shape)?
            }
        };
        self.c.b.cast(whole, F32)
    }

    /// Something that broadcasts against `x`, and has its type.
    fn partner(&mut self, x: Value) -> Drawn {
        let kept = |size| if self.c.rng.u8(..3) == 0 { 1.into() } else { size };
        let shape: Vec<_> = self.c.b.shape(x).into_iter().map(kept).collect();
        let y = self.fresh(&shape)?;
        self.c.b.cast(y, self.c.b.dtype(x))
    }

    /// Positions of this shape on an axis of size `extent`, which is not 0.
    fn positions(&mut self, shape: &[Size], extent: &Size) -> Drawn {
        let (numbers, dtype) = (self.fresh(shape)?, self.pick(&[I32, I64]));
        let b = &mut self.c.b;
        let extent = b.size_value(extent);
        let (numbers, extent) = (b.cast(numbers, dtype)?, b.cast(extent, dtype)?);
        b.binary(Binary::Rem, numbers, extent)
    }

    fn small(&mut self, x: Value) -> Drawn {
        self.c.b.clamp(x, if self.c.b.dtype(x).is_unsigned() { 0 } else { -9 }, 9)
    }

    fn step(&mut self) -> Drawn {
        let recent = self.values.len().saturating_sub(if self.c.rng.bool() { 1 } else { 6 });
        let x = self.values[self.c.rng.usize(recent..self.values.len())];
        let axis = self.c.rng.usize(..self.c.b.rank(x));
        match self.c.rng.u8(..16) {
            0..5 => self.view(x, axis),
            5..9 => self.map(x),
            9..12 => self.rows(x, axis),
            12..15 => self.product(x),
            _ if self.nested => Ok(x),
            _ => self.control(x, axis),
        }
    }

    fn view(&mut self, x: Value, axis: usize) -> Drawn {
        let (mut shape, other, [p, q]) =
            (self.c.b.shape(x), self.size(), [(); 2].map(|()| self.c.rng.usize(..3)));
        let (size, rank) = (shape[axis].clone(), shape.len());
        match self.c.rng.u8(..9) {
            0 if axis + 1 < rank => self.c.b.merge_axes(x, axis..axis + 2),
            1 if rank < 5 && size.modulo(p + 2).is(0) => {
                self.c.b.reshape_axes(x, axis..axis + 1, &shape![size.floor_div(p + 2), p + 2])
            }
            2 => self.c.b.stride_axis(x, axis, p, q + 1, (size - p).greater(0).ceil_div(q + 1)),
            3 => self.c.b.reverse(x, axis),
            4 => {
                let mut amounts = vec![(Size::from(0), Size::from(0)); rank];
                (amounts[p % rank], amounts[axis]) = ((q.into(), 1.into()), (p.into(), other));
                self.c.b.pad(x, &amounts, 2)
            }
            5 => {
                shape[axis] = other;
                let y = self.fresh(&shape)?;
                let y = self.c.b.cast(y, self.c.b.dtype(x))?;
                self.c.b.concat(&[y, x, y, x, x][p..p + q + 1], axis)
            }
            6 if rank < 5 && Size::from(3).known_at_most(&size) => {
                self.c.b.windows(x, axis, 2, Window { stride: p + 1, dilation: q.max(1) })
            }
            7 if rank < 5 => {
                let raised = self.c.b.unsqueeze(x, axis)?;
                shape.insert(axis, other);
                self.c.b.broadcast(raised, &shape)
            }
            _ => self.c.b.move_axis(x, axis, self.c.rng.usize(..rank)),
        }
    }

    fn map(&mut self, x: Value) -> Drawn {
        let (y, dtype) = (self.partner(x)?, self.pick(&[F32, F32, F32, F64, I8, U8, I16, I32, I64]));
        let (op, storage) =
            (self.pick(&[Binary::Add, Binary::Sub, Binary::Min, Binary::Max]), self.pick(&[F16, BF16, Bool]));
        let b = &mut self.c.b;
        match self.c.rng.u8(..6) {
            0 => {
                let is_less = b.less(x, y)?;
                b.select(is_less, y, x)
            }
            1 => {
                let (stored, last) = (b.cast(x, storage)?, b.rank(x) - 1);
                let moved = b.move_axis(stored, 0, last)?;
                b.cast(moved, F32)
            }
            2 => b.cast(x, dtype).and_then(|x| self.small(x)),
            3 => b.times(x, y).and_then(|x| self.small(x)),
            _ => b.binary(op, y, x),
        }
    }

    fn rows(&mut self, x: Value, axis: usize) -> Drawn {
        let (mut shape, combine) =
            (self.c.b.shape(x), self.pick(&[Combine::Sum, Combine::Min, Combine::Max]));
        let size = shape[axis].clone();
        shape[axis] = self.size();
        let result = match self.c.rng.u8(..8) {
            0 => self.c.b.scan(combine, x, axis),
            1 => self
                .c
                .b
                .sort(x, self.c.rng.bool())
                .and_then(|order| self.c.b.take_along(x, shape.len() - 1, order)),
            2 if Size::from(1).known_at_most(&size) => {
                let picks = self.positions(&shape[axis..=axis], &size)?;
                self.c.b.take(x, axis, picks)
            }
            3 if Size::from(1).known_at_most(&size) => {
                let (updates, at): (_, Vec<Coordinate>) =
                    (self.fresh(&shape)?, self.c.b.indexed_along(x, axis));
                let updates = self.c.b.cast(updates, self.c.b.dtype(x))?;
                shape.iter_mut().filter(|_| self.c.rng.bool()).for_each(|size| *size = 1.into());
                let picks = self.positions(&shape, &size)?;
                self.c.b.scatter(x, updates, &at, &[picks], self.c.rng.bool().then_some(combine))
            }
            4 | 5 => self.c.b.reduce(combine, x, &[axis]).and_then(|total| self.c.b.minus(x, total)),
            _ => {
                let axes: Vec<_> =
                    (0..shape.len()).filter(|&other| other == axis || self.c.rng.u8(..3) == 0).collect();
                self.c.b.reduce(combine, x, &axes)
            }
        }?;
        self.small(result)
    }

    fn product(&mut self, x: Value) -> Drawn {
        let (shape, columns, groups) = (self.c.b.shape(x), self.size(), self.pick(&[1, 1, 2, 0]));
        let (rank, depth) = (shape.len(), shape[shape.len() - 1].clone());
        let x = self.c.b.cast(x, F32)?;
        let is_image = (3..=4).contains(&rank) && depth.fixed() > Some(0) && columns.fixed().is_some();
        let product = if is_image && self.c.rng.bool() {
            let (groups, columns): (Size, _) = match groups {
                0 => (depth.clone(), 1.into()),
                _ => (if depth.modulo(groups).is(0) { groups } else { 1 }.into(), columns),
            };
            let (taps, window) = (self.pick(&[1, 3]), Window { stride: self.pick(&[1, 2]), dilation: 1 });
            let margin = |axis| if axis == 0 || axis == rank - 1 { 0 } else { taps / 2 + 1 };
            let amounts: Vec<_> = (0..rank).map(|axis| (margin(axis).into(), margin(axis).into())).collect();
            let padded = self.c.b.pad(x, &amounts, 0)?;
            let inputs = depth.floor_div(&groups);
            let weights =
                self.fresh(&[vec![groups], vec![taps.into(); rank - 2], vec![inputs, columns]].concat())?;
            self.c.b.conv(padded, weights, &vec![window; rank - 2], F32)?
        } else if rank < 2 {
            self.c.b.unsqueeze(x, 0)?
        } else {
            let batch = if self.c.rng.bool() { &shape[..rank - 2] } else { &[] };
            let weights = self.fresh(&[batch, &[depth, columns]].concat())?;
            let (from, to): (DType, DType) =
                self.pick(&[(F32, F32), (F32, F32), (F32, F32), (I8, I32), (F64, F64)]);
            let turned = self.c.b.move_axis(x, rank - 1, rank - 2)?;
            let right = self.pick(&[weights, weights, turned]);
            let (x, right) = (self.c.b.cast(x, from)?, self.c.b.cast(right, from)?);
            self.c.b.matmul_as(x, right, to)?
        };
        self.small(product)
    }

    /// A few steps from `x` in the builder of a body, as a vector of `f32`.
    fn body(&mut self, b: &mut precast_graph::Builder, x: Value) -> Drawn {
        std::mem::swap(b, &mut self.c.b);
        let mut inner = Drawer { c: self.c, symbols: self.symbols.clone(), values: vec![x], nested: true };
        let last = inner.steps(3).and_then(|()| inner.c.b.cast(inner.values[inner.values.len() - 1], F32));
        std::mem::swap(b, &mut self.c.b);
        b.along(last?, 0, 1)
    }

    fn control(&mut self, x: Value, axis: usize) -> Drawn {
        let (size, state, choice) = (self.c.b.axis_size(x, axis)?, self.c.rng.clone(), self.c.rng.u8(..3));
        if choice == 0 {
            let numbers = self.fresh(&[size])?;
            let flags = self.c.b.less(0, numbers)?;
            let kept = self.c.b.true_positions(flags)?;
            return self.c.b.take(x, axis, kept);
        }
        let mut b = std::mem::replace(&mut self.c.b, precast_graph::Builder::rebuilding());
        let results = match choice {
            1 => b.branch(self.symbols[0].modulo(2), |b, _| Ok::<_, Error>(vec![self.body(b, x)?])),
            _ => b.repeat(self.symbols[1].lesser(3), false, &[x], |b, _, carried| {
                // A round may be built again, and must then be the same.
                self.c.rng = state.clone();
                let (next, stacked) = (b.reverse(carried[0], axis)?, self.body(b, carried[0])?);
                Ok(vec![next, stacked])
            }),
        };
        self.c.b = b;
        Ok(self.pick(&results?))
    }

    fn steps(&mut self, count: usize) -> Result<(), Error> {
        for _ in 0..count {
            let value = self.step()?;
            // A size that a node binds is taken to be as great as the others.
            let at_most = self.c.b.ty(value).elements().substitute(&|_| Some(18.into()));
            if at_most.known_at_most(MOST_ELEMENTS) {
                self.values.push(value);
            }
        }
        Ok(())
    }
}

fn draw(c: &mut Case, seed: u64) -> Result<Vec<Value>, Error> {
    c.rng.seed(seed);
    let symbols = SYMBOLS.map(|values| c.symbol(&values));
    let anchor = c.input(I32, &symbols);
    let mut drawer = Drawer { c, symbols, values: vec![anchor], nested: false };
    let shape: Vec<_> = (0..=seed % 4).map(|_| drawer.size()).collect();
    let first = drawer.fresh(&shape)?;
    drawer.values.push(first);
    drawer.steps(STEPS)?;
    let last = drawer.values.len() - 1;
    Ok((0..=last).filter(|&n| n == last || drawer.c.rng.u8(..5) == 0).map(|n| drawer.values[n]).collect())
}

#[test]
fn seeded_graphs_of_every_primitive() {
    let seeds = std::env::var("PRECAST_TEST_SEEDS").unwrap_or("0..36".into());
    let (first, end) = seeds.split_once("..").expect("seeds are FIRST..END");
    let seeds: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap()).collect();
    for (batch, level) in seeds.chunks(12).zip(EVERY_LEVEL.iter().cycle()) {
        let mut suite = Suite::default();
        suite.options.direct = true;
        batch.iter().for_each(|&seed| suite.add(format!("seed {seed}"), |c| draw(c, seed)));
        println!("seeds {batch:?} on {level}");
        suite.check(&[level]);
    }
}
