//! Sorts on a wide GPU, where it is quicker for each element to count those that come before it than
//! for one work-item to merge. One kernel so sorts blocks of a row, and another searches in them.

use precast_graph as graph;
use precast_kernel::{Array, Builder, Type, Unary, Value};
use precast_tensor::{DType, Size};

use super::grid::{Clamped, ITEMS, each_item, each_workgroup};
use crate::codegen::{Context, Frame, Launch, Storage, Temporaries};
use crate::index;
use crate::schedule::sort::{in_row, key_type, ordinal};

/// How many keys one workgroup sorts, with a work-item for each.
const BLOCK: usize = 256;

const POSITION: Type = Type::scalar(DType::I32);

/// The dispatches for the positions that put each row of the operand in order.
pub fn schedule(
    context: &Context,
    root: graph::Value,
    descending: bool,
    temporaries: Temporaries,
) -> Vec<Launch> {
    let operand = &context.graph[context.graph[root].inputs[0]].ty;
    let (length, rows) = operand.shape.split_last().expect("a sort has an axis");
    let (key, wanted) = (Type::scalar(key_type(operand.dtype)), &context.graph[root].ty.shape[rows.len()]);
    let (sort, result) = (Sort { context, root, rows, length, wanted, key }, context.storage(root));
    if length.known_at_most(BLOCK) {
        return vec![sort.blocks(descending, None, result)];
    }
    let [keys, positions] =
        [key, POSITION].map(|ty| temporaries(&graph::Type { dtype: ty.dtype, shape: operand.shape.clone() }));
    vec![sort.blocks(descending, Some(&keys), &positions), sort.merge(&keys, &positions)]
}

struct Sort<'a> {
    context: &'a Context<'a>,
    root: graph::Value,
    rows: &'a [Size],
    length: &'a Size,
    /// How many positions of each row the result has.
    wanted: &'a Size,
    key: Type,
}

impl Sort<'_> {
    /// Puts the keys of each block in order, with the positions that they came from.
    fn blocks(&self, descending: bool, keys: Option<&Storage>, positions: &Storage) -> Launch {
        let (length, operand) = (self.length, self.context.graph[self.root].inputs[0]);
        let block = length.fixed().map_or(BLOCK, |length| (length as usize).next_power_of_two().min(BLOCK));
        let (count, down): (Size, _) = (self.rows.iter().product(), (ITEMS / block).max(1));
        let (mut frame, groups) =
            (Frame::new(self.context, Some(self.root)), [count.ceil_div(down), length.ceil_div(block)]);
        let written = each_workgroup(&mut frame, &groups, [block, down], |frame, b, group, item| {
            let (row, start) = (Clamped::new(b, &count, &(&group[0] * down + &item.y), 1), &group[1] * block);
            let (own, outer) = (
                Clamped::new(b, length, &(&start + &item.x), 1),
                index::unflatten(&row.lanes.first, self.rows),
            );
            let element = frame.element(b, operand, &in_row(&outer, &own.lanes.first), None);
            let (ascending, shared) = (ordinal(b, element), b.shared(self.key.dtype, block * down));
            let key = if descending { b.unary(Unary::Not, ascending) } else { ascending };
            b.store(shared, &item.y * block + &item.x, key);
            b.barrier();

            let exists = b.and(row.exists, own.exists);
            b.when(exists, |b| {
                let zero = b.constant(POSITION, 0);
                let rank = b.variable(zero);
                b.repeat((length - &start).lesser(block), |b, n| {
                    let (is_earlier, other) =
                        (b.size_less(&n, &item.x), b.load(self.key, shared, &item.y * block + n));
                    let comes_first = precedes(b, other, is_earlier, key);
                    let step = b.convert(comes_first, POSITION.dtype);
                    b.update(rank, |b, rank| b.add(rank, step));
                });
                let (rank, position) = (b.read(rank), b.size(&own.lanes.first));
                let place = b.index_from(rank, block) + &start;
                let is_wanted = b.size_less(&place, if keys.is_some() { length } else { self.wanted });
                let position = b.convert(position, positions.dtype);
                for (storage, value) in
                    keys.map(|keys| (keys, key)).into_iter().chain([(positions, position)])
                {
                    let array = frame.bind(b, &storage.memory, storage.dtype, true);
                    b.when(is_wanted, |b| b.store(array, storage.address(&in_row(&outer, &place)), value));
                }
            });
        });
        written.finish(frame, "sort")
    }

    /// Moves each position on by the keys of other blocks that come before its own.
    fn merge(&self, keys: &Storage, positions: &Storage) -> Launch {
        let (length, result) = (self.length, self.context.storage(self.root));
        let mut frame = Frame::new(self.context, Some(self.root));
        let written = each_item(&mut frame, &in_row(self.rows, length), |frame, b, at| {
            let (own, outer) = at.split_last().expect("a sort has an axis");
            let own = b.index(own.clone(), length);
            let [key_array, position_array] =
                [keys, positions].map(|from| frame.bind(b, &from.memory, from.dtype, false));
            let (key, rank) = (b.load(self.key, key_array, keys.address(&at)), b.size(own.modulo(BLOCK)));
            let rank = b.variable(rank);
            b.repeat(length.ceil_div(BLOCK) - 1, |b, n| {
                let is_earlier = b.size_less(&n, own.floor_div(BLOCK));
                let block = b.index(own.floor_div(BLOCK).less_than(&n + 1) + n, length.ceil_div(BLOCK));
                let (start, count) =
                    (keys.address(&in_row(outer, &(&block * BLOCK))), (length - block * BLOCK).lesser(BLOCK));
                let found = self.search(b, (key_array, &start, &count), is_earlier, key);
                b.update(rank, |b, rank| b.add(rank, found));
            });
            let (rank, position) = (b.read(rank), b.load(POSITION, position_array, positions.address(&at)));
            let (rank, position) = (b.index_from(rank, length), b.convert(position, result.dtype));
            let array = frame.bind(b, &result.memory, result.dtype, true);
            let is_wanted = b.size_less(&rank, self.wanted);
            b.when(is_wanted, |b| b.store(array, result.address(&in_row(outer, &rank)), position));
        });
        written.finish(frame, "sort_merge")
    }

    /// How many of the `count` sorted keys from `start` come before `key`.
    fn search(
        &self,
        b: &mut Builder,
        (keys, start, count): (Array, &Size, &Size),
        is_earlier: Value,
        key: Value,
    ) -> Value {
        let count = b.size(count);
        let [count, none] = [b.convert(count, POSITION.dtype), b.constant(POSITION, 0)];
        let found = (0..=BLOCK.ilog2()).rev().fold(none, |found, power| {
            let more = b.add(found, 1 << power);
            let more = b.min(more, count);
            let last = b.sub(more, 1);
            let last = b.index_from(last, BLOCK);
            let other = b.load(self.key, keys, start + last);
            let comes_first = precedes(b, other, is_earlier, key);
            b.select(comes_first, more, found)
        });
        b.convert(found, DType::I64)
    }
}

/// Whether `other` goes before `key`. Of equal keys the earlier does, which keeps the sort stable.
fn precedes(b: &mut Builder, other: Value, is_earlier: Value, key: Value) -> Value {
    let (is_less, is_equal) = (b.less(other, key), b.equal(other, key));
    let wins_tie = b.and(is_equal, is_earlier);
    b.or(is_less, wins_tie)
}
