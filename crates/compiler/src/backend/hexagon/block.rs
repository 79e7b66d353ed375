//! A term for 128 neighbouring elements, in kernel IR: one vector of bytes, or four of words.

use std::collections::HashMap;
use std::rc::Rc;

use bytes::Bytes;
use precast_kernel::{Access, Binary, Builder, TargetOp, Type, Value};
use precast_tensor::{DType, Size, Symbol};

use super::channels::Channels;
use super::lanes::{self, Order};
use super::term::{Kind, Node, Stream, Term, half};
use super::{VECTOR_BYTES, WORDS, aligned_constant, unrolled_nest};
use crate::codegen::{Frame, Memory};

/// A reduction of up to this many elements is unrolled.
const UNROLLED: usize = 16;

/// How a stream moves along a line.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Not at all.
    Still,
    /// By an element for each.
    Dense,
    /// It takes this many bytes, and then skips as many.
    Alternate(usize),
}

/// The constants of a sweep, each as a vector for each phase.
pub struct Tables {
    phases: usize,
    known: HashMap<Vec<i32>, Memory>,
}

impl Tables {
    pub fn new(phases: usize) -> Self {
        Self { phases, known: HashMap::new() }
    }
}

#[derive(Clone, Copy)]
enum Vectors {
    /// In the order of memory. They stay bytes for as long as the operations allow.
    Bytes(Value),
    Words([Value; 4]),
}

pub struct Block<'a, 'b> {
    frame: &'b mut Frame<'a>,
    tables: &'b mut Tables,
    /// Where a stream's line starts, and how it goes on.
    locate: &'b dyn Fn(&Stream) -> (Size, Pace),
    /// The first element's position in the line, and how many there are if not 128.
    first: Size,
    count: Option<&'b Size>,
    phase: &'b Size,
    order: Order,
    /// Where the reductions around the term that is being written have got to.
    folding: Vec<(Symbol, Size)>,
    known: HashMap<*const Node, Vectors>,
}

