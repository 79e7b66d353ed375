//! Graphs of every primitive, whose values are shared and whose sizes may be symbolic or 0.

use precast_graph::{Binary, Combine, Compare, Coordinate, Error, Map, Rounding, Unary, Value, Window};
use precast_tensor::DType::{self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
use precast_tensor::Size;

use super::values::Values;
use crate::attention::softmax;
use crate::shape;
use crate::suite::Case;

type Drawn = Result<Value, Error>;

const MOST_ELEMENTS: i64 = 20_000;

/// The values of the symbols in successive runs.
pub const SYMBOLS: [[usize; 4]; 2] = [[3, 1, 18, 0], [5, 2, 4, 1]];

#[rustfmt::skip]
const FUNCTIONS: [Unary; 25] = {
    use Unary::*;
    [Neg, Abs, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Sigmoid, Erf, Gelu, Sin, Cos, Tan, Asin, Acos, Atan,
     Sinh, Cosh, Tanh, Asinh, Acosh, Atanh]
};

/// What kind of graph is drawn.
pub enum Plan {
    /// Every number is whole and small, so no order of summation changes a result.
    Whole,
    /// Numbers of every kind.
    Wide,
    /// The same, without branches and loops. It keeps what it was able to tell about sizes.
    Recorded(Vec<bool>),
    /// A recorded graph again, with its symbols fixed as they are in this run.
    Fixed(std::vec::IntoIter<bool>, usize),
}

struct Drawer<'a> {
    c: &'a mut Case,
    plan: &'a mut Plan,
    symbols: [Size; 2],
    values: Vec<Value>,
    /// Whether this is the body of a branch or a loop, which can have no new input.
    nested: bool,
}

