//! Sums of floats whose error does not grow with their length.
//!
//! Each addition to a running sum rounds, and rounds more as the sum grows, until a term no longer
//! changes it at all. So terms are summed in blocks. After each block the sum is *carried* into a
//! total, and the part that the total is too coarse to hold starts the sum of the next block.

use precast_graph::Combine;
use precast_kernel::{Array, Builder, Type, Value, Variable};
use precast_tensor::Size;

use super::{Lanes, maps};

/// The block of a reduction. Whatever its terms, it errs by less than a millionth of their size.
pub const REDUCTION_BLOCK: usize = 32;

/// The block of a product. A carry takes eight instructions, which is then a small part of the work.
pub const PRODUCT_BLOCK: usize = 128;

/// `total + sum` as it is rounded, and exactly what that rounding lost: Knuth's two-sum. Nothing is
/// lost where the result is not finite.
fn carry(b: &mut Builder, total: Value, sum: Value) -> [Value; 2] {
    let rounded = b.add(total, sum);
    let of_sum = b.sub(rounded, total);
    let of_total = b.sub(rounded, of_sum);
    let lost = [b.sub(total, of_total), b.sub(sum, of_sum)];
    let lost = b.add(lost[0], lost[1]);
    let is_number = b.equal(lost, lost);
    [rounded, b.select(is_number, lost, 0.0)]
}

/// Sums in registers, and the loops that add to them a block at a time.
pub struct Blocks {
    /// Each sum with its total. There are none if one block holds all the terms.
    pairs: Vec<[Variable; 2]>,
    block: usize,
}

impl Blocks {
    /// For loops that add to no sum.
    pub const NONE: Self = Self { pairs: Vec::new(), block: 0 };

    /// Lets `body` add so many `terms` to each of the `sums`, in loops that it writes with
    /// [`repeat`](Self::repeat). Sums of integers are exact, and get plain loops.
    pub fn sum(
        b: &mut Builder,
        sums: impl IntoIterator<Item = Variable>,
        (terms, block): (&Size, usize),
        body: impl FnOnce(&mut Builder, &Self),
    ) {
        let mut pairs = Vec::new();
        for sum in sums {
            let ty = b.variable_type(sum);
            if ty.dtype.is_float() && !terms.known_at_most(block) {
                let zero = b.constant(ty, 0);
                pairs.push([sum, b.variable(zero)]);
            }
        }
        let blocks = Self { pairs, block };
        body(b, &blocks);
        for &[sum, _] in &blocks.pairs {
            let whole = blocks.read(b, sum);
            b.assign(sum, whole);
        }
    }

    /// Runs `body` for each index in `0..count`. It adds so many terms `each` time.
    pub fn repeat(
        &self,
        b: &mut Builder,
        count: impl Into<Size>,
        each: impl Into<Size>,
        body: impl FnOnce(&mut Builder, Size),
    ) {
        let (count, each) = (count.into(), each.into());
        if self.pairs.is_empty() || (&count * &each).known_at_most(self.block) {
            return b.repeat(count, body);
        }
        let rounds = (self.block / each.bounds().1.max(1) as usize).max(1);
        b.repeat(count.ceil_div(rounds), |b, number| {
            let follows = b.size_less(0, &number);
            b.when(follows, |b| self.carry(b));
            if rounds == 1 {
                return body(b, number);
            }
            let first = number * rounds;
            let is_whole = count.modulo(rounds).is(0);
            b.repeat(if is_whole { rounds.into() } else { (&count - &first).lesser(rounds) }, |b, round| {
                let index = b.index(first + round, &count);
                body(b, index);
            });
        });
    }

    /// Runs `body` for each index of `shape`. It adds so many terms `each` time.
    pub fn nest(
        &self,
        b: &mut Builder,
        shape: &[Size],
        each: &Size,
        body: &mut dyn FnMut(&mut Builder, &[Size]),
    ) {
        let Some((count, outer)) = shape.split_last() else { return body(b, &[]) };
        self.nest(b, outer, &(count * each), &mut |b, at| {
            self.repeat(b, count, each, |b, index| body(b, &[at, &[index]].concat()));
        });
    }