impl<'a, 'b> Block<'a, 'b> {
    pub fn new(
        frame: &'b mut Frame<'a>,
        tables: &'b mut Tables,
        locate: &'b dyn Fn(&Stream) -> (Size, Pace),
        (first, count): (Size, Option<&'b Size>),
        phase: &'b Size,
    ) -> Self {
        let (folding, known) = Default::default();
        Self { frame, tables, locate, first, count, phase, order: Order::Runs, folding, known }
    }

    pub fn store(mut self, b: &mut Builder, mut term: &Term, destination: &Stream) {
        if term.members().iter().any(|member| matches!(member.kind(), Kind::Taps(_))) {
            self.order = Order::Dealt;
        }
        let start = (self.locate)(destination).0 + &self.first;
        if destination.dtype == DType::I32 {
            let words = self.words(b, term);
            for (n, words) in lanes::in_runs(b, words, self.order).into_iter().enumerate() {
                let access = part(destination, &start, self.count, n * WORDS, WORDS);
                access.into_iter().for_each(|access| b.store_some(access, words));
            }
            return;
        }
        // Packing saturates, and so does the outermost clamps.
        let (least, most) = destination.dtype.integer_range().expect("it is a byte");
        for (clamp, end) in [(Binary::Min, most), (Binary::Max, least)].repeat(2) {
            let idle = term.with_constant(clamp).filter(|(_, limit)| limit.uniform() == Some(end as i64));
            term = idle.map_or(term, |(x, _)| x);
        }
        let bytes = match self.evaluate(b, term) {
            Vectors::Bytes(bytes) if b.ty(bytes).dtype == destination.dtype => bytes,
            _ => {
                let words = self.words(b, term);
                lanes::narrow(b, words, destination.dtype, self.order)
            }
        };
        b.store_some(Access { array: destination.array, offset: start, count: self.count.cloned() }, bytes);
    }

    fn evaluate(&mut self, b: &mut Builder, term: &Term) -> Vectors {
        if let Some(&known) = self.known.get(&Rc::as_ptr(&term.0)) {
            return known;
        }
        let vectors = match term.kind() {
            Kind::Constant(numbers) => Vectors::Words(self.constant(b, numbers)),
            Kind::Load(stream) => self.load(b, stream),
            Kind::Taps(taps) => Vectors::Words(self.taps(b, taps)),
            Kind::Fold(op, axes, x) => self.fold(b, *op, axes, x),
            Kind::Binary(op, x, y) => self.binary(b, *op, [x, y], term),
            Kind::MulHigh(x, y) => self.each(b, [x, y], |b, x, y| b.target_op(TargetOp::MulHigh, &[x, y])),
            Kind::RoundAway(x, shift) => Vectors::Words(self.round_away(b, x, shift)),
            Kind::Less(x, y) => self.each(b, [x, y], |b, x, y| {
                let (holds, all) = (b.less(x, y), b.operand(-1, b.ty(x)));
                b.select(holds, all, 0)
            }),
        };
        self.known.insert(Rc::as_ptr(&term.0), vectors);
        vectors
    }

    fn words(&mut self, b: &mut Builder, term: &Term) -> [Value; 4] {
        match self.evaluate(b, term) {
            Vectors::Bytes(bytes) => lanes::widen(b, bytes, self.order),
            Vectors::Words(words) => words,
        }
    }

    fn each(
        &mut self,
        b: &mut Builder,
        operands: [&Term; 2],
        function: impl Fn(&mut Builder, Value, Value) -> Value,
    ) -> Vectors {
        let [x, y] = operands.map(|operand| self.words(b, operand));
        Vectors::Words(std::array::from_fn(|n| function(b, x[n], y[n])))
    }

    fn binary(&mut self, b: &mut Builder, op: Binary, [x, y]: [&Term; 2], result: &Term) -> Vectors {
        if let (Vectors::Bytes(bytes), Some(number)) =
            (self.evaluate(b, x), y.constant().and_then(Channels::uniform))
        {
            let dtype = b.ty(bytes).dtype;
            let (least, most) = dtype.integer_range().expect("it is a byte");
            match (op, dtype, number) {
                (Binary::Add, DType::I8, 128) | (Binary::Add, DType::U8, -128) => {
                    let flipped = b.xor(bytes, 128);
                    return Vectors::Bytes(
                        b.bitcast(flipped, if number > 0 { DType::U8 } else { DType::I8 }),
                    );
                }
                (Binary::Min | Binary::Max, ..)
                    if result.lies_in(least as i64, most as i64)
                        && (least..=most).contains(&number.into()) =>
                {
                    return Vectors::Bytes(b.binary(op, bytes, number));
                }
                _ => {}
            }
        }
        match op {
            Binary::Mul if x.lies_in(0, 0xffff) => {
                self.each(b, [y, x], |b, y, x| b.target_op(TargetOp::MulHalf, &[y, x]))
            }
            _ => self.each(b, [x, y], |b, x, y| b.binary(op, x, y)),
        }
    }

    /// Taking 1 from a negative number first turns rounding half up into rounding away from zero.
    fn round_away(&mut self, b: &mut Builder, x: &Term, shift: &Channels<i64>) -> [Value; 4] {
        let is_shifted = shift.map(|shift| -i64::from(shift > 0));
        let [halves, shifts, masks] =
            [&half(shift), shift, &is_shifted].map(|numbers| self.constant(b, numbers));
        let x = self.words(b, x);
        std::array::from_fn(|n| {
            let sign = b.shr(x[n], 31);
            let (sign, raised) = (b.and(sign, masks[n]), b.add(x[n], halves[n]));
            let biased = b.add(raised, sign);
            b.shr(biased, shifts[n])
        })
    }

    fn constant(&mut self, b: &mut Builder, numbers: &Channels<i64>) -> [Value; 4] {
        std::array::from_fn(|quarter| self.table(b, quarter, |position| numbers.at(position) as i32))
    }

    /// One of the four vectors of words, given the word for each position of a line.
    fn table(&mut self, b: &mut Builder, quarter: usize, word: impl Fn(usize) -> i32) -> Value {
        let position = |n: usize| n / WORDS * VECTOR_BYTES + self.order.element(quarter, n % WORDS);
        let words: Vec<i32> = (0..self.tables.phases * WORDS).map(|n| word(position(n))).collect();
        let ty = Type::vector(DType::I32, WORDS);
        if words.iter().all(|&word| word == words[0]) {
            return b.operand(words[0], ty);
        }
        let memory = self.tables.known.entry(words).or_insert_with_key(|words| {
            Memory::Constant(words.iter().flat_map(|word| word.to_le_bytes()).collect::<Bytes>())
        });
        let array = aligned_constant(self.frame, b, memory, DType::I32);
        b.load(ty, array, self.phase * WORDS)
    }

    fn load(&mut self, b: &mut Builder, stream: &Stream) -> Vectors {
        let (line, pace) = (self.locate)(stream);
        let line = self.folding.iter().fold(line, |line, (axis, index)| line.with(axis, index));
        let vector = |b: &mut Builder, start: &Size, count: Option<&Size>, n: usize| {
            let ty = Type::vector(stream.dtype, VECTOR_BYTES / stream.dtype.bytes());
            match part(stream, start, count, n * ty.lanes, ty.lanes) {
                Some(access) => b.load_some(ty, access),
                None => b.constant(ty, 0),
            }
        };
        match pace {
            Pace::Still => {
                let element = b.load(Type::scalar(stream.dtype), stream.array, line);
                let word = b.convert(element, DType::I32);
                Vectors::Words([b.splat(word, WORDS); 4])
            }
            Pace::Dense if stream.dtype == DType::I32 => {
                let words = [0, 1, 2, 3].map(|n| vector(b, &(&line + &self.first), self.count, n));
                Vectors::Words(lanes::from_runs(b, words, self.order))
            }
            Pace::Dense => Vectors::Bytes(vector(b, &(line + &self.first), self.count, 0)),
            Pace::Alternate(cell) => {
                let reach = self.count.cloned().unwrap_or(VECTOR_BYTES.into()) * 2 - cell;
                let [low, high] = [0, 1].map(|n| vector(b, &(&line + &self.first * 2), Some(&reach), n));
                Vectors::Bytes(b.shuffle(low, high, (0..VECTOR_BYTES).map(|n| n + n / cell * cell).collect()))
            }
        }
    }

    /// Four taps at a time are shuffled into the bytes of a word, for one dot product.
    fn taps(&mut self, b: &mut Builder, taps: &[(Stream, Channels<i64>)]) -> [Value; 4] {
        let mut sums = [b.constant(Type::vector(DType::I32, WORDS), 0); 4];
        for group in taps.chunks(4) {
            let inputs: Vec<Value> = (group.iter())
                .map(|(stream, _)| match self.load(b, stream) {
                    Vectors::Bytes(bytes) => bytes,
                    Vectors::Words(_) => {
                        unreachable!("the channels of a convolution's input are bytes, side by side")
                    }
                })
                .collect();
            // A lone tap needs no shuffle: each element is already a byte of its own word.
            let words = match inputs[..] {
                [only] => [b.bitcast(only, DType::I32); 4],
                _ => lanes::gather_bytes(b, std::array::from_fn(|n| inputs[n.min(inputs.len() - 1)])),
            };
            for (quarter, sum) in sums.iter_mut().enumerate() {
                let first = if group.len() == 1 { quarter } else { 0 };
                let weights = self.table(b, quarter, |position| {
                    let bytes = group.iter().map(|(_, weights)| i32::from(weights.at(position) as u8));
                    (first..)
                        .zip(bytes)
                        .map(|(byte, weight)| weight << (8 * byte))
                        .fold(0, |word, part| word | part)
                });
                *sum = b.target_op(TargetOp::DotU8I8, &[*sum, words[quarter], weights]);
            }
        }
        sums
    }

    fn fold(&mut self, b: &mut Builder, op: Binary, axes: &[(Symbol, Size)], x: &Term) -> Vectors {
        let (symbols, sizes): (Vec<_>, Vec<_>) = axes.iter().cloned().unzip();
        let mut element = |b: &mut Builder, index: &[Size]| {
            let (outer, known) = (self.folding.len(), std::mem::take(&mut self.known));
            self.folding.extend(symbols.iter().cloned().zip(index.iter().cloned()));
            let element = match self.evaluate(b, x) {
                Vectors::Bytes(bytes) if op != Binary::Add => vec![bytes],
                _ => self.words(b, x).into(),
            };
            self.folding.truncate(outer);
            self.known = known;
            element
        };
        // Taking the first element twice changes no minimum or maximum.
        let firsts = match op {
            Binary::Add => vec![b.constant(Type::vector(DType::I32, WORDS), 0); 4],
            _ => element(b, &vec![0.into(); sizes.len()]),
        };
        let totals: Vec<_> = firsts.into_iter().map(|first| b.variable(first)).collect();
        unrolled_nest(b, &sizes, UNROLLED, &mut |b, index| {
            for (&total, part) in totals.iter().zip(element(b, index)) {
                b.update(total, |b, so_far| b.binary(op, so_far, part));
            }
        });
        let totals: Vec<_> = totals.into_iter().map(|total| b.read(total)).collect();
        totals[..].try_into().map_or(Vectors::Bytes(totals[0]), Vectors::Words)
    }
}

/// The `width` elements from `skipped` on, of the `count` at `start`, unless none of them can exist.
fn part(stream: &Stream, start: &Size, count: Option<&Size>, skipped: usize, width: usize) -> Option<Access> {
    let count = count.map(|count| (count - skipped).greater(0).lesser(width));
    count.as_ref().is_none_or(|count| !count.is(0)).then(|| Access {
        array: stream.array,
        offset: start + skipped,
        count,
    })
}
