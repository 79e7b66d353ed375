//! Finds the first positions of each row in sorted order. Elements become integer keys, those that
//! cannot be among the first are dropped, and the rest are sorted.

mod records;
mod selection;

use precast_graph as graph;
use precast_kernel::{Builder, Unary, Value};
use precast_tensor::{DType, Size};

use super::tasks::each_task;
use crate::codegen::{Context, Frame, Lanes, Launch, Storage, Temporaries};
use records::{POSITION, Records};

/// About how many times a sort reads each element, for sharing rows among workgroups.
const USUAL_PASSES: usize = 8;

/// With fewer rows than this, long ones are cut into pieces for several cores to select from.
const ENOUGH_TASKS: usize = 64;

/// A piece has at least this many elements, and this many for each that is wanted.
const SHORTEST_PIECE: usize = 8192;
const PIECE_PER_WANTED: usize = 256;

/// The dispatches for the sort `root`.
pub fn schedule(
    context: &Context,
    root: graph::Value,
    descending: bool,
    temporaries: Temporaries,
) -> Vec<Launch> {
    let (node, operand) = (&context.graph[root], &context.graph[context.graph[root].inputs[0]].ty);
    let (wanted, rows) = node.ty.shape.split_last().expect("a sort has an axis");
    let (length, key) = (&operand.shape[rows.len()], key_type(operand.dtype));
    let sort = Sort { context, root, descending, rows, length, wanted, key };

    let for_cores = Size::from(ENOUGH_TASKS).ceil_div(rows.iter().product::<Size>().greater(1));
    let pieces = length.floor_div((wanted * PIECE_PER_WANTED).greater(SHORTEST_PIECE)).lesser(for_cores);
    let is_whole = if context.lanes() == 1 || wanted == length { 1.into() } else { pieces.less_than(2) };
    let mut launches = Vec::from_iter((!is_whole.is(0)).then(|| sort.whole_rows().when(&is_whole)));
    if !is_whole.is(1) {
        let shape = in_row(rows, &(&pieces * wanted));
        let best =
            [key, POSITION.dtype].map(|dtype| temporaries(&graph::Type { dtype, shape: shape.clone() }));
        let both = [sort.pieces(&pieces, &best), sort.join(&pieces, &best)];
        launches.extend(both.map(|launch| launch.when(&is_whole.equal_to(0))));
    }
    launches
}

struct Sort<'a> {
    context: &'a Context<'a>,
    root: graph::Value,
    descending: bool,
    rows: &'a [Size],
    length: &'a Size,
    /// How many positions of each row the result has.
    wanted: &'a Size,
    key: DType,
}