    /// Runs `body` for the vectors that cover an axis. It adds one term each time.
    pub fn sweep(
        &self,
        b: &mut Builder,
        extent: &Size,
        width: usize,
        mut body: impl FnMut(&mut Builder, &Lanes),
    ) {
        self.repeat(b, extent.floor_div(width), 1, |b, vector| {
            let lanes = Lanes::new(b, extent, vector * width, width);
            body(b, &lanes);
        });
        Lanes::rest(b, extent, (&0.into(), extent), width, body);
    }

    /// All that has been added to `sum` so far.
    pub fn read(&self, b: &mut Builder, sum: Variable) -> Value {
        let latest = b.read(sum);
        let Some(total) = self.total(sum) else { return latest };
        let total = b.read(total);
        b.add(total, latest)
    }

    /// Multiplies all that has been added to `sum` so far.
    pub fn scale(&self, b: &mut Builder, sum: Variable, factor: Value) {
        for part in [sum].into_iter().chain(self.total(sum)) {
            b.update(part, |b, so_far| b.mul(so_far, factor));
        }
    }

    fn total(&self, sum: Variable) -> Option<Variable> {
        self.pairs.iter().find(|pair| pair[0] == sum).map(|pair| pair[1])
    }

    fn carry(&self, b: &mut Builder) {
        for &[sum, total] in &self.pairs {
            let (old, latest) = (b.read(total), b.read(sum));
            let [new, lost] = carry(b, old, latest);
            b.assign(total, new);
            b.assign(sum, lost);
        }
    }
}

/// Runs `body` for each index in `0..count`, with a function that combines one more element with
/// `first` and gives the result so far. The last result is returned.
pub fn scan(
    b: &mut Builder,
    (combine, first): (Combine, Value),
    count: &Size,
    body: impl FnOnce(&mut Builder, Size, &dyn Fn(&mut Builder, Value) -> Value),
) -> Value {
    let result = b.variable(first);
    Blocks::sum(b, (combine == Combine::Sum).then_some(result), (count, REDUCTION_BLOCK), |b, blocks| {
        let take = |b: &mut Builder, element: Value| {
            b.update(result, |b, so_far| maps::combine(b, combine, so_far, element));
            blocks.read(b, result)
        };
        blocks.repeat(b, count, 1, |b, index| body(b, index, &take));
    });
    b.read(result)
}

/// The totals of sums that lie in memory, and to which each round of a loop adds one term.
#[derive(Clone, Copy)]
pub struct Totals {
    array: Array,
}

impl Totals {
    /// Room for so many `elements` of type `ty`, if so many `rounds` need it.
    pub fn new(b: &mut Builder, ty: Type, elements: usize, rounds: &Size) -> Option<Self> {
        (ty.dtype.is_float() && !rounds.known_at_most(REDUCTION_BLOCK))
            .then(|| Self { array: b.local(ty.dtype, elements) })
    }

    /// Runs `body` if a carry is due after `round`, which is one of so many `rounds`.
    pub fn when_due(
        self,
        b: &mut Builder,
        (round, rounds): (&Size, &Size),
        body: impl FnOnce(&mut Builder, Carry),
    ) {
        let (is_first, is_last) = (b.size_less(round, REDUCTION_BLOCK), b.size_less(rounds - 2, round));
        let ends_block = b.size_less((round + 1).modulo(REDUCTION_BLOCK), 1);
        let is_long = b.size_less(REDUCTION_BLOCK, rounds);
        let ends = b.or(ends_block, is_last);
        let is_due = b.and(is_long, ends);
        b.when(is_due, |b| body(b, Carry { totals: self.array, is_first, is_last }));
    }
}

/// A carry into [`Totals`].
#[derive(Clone, Copy)]
pub struct Carry {
    totals: Array,
    is_first: Value,
    is_last: Value,
}

impl Carry {
    /// Carries `sum` into the total at `address`, which is first multiplied by `decay`. Gives what
    /// the sum goes on from, or after the last round, the whole of it.
    pub fn take(self, b: &mut Builder, sum: Value, address: &Size, decay: Option<Value>) -> Value {
        let stored = b.load(b.ty(sum), self.totals, address);
        let stored = decay.map_or(stored, |decay| b.mul(stored, decay));
        let old = b.select(self.is_first, 0.0, stored);
        let [new, lost] = carry(b, old, sum);
        b.store(self.totals, address, new);
        b.select(self.is_last, new, lost)
    }
}