impl Drawer<'_> {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.c.rng.usize(..items.len())].clone()
    }

    fn is_whole(&self) -> bool {
        matches!(self.plan, Plan::Whole)
    }

    /// Each choice that depends on sizes goes through here, so that fixing them changes none.
    fn knows(&mut self, fact: bool) -> bool {
        match self.plan {
            Plan::Recorded(facts) => facts.push(fact),
            Plan::Fixed(facts, _) => return facts.next().unwrap(),
            _ => {}
        }
        fact
    }

    fn size(&mut self) -> Size {
        match self.c.rng.u8(..4) {
            0 => self.pick(&self.symbols.clone()),
            _ => self.pick(&[1, 2, 3, 4, 7, 8, 16, 17, 33]).into(),
        }
    }

    /// A tensor of this type and shape: an input, a constant, an earlier value or a repeated pattern.
    fn fresh(&mut self, dtype: DType, shape: &[Size]) -> Drawn {
        let (values, stored) = match self.is_whole() {
            true => (Values::Small, I32),
            false => (Values::any(&mut self.c.rng), dtype),
        };
        let mut alike = self.values.clone();
        alike.retain(|&x| self.knows(self.c.b.shape(x) == shape));
        let x = match self.c.rng.u8(..3) {
            0 if !alike.is_empty() => self.pick(&alike),
            _ => self.source(values, stored, shape)?,
        };
        let x = if self.is_whole() { self.c.b.cast(x, F32)? } else { x };
        self.c.b.cast(x, dtype)
    }

    fn source(&mut self, values: Values, dtype: DType, shape: &[Size]) -> Drawn {
        let fixed: Option<Vec<_>> = shape.iter().map(|size| Some(size.fixed()? as usize)).collect();
        let is_plain = shape.iter().all(|size| size.fixed().is_some() || self.symbols.contains(size));
        if self.knows(fixed.is_some()) && (self.nested || self.c.rng.bool()) {
            return Ok(values.constant(self.c, dtype, &fixed.unwrap()));
        }
        if self.knows(is_plain) && !self.nested {
            return Ok(values.input(self.c, dtype, shape));
        }
        let (pattern, counted) =
            (values.constant(self.c, dtype, &[11]), self.c.b.iota(shape.iter().product::<Size>())?);
        let wrapped = self.c.b.binary(Binary::Rem, counted, 11)?;
        let repeated = self.c.b.take(pattern, 0, wrapped)?;
        self.c.b.reshape(repeated, shape)
    }

    /// Something that broadcasts against `x`, and has its type.
    fn partner(&mut self, x: Value) -> Drawn {
        let kept = |size| if self.c.rng.u8(..3) == 0 { 1.into() } else { size };
        let shape: Vec<_> = self.c.b.shape(x).into_iter().map(kept).collect();
        self.fresh(self.c.b.dtype(x), &shape)
    }

    /// Integers that no rounding has a say in.
    fn exact(&mut self, shape: &[Size]) -> Drawn {
        if self.is_whole() { self.fresh(F32, shape) } else { self.source(Values::Wide, I32, shape) }
    }

    /// Positions of this shape on an axis of size `extent`, which is not 0.
    fn positions(&mut self, shape: &[Size], extent: &Size) -> Drawn {
        let (numbers, dtype) = (self.exact(shape)?, self.pick(&[I32, I64]));
        let b = &mut self.c.b;
        let extent = b.size_value(extent);
        let (numbers, extent) = (b.cast(numbers, dtype)?, b.cast(extent, dtype)?);
        b.binary(Binary::Rem, numbers, extent)
    }

    fn small(&mut self, x: Value) -> Drawn {
        if !self.is_whole() {
            return Ok(x);
        }
        self.c.b.clamp(x, if self.c.b.dtype(x).is_unsigned() { 0 } else { -9 }, 9)
    }

    fn step(&mut self) -> Drawn {
        let goes_on = self.c.rng.u8(..if self.is_whole() { 2 } else { 6 }) > 0;
        let recent = self.values.len().saturating_sub(if goes_on { 1 } else { 6 });
        let x = self.values[self.c.rng.usize(recent..self.values.len())];
        let axis = self.c.rng.usize(..self.c.b.rank(x));
        match self.c.rng.u8(..if self.is_whole() { 16 } else { 28 }) {
            0..5 => self.view(x, axis),
            5..9 => self.map(x),
            9..12 => self.rows(x, axis),
            12 if !self.is_whole() => self.function(x),
            12..15 => self.product(x),
            15 if self.nested || matches!(self.plan, Plan::Recorded(_) | Plan::Fixed(..)) => Ok(x),
            15 => self.control(x, axis),
            16..19 => self.function(x),
            19..23 => self.arithmetic(x),
            23..26 => self.quantised(x),
            26.. => self.of_a_size(x, axis),
        }
    }

    fn view(&mut self, x: Value, axis: usize) -> Drawn {
        let (mut shape, other, [p, q]) =
            (self.c.b.shape(x), self.size(), [(); 2].map(|()| self.c.rng.usize(..3)));
        let (size, rank) = (shape[axis].clone(), shape.len());
        match self.c.rng.u8(..9) {
            0 if axis + 1 < rank => self.c.b.merge_axes(x, axis..axis + 2),
            1 if rank < 5 && self.knows(size.modulo(p + 2).is(0)) => {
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
                let y = self.fresh(self.c.b.dtype(x), &shape)?;
                self.c.b.concat(&[y, x, y, x, x][p..p + q + 1], axis)
            }
            6 if rank < 5 && self.knows(Size::from(3).known_at_most(&size)) => {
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

    fn function(&mut self, x: Value) -> Drawn {
        let (function, dtype) = (self.pick(&FUNCTIONS), if self.c.b.dtype(x) == F64 { F64 } else { F32 });
        let x = self.c.b.cast(x, dtype)?;
        self.c.b.unary(function, x)
    }

    fn arithmetic(&mut self, x: Value) -> Drawn {
        use Binary::*;
        let (dtype, other) =
            (self.c.b.dtype(x), self.pick(&[F32, F64, I8, U8, I16, U16, I32, U32, I64, U64]));
        let functions = [Add, Sub, Mul, Div, Div, Rem, Pow, And, Or, Xor, Shl, Shr];
        let function = self.pick(&functions[..if dtype.is_float() { 7 } else { 12 }]);
        let y = match self.c.rng.u8(..3) {
            0 => {
                let number =
                    self.pick(&[0.0, 1.0, -1.0, 2.0, 0.5, -0.5, 3.0, 7.0, 31.0, 255.0, 0.1, 1e9, -1e30]);
                self.c.b.full(dtype, &self.c.b.shape(x), number)?
            }
            _ => self.partner(x)?,
        };
        let (x, y) = if self.c.rng.u8(..4) == 0 { (y, x) } else { (x, y) };
        match self.c.rng.u8(..9) {
            0 | 1 => self.c.b.cast(x, other),
            2 => {
                let comparison = self.pick(&[Compare::Equal, Compare::Less, Compare::LessOrEqual]);
                let holds = self.c.b.map(Map::Compare(comparison), &[x, y], Bool)?;
                self.c.b.cast(holds, other)
            }
            3 if dtype.is_integer() => {
                let function = self.pick(&[Unary::Neg, Unary::Abs, Unary::Not]);
                self.c.b.unary(function, x)
            }
            _ => self.c.b.binary(function, x, y),
        }
    }

    /// Codes, or what they stand for, by one of the ways in which models requantise.
    fn quantised(&mut self, x: Value) -> Drawn {
        let (shape, dtype) = (self.c.b.shape(x), self.pick(&[U8, U8, I8, I8, I16, U16, I32]));
        let [scale, factor] = [(); 2].map(|()| Values::Scales.constant(self.c, F32, &[]));
        let zero = Values::Small.constant(self.c, dtype, &[]);
        let real = match self.c.rng.u8(..6) {
            0 => {
                let centre = f64::from(self.c.rng.i32(..) >> self.c.rng.u8(..16));
                let sums = self.source(Values::Around(centre), I32, &shape)?;
                let centred = self.c.b.minus(sums, centre)?;
                let real = self.c.b.cast(centred, F32)?;
                self.c.b.times(real, factor)?
            }
            1 => {
                let (codes, others) = (self.c.b.cast(x, dtype)?, self.fresh(dtype, &shape)?);
                let terms = [(codes, factor), (others, scale)];
                let [a, b] =
                    terms.map(|(codes, scale)| self.c.b.map(Map::Dequantise, &[codes, scale, zero], F32));
                self.c.b.plus(a?, b?)?
            }
            2 => {
                let (rounding, sums) =
                    (self.pick(&[Rounding::Once, Rounding::Twice]), self.c.b.cast(x, I32)?);
                let [multiplier, shift] = [self.c.rng.i32(1 << 30..), self.c.rng.i32(-31..=8)];
                let operands = [sums, self.c.b.scalar(I32, multiplier)?, self.c.b.scalar(I32, shift)?];
                return self.c.b.map(Map::Requantise(rounding), &operands, I32);
            }
            _ => self.c.b.cast(x, F32)?,
        };
        let codes = self.c.b.map(Map::Quantise, &[real, scale, zero], dtype)?;
        if self.c.rng.bool() { Ok(codes) } else { self.c.b.map(Map::Dequantise, &[codes, scale, zero], F32) }
    }

    /// Arithmetic on the size of an axis, which rounds and wraps as any other does.
    fn of_a_size(&mut self, x: Value, axis: usize) -> Drawn {
        let size = if self.c.rng.bool() { self.c.b.axis_size(x, axis)? } else { self.symbols[0].clone() };
        let size = size * self.pick(&[1, 1, 441, 1 << 20, 1_000_003, 715_827_883]);
        let mut value = self.c.b.vector(&[size]);
        for _ in 0..self.c.rng.usize(1..4) {
            let (dtype, number) =
                (self.pick(&[F32, F32, F32, F64, I32, I64, U8]), self.pick(&[3.0, 0.75, 16000.0, 44100.0]));
            let function = self.pick(&[Binary::Mul, Binary::Div, Binary::Add, Binary::Sub]);
            let cast = self.c.b.cast(value, dtype)?;
            value = self.c.b.binary(function, cast, number)?;
            if dtype.is_float() && self.c.rng.u8(..3) == 0 {
                let rounding = self.pick(&[Unary::Floor, Unary::Ceil]);
                value = self.c.b.unary(rounding, value)?;
            }
        }
        let whole = self.c.b.cast(value, I64)?;
        let term = self.c.b.cast(whole, self.c.b.dtype(x))?;
        if self.c.rng.bool() { Ok(whole) } else { self.c.b.plus(x, term) }
    }

    fn rows(&mut self, x: Value, axis: usize) -> Drawn {
        let combines = [Combine::Sum, Combine::Min, Combine::Max, Combine::Sum, Combine::Product];
        let (mut shape, combine) =
            (self.c.b.shape(x), self.pick(&combines[..if self.is_whole() { 3 } else { 5 }]));
        let size = shape[axis].clone();
        shape[axis] = self.size();
        let result = match self.c.rng.u8(..8) {
            0 => self.c.b.scan(combine, x, axis),
            1 => self
                .c
                .b
                .sort(x, self.c.rng.bool())
                .and_then(|order| self.c.b.take_along(x, shape.len() - 1, order)),
            2 if self.knows(Size::from(1).known_at_most(&size)) => {
                let picks = self.positions(&shape[axis..=axis], &size)?;
                self.c.b.take(x, axis, picks)
            }
            3 if self.knows(Size::from(1).known_at_most(&size)) => {
                let (updates, at): (_, Vec<Coordinate>) =
                    (self.fresh(self.c.b.dtype(x), &shape)?, self.c.b.indexed_along(x, axis));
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
        let product = if !self.is_whole() && rank >= 2 && self.c.rng.u8(..5) == 0 {
            self.attention(x, columns)?
        } else if self.knows(is_image) && self.c.rng.bool() {
            let (groups, columns): (Size, _) = match groups {
                0 => (depth.clone(), 1.into()),
                _ => (if self.knows(depth.modulo(groups).is(0)) { groups } else { 1 }.into(), columns),
            };
            let (taps, window) = (self.pick(&[1, 3]), Window { stride: self.pick(&[1, 2]), dilation: 1 });
            let margin = |axis| if axis == 0 || axis == rank - 1 { 0 } else { taps / 2 + 1 };
            let amounts: Vec<_> = (0..rank).map(|axis| (margin(axis).into(), margin(axis).into())).collect();
            let padded = self.c.b.pad(x, &amounts, 0)?;
            let inputs = depth.floor_div(&groups);
            let weights = self
                .fresh(F32, &[vec![groups], vec![taps.into(); rank - 2], vec![inputs, columns]].concat())?;
            self.c.b.conv(padded, weights, &vec![window; rank - 2], F32)?
        } else if rank < 2 {
            self.c.b.unsqueeze(x, 0)?
        } else {
            let batch = if self.c.rng.bool() { &shape[..rank - 2] } else { &[] };
            let weights = self.fresh(F32, &[batch, &[depth, columns]].concat())?;
            let (from, to): (DType, DType) =
                self.pick(&[(F32, F32), (F32, F32), (F32, F32), (I8, I32), (F64, F64)]);
            let turned = self.c.b.move_axis(x, rank - 1, rank - 2)?;
            let right = self.pick(&[weights, weights, turned]);
            let (x, right) = (self.c.b.cast(x, from)?, self.c.b.cast(right, from)?);
            self.c.b.matmul_as(x, right, to)?
        };
        self.small(product)
    }

    /// Attention over so many keys, perhaps scaled, and perhaps with a bias or a mask.
    fn attention(&mut self, queries: Value, count: Size) -> Drawn {
        let (shape, width) = (self.c.b.shape(queries), self.pick(&[1, 3, 16]));
        let (batch, depth) = (&shape[..shape.len() - 2], &shape[shape.len() - 1]);
        let keys = self.fresh(F32, &[batch, &shape![depth, &count]].concat())?;
        let values = self.fresh(F32, &[batch, &shape![count, width]].concat())?;
        let (scores, scale) = (self.c.b.matmul(queries, keys)?, self.pick(&[1.0, 0.125, 0.3, 1e-5]));
        let scores = self.c.b.times(scores, scale)?;
        let (bias, mask) = (self.partner(scores)?, self.pick(&[f64::NEG_INFINITY, f32::MIN.into(), -1e4]));
        let (is_hidden, zero) = (self.c.b.less(bias, 0)?, self.c.b.scalar(F32, 0)?);
        let mask = self.c.b.select(is_hidden, mask, zero)?;
        let added = self.pick(&[zero, bias, mask]);
        let logits = self.c.b.plus(scores, added)?;
        let weights = softmax(&mut self.c.b, logits)?;
        self.c.b.matmul(weights, values)
    }

    /// A few steps from `x` in the builder of a body, as a vector of `f32`.
    fn body(&mut self, b: &mut precast_graph::Builder, x: Value) -> Drawn {
        std::mem::swap(b, &mut self.c.b);
        let mut inner = Drawer {
            c: self.c,
            plan: self.plan,
            symbols: self.symbols.clone(),
            values: vec![x],
            nested: true,
        };
        let last = inner.steps(3).and_then(|()| inner.c.b.cast(inner.values[inner.values.len() - 1], F32));
        std::mem::swap(b, &mut self.c.b);
        b.along(last?, 0, 1)
    }

    fn control(&mut self, x: Value, axis: usize) -> Drawn {
        let (size, state, choice) = (self.c.b.axis_size(x, axis)?, self.c.rng.clone(), self.c.rng.u8(..3));
        if choice == 0 {
            let numbers = self.exact(&[size])?;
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

    fn is_modest(&mut self, shape: &[Size]) -> bool {
        // A size that a node binds is taken to be as great as the others.
        let at_most = shape.iter().product::<Size>().substitute(&|_| Some(18.into()));
        self.knows(at_most.known_at_most(if self.is_whole() { MOST_ELEMENTS } else { MOST_ELEMENTS / 8 }))
    }

    fn steps(&mut self, count: usize) -> Result<(), Error> {
        for _ in 0..count {
            let value = self.step()?;
            if self.is_modest(&self.c.b.shape(value)) {
                self.values.push(value);
            }
        }
        Ok(())
    }
}

pub fn draw(c: &mut Case, plan: &mut Plan, steps: usize) -> Result<Vec<Value>, Error> {
    let symbols = SYMBOLS.map(|values| match *plan {
        Plan::Fixed(_, run) => values[run].into(),
        _ => c.symbol(&values),
    });
    let anchor = c.input(I32, &symbols);
    let mut drawer = Drawer { c, plan, symbols, values: vec![anchor], nested: false };
    let mut shape: Vec<_> = (0..drawer.pick(&[1, 2, 2, 3, 4])).map(|_| drawer.size()).collect();
    while !drawer.is_whole() && !drawer.is_modest(&shape) {
        shape.pop();
    }
    let dtype = if drawer.is_whole() { F32 } else { drawer.pick(&[F32, F32, F32, F32, F32, F64, I32, I64]) };
    let values = if drawer.is_whole() { Values::Small } else { Values::any(&mut drawer.c.rng) };
    let first = values.input(drawer.c, if drawer.is_whole() { I32 } else { dtype }, &shape);
    drawer.values.push(drawer.c.b.cast(first, dtype)?);
    drawer.steps(steps)?;
    let last = drawer.values.len() - 1;
    Ok((1..=last).filter(|&n| n == last || drawer.c.rng.u8(..5) == 0).map(|n| drawer.values[n]).collect())
}