impl Sort<'_> {
    fn whole_rows(&self) -> Launch {
        let cost = self.length * USUAL_PASSES;
        each_task(self.context, (self.root, "sort"), self.rows, &cost, |frame, b, row| {
            let records = self.records(b, self.length);
            let start = self
                .arrange(b, &records, self.length, |b, lanes| self.keys(frame, b, &row, &0.into(), lanes));
            b.repeat(self.wanted, |b, n| {
                let [_, position] = records.load(b, &(&start + &n));
                self.conclude(frame, b, &in_row(&row, &n), position);
            });
        })
    }

    /// Stores the keys and the positions of the `best` elements in each piece of a row.
    fn pieces(&self, pieces: &Size, best: &[Storage; 2]) -> Launch {
        let (tasks, longest) = (in_row(self.rows, pieces), self.length.ceil_div(pieces.greater(1)));
        each_task(self.context, (self.root, "sort_pieces"), &tasks, &longest, |frame, b, task| {
            let (piece, row) = task.split_last().expect("a task has a piece");
            let [first, end] = [0, 1].map(|next| ((piece + next) * self.length).floor_div(pieces.greater(1)));
            let (length, first) = (b.index(end - &first, &longest + 1), b.index(first, self.length));
            let records = self.records(b, &longest);
            let start =
                self.arrange(b, &records, &length, |b, lanes| self.keys(frame, b, row, &first, lanes));
            b.repeat(self.wanted, |b, n| {
                let ([key, position], first) = (records.load(b, &(&start + &n)), b.size(&first));
                let first = b.convert(first, POSITION.dtype);
                let at = in_row(row, &(piece * self.wanted + n));
                for (storage, value) in best.iter().zip([key, b.add(position, first)]) {
                    let array = frame.bind(b, &storage.memory, storage.dtype, true);
                    b.store(array, storage.address(&at), value);
                }
            });
        })
    }

    /// Finds the best of the pieces' best. Equal keys still lie in the order of their positions.
    fn join(&self, pieces: &Size, [keys, positions]: &[Storage; 2]) -> Launch {
        let length = pieces * self.wanted;
        each_task(
            self.context,
            (self.root, "sort_join"),
            self.rows,
            &(&length * USUAL_PASSES),
            |frame, b, row| {
                let [key_array, position_array] =
                    [keys, positions].map(|from| frame.bind(b, &from.memory, from.dtype, false));
                let records = self.records(b, &length);
                let start = self.arrange(b, &records, &length, |b, lanes| {
                    b.load_some(
                        records.vector(),
                        lanes.access(key_array, keys.address(&in_row(&row, &lanes.first))),
                    )
                });
                b.repeat(self.wanted, |b, n| {
                    let [_, place] = records.load(b, &(&start + &n));
                    let place = b.index_from(place, &length);
                    let position = b.load(POSITION, position_array, positions.address(&in_row(&row, &place)));
                    self.conclude(frame, b, &in_row(&row, &n), position);
                });
            },
        )
    }

    fn records(&self, b: &mut Builder, most: &Size) -> Records {
        Records::new(b, self.key, self.context.machine.lanes_of(self.key), most)
    }

    /// The keys of some elements of a row, counting from `first`. The least goes first.
    fn keys(&self, frame: &mut Frame, b: &mut Builder, row: &[Size], first: &Size, lanes: &Lanes) -> Value {
        let at = in_row(row, &(first + lanes.position()));
        let elements = frame.element(b, self.context.graph[self.root].inputs[0], &at, Some(lanes));
        let elements = b.splat(elements, lanes.width);
        let ascending = ordinal(b, elements);
        if self.descending { b.unary(Unary::Not, ascending) } else { ascending }
    }

    /// Puts the wanted ones of `length` keys in order among `records`, and gives their offset there.
    fn arrange(
        &self,
        b: &mut Builder,
        records: &Records,
        length: &Size,
        mut keys: impl FnMut(&mut Builder, &Lanes) -> Value,
    ) -> Size {
        Lanes::sweep(b, length, (&0.into(), length), records.width, |b, lanes| {
            let keys = keys(b, lanes);
            b.store(records.keys, &lanes.first, keys);
        });
        let kept = selection::keep_least(b, records, length, self.wanted);
        records.sort(b, &kept)
    }

    fn conclude(&self, frame: &mut Frame, b: &mut Builder, at: &[Size], position: Value) {
        let storage = self.context.storage(self.root);
        let (output, position) =
            (frame.bind(b, &storage.memory, storage.dtype, true), b.convert(position, storage.dtype));
        b.store(output, storage.address(at), position);
    }
}

/// The index of one position of a row.
pub fn in_row(row: &[Size], position: &Size) -> Vec<Size> {
    [row, std::slice::from_ref(position)].concat()
}

pub fn key_type(dtype: DType) -> DType {
    match dtype {
        DType::Bool => DType::U8,
        DType::F32 => DType::I32,
        DType::F64 => DType::I64,
        integer => integer,
    }
}

/// An integer that orders as `x` does, with both zeros alike and every NaN above all numbers.
pub fn ordinal(b: &mut Builder, x: Value) -> Value {
    let dtype = b.ty(x).dtype;
    if !dtype.is_float() {
        return b.convert(x, key_type(dtype));
    }
    let (bits, greatest) = (b.bitcast(x, key_type(dtype)), i64::MAX >> (64 - dtype.bits()));
    let (magnitude, is_negative, is_number) = (b.and(bits, greatest), b.less(bits, 0), b.equal(x, x));
    let negated = b.unary(Unary::Neg, magnitude);
    let signed = b.select(is_negative, negated, magnitude);
    b.select(is_number, signed, greatest)
}
