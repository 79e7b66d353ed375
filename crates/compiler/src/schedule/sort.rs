//! Sorts each row by merging ever longer runs, to and fro between two halves of scratch memory.

use precast_graph as graph;
use precast_kernel::{Array, Builder, Type, Unary, Value};
use precast_tensor::{DType, MAX_EXTENT, Size};

use super::tasks::each_task;
use crate::codegen::{Context, Launch};

/// About how many times a sort reads each element, for sharing rows among workgroups.
const USUAL_PASSES: usize = 8;

const POSITION: Type = Type::scalar(DType::I32);

/// Keys and the positions that they came from. Each array holds a row twice, and then one element
/// that a merge may read from an exhausted run.
#[derive(Clone, Copy)]
struct Records {
    keys: Array,
    positions: Array,
    key: Type,
}

/// The positions that put each row of the operand in order.
pub fn sort(context: &Context, root: graph::Value, descending: bool) -> Launch {
    let (node, storage) = (&context.graph[root], context.storage(root));
    let (length, rows) = node.ty.shape.split_last().expect("a sort has an axis");
    each_task(context, (root, "sort"), rows, &(length * USUAL_PASSES), |frame, b, row| {
        let at = |position: &Size| [&row[..], std::slice::from_ref(position)].concat();
        let key = Type::scalar(key_type(context.graph[node.inputs[0]].ty.dtype));
        let [keys, positions] = [key, POSITION].map(|ty| b.local(ty.dtype, length * 2 + 1));
        let records = Records { keys, positions, key };
        b.repeat(length, |b, n| {
            let element = frame.element(b, node.inputs[0], &at(&n), None);
            let (ascending, position) = (ordinal(b, element), b.size(&n));
            let key = if descending { b.unary(Unary::Not, ascending) } else { ascending };
            let position = b.convert(position, POSITION.dtype);
            records.store(b, &n, [key, position]);
        });

        let passes = b.hoisted(std::slice::from_ref(length), |b| doublings(b, length));
        let half = |pass: &Size| pass.modulo(2) * length;
        b.repeat(&passes, |b, pass| {
            let exponent = b.size(&pass);
            let width = b.shl(1, exponent);
            let width = b.index_from(width, length);
            b.repeat(length.ceil_div(&width * 2), |b, pair| {
                let start = pair * &width * 2;
                let bounds = [0, 1, 2].map(|runs| (&start + &width * runs).lesser(length));
                records.merge(b, &bounds, length, [half(&pass), half(&(&pass + 1))]);
            });
        });

        let output = frame.bind(b, &storage.memory, storage.dtype, true);
        b.repeat(length, |b, n| {
            let position = b.load(POSITION, positions, half(&passes) + &n);
            let position = b.convert(position, DType::I64);
            b.store(output, storage.address(&at(&n)), position);
        });
    })
}

impl Records {
    fn store(self, b: &mut Builder, offset: &Size, [key, position]: [Value; 2]) {
        b.store(self.keys, offset, key);
        b.store(self.positions, offset, position);
    }

    /// Merges two neighbouring runs from one half into the other, with no branch to mispredict.
    /// The left run wins ties, which keeps the sort stable.
    fn merge(self, b: &mut Builder, [start, middle, end]: &[Size; 3], length: &Size, [from, to]: [Size; 2]) {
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
