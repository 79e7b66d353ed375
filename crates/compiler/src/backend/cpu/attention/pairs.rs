//! A block of attention's operands rounded to `bf16`, with two terms of a sum in each word.

use precast_kernel::{Array, Builder, Cache, Type, Value, maths};
use precast_tensor::{DType, Size};

use crate::codegen::{Frame, Lanes};
use crate::index::extended;
use crate::schedule::attention::{Head, Heads};

/// The keys and the values of one block.
#[derive(Clone, Copy)]
pub struct Pairs<'a> {
    heads: &'a Heads<'a>,
    lanes: usize,
    /// A row for each key.
    keys: Array,
    /// A row for each two values, whose elements are paired.
    values: Array,
    /// For each two keys, their weights for each query of a tile.
    pub weights: Array,
}

impl<'a> Pairs<'a> {
    /// Room for so many `keys`, and tiles of so many `queries`.
    pub fn new(b: &mut Builder, heads: &'a Heads<'a>, keys: usize, queries: usize) -> Self {
        let lanes = heads.context.lanes();
        Self {
            heads,
            lanes,
            keys: b.local(DType::U16, keys * heads.depth.next_multiple_of(lanes)),
            values: b.local(DType::I32, keys.div_ceil(2) * heads.width.next_multiple_of(lanes)),
            weights: b.local(DType::I32, keys.div_ceil(2) * queries),
        }
    }

    fn key_at(&self, key: &Size, element: Size) -> Size {
        key * self.heads.depth.next_multiple_of(self.lanes) + element
    }

    fn values_at(&self, pair: &Size, element: &Size) -> Size {
        pair * self.heads.width.next_multiple_of(self.lanes) + element
    }

    /// The two elements of a key that one step takes.
    pub fn key(&self, b: &mut Builder, key: &Size, step: &Size) -> Value {
        b.load(Type::scalar(DType::I32), self.keys, self.key_at(key, step * 2))
    }

    /// One element of two values.
    pub fn values(&self, b: &mut Builder, pair: &Size, element: &Size) -> Value {
        b.load(Type::scalar(DType::I32), self.values, self.values_at(pair, element))
    }

    /// Rounds `count` keys and values from the `first`.
    pub fn stage(&self, frame: &mut Frame, b: &mut Builder, head: &Head, first: &Size, count: &Size) {
        let Heads { attention, keys, depth, width, .. } = *self.heads;
        let mut load =
            |b: &mut Builder, operand, at: &dyn Fn(Size, Size) -> Vec<Size>, key: &Size, lanes: &Lanes| {
                let (array, next_block) =
                    frame.locate(b, operand, &at(first + key + count, lanes.first.clone()));
                b.prefetch(array, next_block, Cache::L2);
                let at = at((first + key).lesser(keys - 1), lanes.position());
                let element = frame.element(b, operand, &at, Some(lanes));
                b.splat(element, lanes.width)
            };
        b.repeat(count, |b, key| {
            Lanes::sweep(b, &depth.into(), (&0.into(), &depth.into()), self.lanes, |b, lanes| {
                let row = load(b, attention.keys, &|key, n| extended(&head.scores, n, key), &key, lanes);
                let rounded = maths::cast(b, row, DType::F32, DType::BF16);
                b.store(self.keys, self.key_at(&key, lanes.first.clone()), rounded);
            });
        });
        b.repeat(count.ceil_div(2), |b, pair| {
            Lanes::sweep(b, &width.into(), (&0.into(), &width.into()), self.lanes, |b, lanes| {
                let at = |key, n| extended(&head.result, key, n);
                let [even, odd] = [0, 1].map(|n| load(b, attention.values, &at, &(&pair * 2 + n), lanes));
                let exists = b.size_less(&pair * 2 + 1, count);
                let odd = b.select(exists, odd, 0.0);
                let both = join(b, [even, odd]);
                b.store(self.values, self.values_at(&pair, &lanes.first), both);
            });
        });
    }
}

/// Two vectors of `f32`, rounded to the halves of one. Ties go away from zero.
pub fn join(b: &mut Builder, pair: [Value; 2]) -> Value {
    let [low, high] = pair.map(|x| {
        let (bits, is_number) = (b.bitcast(x, DType::U32), b.equal(x, x));
        let raised = b.add(bits, 0x8000);
        b.select(is_number, raised, 0x7fc0_0000)
    });
    let (low, high) = (b.shr(low, 16), b.and(high, 0xffff_0000_i64));
    let both = b.or(low, high);
    b.bitcast(both, DType::I32)
}
