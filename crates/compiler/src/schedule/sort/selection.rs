//! Drops the keys that cannot be among the least few, in two passes of vectors.
//!
//! The keys are dealt out to twice as many groups as are wanted. If `k` groups have a least key of
//! at most some bound, so have the `k` least of all. Few others do, even where the keys are in order.

use precast_graph::Combine;
use precast_kernel::{Array, Builder, Type, Value, maths};
use precast_tensor::Size;

use super::records::{BLOCK, POSITION, Records};
use crate::codegen::maps;

/// A row is sorted whole unless it is longer than this, and than so many times what is wanted.
const SHORT: usize = 64;
const LEAST_EXCESS: usize = 4;

/// Given `length` keys, leaves records in the same order that include the `wanted` least, and gives their number.
pub fn keep_least(b: &mut Builder, records: &Records, length: &Size, wanted: &Size) -> Size {
    let keep_all = |b: &mut Builder| {
        b.repeat(length, |b, n| {
            let position = position(b, &n);
            b.store(records.positions, n, position);
        });
    };
    let is_long = b.size_less((wanted * LEAST_EXCESS).greater(SHORT), length);
    if wanted == length || b.constant_bits(is_long) == Some(0) {
        keep_all(b);
        return length.clone();
    }
    let all = b.size(length);
    let kept = b.variable(all);
    b.branch(is_long, |b, is_long| match is_long {
        true => {
            let groups = (wanted * 2).greater(1).round_up(BLOCK);
            let minima = minima(b, records, length, &groups);
            let bound = nth_least(b, records, (minima, &groups), wanted);
            let count = keep_within(b, records, length, wanted, bound);
            b.assign(kept, count);
        }
        false => keep_all(b),
    });
    let kept = b.read(kept);
    b.index_from(kept, &records.half + 1)
}

fn position(b: &mut Builder, n: &Size) -> Value {
    let n = b.size(n);
    b.convert(n, POSITION.dtype)
}

/// The least key of each group. What is left after the last whole round of dealing goes to none.
fn minima(b: &mut Builder, records: &Records, length: &Size, groups: &Size) -> Array {
    let (ty, minima) = (records.vector(), b.local(records.key.dtype, groups));
    b.repeat(groups.floor_div(BLOCK), |b, block| {
        let greatest = maps::identity(b, Combine::Min, ty);
        let start = |lane| (&block * BLOCK + lane, b.variable(greatest));
        let vectors: Vec<_> = (0..BLOCK).step_by(ty.lanes).map(start).collect();
        b.repeat(length.floor_div(groups), |b, round| {
            for (group, least) in &vectors {
                let keys = b.load(ty, records.keys, &round * groups + group);
                b.update(*least, |b, least| b.min(least, keys));
            }
        });
        for (group, least) in vectors {
            let least = b.read(least);
            b.store(minima, group, least);
        }
    });
    minima
}

/// The `n`th least of `count` keys, counting from 1. It is found a bit at a time.
fn nth_least(b: &mut Builder, records: &Records, (keys, count): (Array, &Size), n: &Size) -> Value {
    let (ty, bits) = (records.vector(), records.key.dtype.bytes() * 8);
    let (least, n) = (maps::identity(b, Combine::Max, records.key), position(b, n));
    let found = b.variable(least);
    b.repeat(bits, |b, round| {
        let bit = b.size(Size::from(bits - 1) - round);
        let bit = b.convert(bit, ty.dtype);
        let (so_far, step) = (b.read(found), b.shl(1, bit));
        let (candidate, zero) = (b.add(so_far, step), b.constant(Type::vector(POSITION.dtype, ty.lanes), 0));
        let below = b.variable(zero);
        b.repeat(count.floor_div(ty.lanes), |b, vector| {
            let keys = b.load(ty, keys, vector * ty.lanes);
            let is_below = b.less(keys, candidate);
            let step = b.convert(is_below, POSITION.dtype);
            b.update(below, |b, below| b.add(below, step));
        });
        let below = b.read(below);
        let below = maths::fold_lanes(b, below, |b, x, y| b.add(x, y));
        let are_too_few = b.less(below, n);
        let next = b.select(are_too_few, candidate, so_far);
        b.assign(found, next);
    });
    b.read(found)
}

/// Moves the keys of at most `bound` to the front, with their positions, and gives their number.
fn keep_within(b: &mut Builder, records: &Records, length: &Size, wanted: &Size, bound: Value) -> Value {
    let (ty, blocks) = (records.vector(), length.ceil_div(BLOCK));
    // What fills the last block may be kept, but comes after every real key.
    let greatest = maps::identity(b, Combine::Min, records.key);
    b.repeat(&blocks * BLOCK - length, |b, n| b.store(records.keys, n + length, greatest));

    let (zero, wanted, lower) = (b.size(0), b.size(wanted), b.sub(bound, 1));
    let (kept, limit, lower) = (b.variable(zero), b.variable(bound), b.min(lower, bound));
    b.repeat(blocks, |b, block| {
        let first = block * BLOCK;
        let vectors: Vec<_> =
            (0..BLOCK).step_by(ty.lanes).map(|n| b.load(ty, records.keys, &first + n)).collect();
        let least = vectors[1..].iter().fold(vectors[0], |least, &keys| b.min(least, keys));
        let (least, most) = (maths::fold_lanes(b, least, |b, x, y| b.min(x, y)), b.read(limit));
        let has_any = b.less_or_equal(least, most);
        b.when(has_any, |b| {
            b.repeat(BLOCK, |b, n| {
                let (key, free) = (b.load(records.key, records.keys, &first + &n), b.read(kept));
                let (record, place) = ([key, position(b, &(n + &first))], b.index_from(free, &records.half));
                records.store(b, &place, record);
                let is_kept = b.less_or_equal(key, most);
                let step = b.convert(is_kept, b.ty(free).dtype);
                b.update(kept, |b, kept| b.add(kept, step));
            });
            // Once there are enough, a key that equals the bound would lose to them all.
            let count = b.read(kept);
            let needs_more = b.less(count, wanted);
            let next = b.select(needs_more, bound, lower);
            b.assign(limit, next);
        });
    });
    b.read(kept)
}
