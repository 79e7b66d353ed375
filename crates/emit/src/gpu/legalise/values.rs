//! Pure expressions, in the operations that all the languages have.

use precast_kernel::{Binary, Builder, Expression, Type, Unary, Value};
use precast_tensor::DType::{self, Bool, U8};

use crate::gpu::layout::bytes;

/// A value of the original kernel, in vectors of at most sixteen lanes.
pub type Pieces = Vec<Value>;

/// The most lanes that any language has in a vector.
const MOST_LANES: usize = 16;

/// The type of each piece of a value, and how many there are.
pub fn cut(ty: Type) -> (Type, usize) {
    (Type::vector(ty.dtype, ty.lanes.min(MOST_LANES)), ty.lanes.div_ceil(MOST_LANES))
}

/// The same lanes, in vectors of `lanes`.
pub fn regroup(b: &mut Builder, pieces: &[Value], lanes: usize) -> Pieces {
    let had = b.ty(pieces[0]).lanes;
    if had < lanes {
        let join = |pair: &[Value]| b.shuffle(pair[0], pair[1], (0..2 * had).collect());
        let joined: Pieces = pieces.chunks(2).map(join).collect();
        return regroup(b, &joined, lanes);
    }
    let part = |(piece, first)| match lanes {
        1 => b.extract(piece, first),
        _ if lanes == had => piece,
        _ => b.shuffle(piece, piece, (first..first + lanes).collect()),
    };
    pieces
        .iter()
        .flat_map(|&piece| (0..had).step_by(lanes).map(move |first| (piece, first)))
        .map(part)
        .collect()
}

/// An expression that needs neither memory nor a size.
pub fn compute(b: &mut Builder, expression: &Expression, ty: Type, operands: &[&[Value]]) -> Pieces {
    let (piece, count) = cut(ty);
    let lane =
        |b: &mut Builder, pieces: &[Value], n: usize| b.extract(pieces[n / MOST_LANES], n % MOST_LANES);
    match (expression, operands) {
        (Expression::Constant(bits), _) => vec![b.constant(piece, *bits); count],
        (Expression::LaneNumbers, _) => {
            let numbers = b.lane_numbers(piece);
            (0..count).map(|n| b.add(numbers, (n * MOST_LANES) as i64)).collect()
        }
        (Expression::Splat(_), [x]) => vec![b.splat(x[0], piece.lanes); count],
        (Expression::Extract(_, n), [x]) => vec![lane(b, x, *n)],
        (Expression::Shuffle(_, _, lanes), [[x], [y]]) if count == 1 && ty.lanes > 1 => {
            vec![b.shuffle(*x, *y, lanes.clone())]
        }
        (Expression::Shuffle(_, _, lanes), _) => {
            let each = operands[0].len() * b.ty(operands[0][0]).lanes;
            let picked: Pieces = lanes.iter().map(|n| lane(b, operands[n / each], n % each)).collect();
            regroup(b, &picked, piece.lanes)
        }
        (Expression::Bitcast(_), [x]) => bitcast(b, x, ty),
        _ => {
            let nth = |n: usize| operands.iter().map(|pieces| pieces[n]).collect::<Vec<_>>();
            (0..count).map(|n| lanewise(b, expression, ty.dtype, &nth(n))).collect()
        }
    }
}

/// The same bits as a value of type `ty`. Those of a `bool` are the byte 0 or 1.
pub fn bitcast(b: &mut Builder, pieces: &[Value], ty: Type) -> Pieces {
    let (from, (to, _)) = (b.ty(pieces[0]), cut(ty));
    if from == to {
        return pieces.to_vec();
    }
    let parts = regroup(b, pieces, bytes(from).min(bytes(to)) / from.dtype.bytes());
    let recast = |part| {
        let bits = convert(b, part, stored(from.dtype));
        let bits = b.bitcast(bits, stored(to.dtype));
        convert(b, bits, to.dtype)
    };
    let parts: Pieces = parts.into_iter().map(recast).collect();
    regroup(b, &parts, to.lanes)
}

/// The type that stands for `dtype` in memory.
pub fn stored(dtype: DType) -> DType {
    if dtype == Bool { U8 } else { dtype }
}

fn lanewise(b: &mut Builder, expression: &Expression, dtype: DType, operands: &[Value]) -> Value {
    match (expression, operands) {
        (Expression::Unary(op, _), &[x]) => b.unary(*op, x),
        (Expression::Binary(op, ..), &[x, y]) => binary(b, *op, x, y),
        (Expression::Compare(op, ..), &[x, y]) => {
            let [x, y] = [x, y].map(|operand| convert(b, operand, stored(b.ty(operand).dtype)));
            b.compare(*op, x, y)
        }
        (Expression::Select(..), &[condition, then, otherwise]) => b.select(condition, then, otherwise),
        (Expression::MulAdd(..), &[x, y, z]) => b.mul_add(x, y, z),
        (Expression::Convert(_), &[x]) => convert(b, x, dtype),
        (Expression::Target(op, _), _) => b.target_op(*op, operands),
        _ => unreachable!("{expression:?} does not work lane by lane"),
    }
}

/// The languages' own minimum and maximum treat NaN otherwise than the IR does.
pub fn binary(b: &mut Builder, op: Binary, x: Value, y: Value) -> Value {
    let (low, high) = match (op, b.ty(x).dtype) {
        (Binary::Min, Bool) => return b.and(x, y),
        (Binary::Max, Bool) => return b.or(x, y),
        (Binary::Min, _) => (x, y),
        (Binary::Max, _) => (y, x),
        _ => return b.binary(op, x, y),
    };
    let takes_first = b.less(low, high);
    b.select(takes_first, x, y)
}

/// Each lane as another type.
pub fn convert(b: &mut Builder, x: Value, to: DType) -> Value {
    match (b.ty(x).dtype, to) {
        (Bool, Bool) => x,
        (Bool, _) => {
            let one = b.operand(1, b.ty(x).of(to));
            b.select(x, one, 0)
        }
        (_, Bool) => {
            let is_zero = b.equal(x, 0);
            b.unary(Unary::Not, is_zero)
        }
        _ => b.convert(x, to),
    }
}
