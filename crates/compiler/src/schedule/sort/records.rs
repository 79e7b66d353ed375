//! Puts keys in order, with the positions that they came from. No branch depends on a key.

use precast_kernel::{Array, Builder, Compare, Type, Value};
use precast_tensor::{DType, MAX_EXTENT, Size};

pub const POSITION: Type = Type::scalar(DType::I32);

/// Up to this many vectors of keys, it is quicker for each key to count those before it than to merge.
const MOST_COUNTED: usize = 64;

/// Records are read in blocks of this many, which is a multiple of every machine's lanes.
pub const BLOCK: usize = 16;

/// Keys and the positions that they came from. Each array has two halves, and then one element that
/// a merge may read from an exhausted run.
pub struct Records {
    pub keys: Array,
    pub positions: Array,
    pub key: Type,
    /// How many keys a vector has.
    pub width: usize,
    /// How many records a half has room for.
    pub half: Size,
}

impl Records {
    /// Room in scratch memory for so many records.
    pub fn new(b: &mut Builder, key: DType, width: usize, most: &Size) -> Self {
        let half = most.round_up(BLOCK);
        let [keys, positions] = [key, POSITION.dtype].map(|dtype| b.local(dtype, &half * 2 + 1));
        Self { keys, positions, key: Type::scalar(key), width, half }
    }

    pub fn vector(&self) -> Type {
        Type::vector(self.key.dtype, self.width)
    }

    pub fn load(&self, b: &mut Builder, offset: &Size) -> [Value; 2] {
        [b.load(self.key, self.keys, offset), b.load(POSITION, self.positions, offset)]
    }

    pub fn store(&self, b: &mut Builder, offset: &Size, [key, position]: [Value; 2]) {
        b.store(self.keys, offset, key);
        b.store(self.positions, offset, position);
    }

    /// Sorts the first `length` records, stably, and gives the offset at which they then start.
    pub fn sort(&self, b: &mut Builder, length: &Size) -> Size {
        let is_short = b.size_less(length, if self.width > 1 { MOST_COUNTED * self.width + 1 } else { 0 });
        let one = b.size(1);
        let side = b.variable(one);
        b.branch(is_short, |b, is_short| match is_short {
            true => self.count_ranks(b, length),
            false => {
                let passes = self.merge_runs(b, length);
                let last = b.size(passes.modulo(2));
                b.assign(side, last);
            }
        });
        let side = b.read(side);
        b.index_from(side, 2) * &self.half
    }

    /// Moves each record into the second half, as far on as there are records that go before it.
    fn count_ranks(&self, b: &mut Builder, length: &Size) {
        let (width, counts) = (self.width, Type::vector(POSITION.dtype, self.width));
        let staging = b.private(counts.dtype, width);
        b.repeat(length.ceil_div(width), |b, vector| {
            let first = vector * width;
            let (own, used) = (b.load(self.vector(), self.keys, &first), (length - &first).lesser(width));
            let zero = b.constant(counts, 0);
            let ranks = b.variable(zero);
            let count = |b: &mut Builder, holds: Value| {
                let step = b.convert(holds, counts.dtype);
                b.update(ranks, |b, ranks| b.add(ranks, step));
            };
            let others = [
                (0.into(), first.clone(), Compare::LessOrEqual),
                (first.clone(), length - &first, Compare::Less),
            ];
            for (start, keys, precedes) in others {
                b.repeat(keys, |b, n| {
                    let other = b.load(self.key, self.keys, n + &start);
                    let holds = b.compare(precedes, other, own);
                    count(b, holds);
                });
            }
            // Within the vector, a tie counts only for the later lanes.
            b.repeat(&used, |b, lane| {
                let (other, lane) = (b.load(self.key, self.keys, &first + &lane), b.size(lane));
                let (lane, lanes) = (b.convert(lane, counts.dtype), b.lane_numbers(counts));
                let (is_tied, is_later) = (b.equal(other, own), b.less(lane, lanes));
                let holds = b.and(is_tied, is_later);
                count(b, holds);
            });
            let ranks = b.read(ranks);
            b.store(staging, 0, ranks);
            b.repeat(&used, |b, lane| {
                let (rank, record) = (b.load(POSITION, staging, &lane), self.load(b, &(lane + &first)));
                let rank = b.index_from(rank, length);
                self.store(b, &(rank + &self.half), record);
            });
        });
    }

    /// Merges ever longer runs, to and fro between the halves, and says how many passes that takes.
    fn merge_runs(&self, b: &mut Builder, length: &Size) -> Size {
        let passes = b.hoisted(std::slice::from_ref(length), |b| doublings(b, length));
        let half = |pass: &Size| pass.modulo(2) * &self.half;
        b.repeat(&passes, |b, pass| {
            let exponent = b.size(&pass);
            let width = b.shl(1, exponent);
            let width = b.index_from(width, length);
            b.repeat(length.ceil_div(&width * 2), |b, pair| {
                let start = pair * &width * 2;
                let bounds = [0, 1, 2].map(|runs| (&start + &width * runs).lesser(length));
                self.merge(b, &bounds, length, [half(&pass), half(&(&pass + 1))]);
            });
        });
        passes
    }

    /// Merges two neighbouring runs from one half into the other.
    /// The left run wins ties, which keeps the sort stable.
    fn merge(&self, b: &mut Builder, [start, middle, end]: &[Size; 3], length: &Size, [from, to]: [Size; 2]) {
        let [first, left_end, right_end] = [start, middle, end].map(|bound| b.size(bound));
        let heads = [first, left_end].map(|head| b.variable(head));
        b.repeat(end - start, |b, n| {
            let [left, right] = heads.map(|head| b.read(head));
            let [left_key, right_key] = [left, right].map(|head| {
                let head = b.index_from(head, length + 1);
                b.load(self.key, self.keys, head + &from)
            });
            let (is_less, left_is_done) = (b.less(right_key, left_key), b.equal(left, left_end));
            let (is_due, right_goes_on) = (b.or(is_less, left_is_done), b.less(right, right_end));
            let takes_right = b.and(is_due, right_goes_on);
            let (taken, key) =
                (b.select(takes_right, right, left), b.select(takes_right, right_key, left_key));
            let taken = b.index_from(taken, length);
            let position = b.load(POSITION, self.positions, taken + &from);
            self.store(b, &(n + start + &to), [key, position]);

            let right_step = b.convert(takes_right, DType::I64);
            let left_step = b.xor(right_step, 1);
            b.update(heads[0], |b, left| b.add(left, left_step));
            b.update(heads[1], |b, right| b.add(right, right_step));
        });
    }
}

/// How often 1 must be doubled to reach `length`.
fn doublings(b: &mut Builder, length: &Size) -> Size {
    let most = MAX_EXTENT.ilog2() as usize + 1;
    let (zero, length) = (b.size(0), b.size(length));
    let count = b.variable(zero);
    b.repeat(most, |b, exponent| {
        let exponent = b.size(exponent);
        let width = b.shl(1, exponent);
        let falls_short = b.less(width, length);
        let step = b.convert(falls_short, DType::I64);
        b.update(count, |b, count| b.add(count, step));
    });
    let count = b.read(count);
    b.index_from(count, most + 1)
}
