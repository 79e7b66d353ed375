//! Moves 128 elements between one vector of bytes and four of words.

use precast_kernel::{Builder, TargetOp, Value};
use precast_tensor::DType;

use super::{VECTOR_BYTES, WORDS};

/// How 128 elements are shared among four vectors.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// The first has the first 32.
    Runs,
    /// The first has every fourth, as shuffles within words leave them.
    Dealt,
}

impl Order {
    /// The element in a lane of one of the four.
    pub fn element(self, quarter: usize, lane: usize) -> usize {
        if self == Self::Runs { quarter * WORDS + lane } else { 4 * lane + quarter }
    }
}

pub fn widen(b: &mut Builder, mut bytes: Value, order: Order) -> [Value; 4] {
    if order == Order::Dealt {
        bytes =
            b.shuffle(bytes, bytes, (0..VECTOR_BYTES).map(|n| order.element(n / WORDS, n % WORDS)).collect());
    }
    let words = b.convert(bytes, DType::I32);
    std::array::from_fn(|n| b.shuffle(words, words, (n * WORDS..(n + 1) * WORDS).collect()))
}

/// The words as bytes, each held to the range of `dtype`.
pub fn narrow(b: &mut Builder, words: [Value; 4], dtype: DType, order: Order) -> Value {
    let halves = [&words[..2], &words[2..]].map(|pair| b.target_op(TargetOp::PackI16, pair));
    let bytes = b.target_op(if dtype == DType::U8 { TargetOp::PackU8 } else { TargetOp::PackI8 }, &halves);
    let bytes = b.bitcast(bytes, dtype);
    match order {
        Order::Runs => bytes,
        Order::Dealt => b.shuffle(bytes, bytes, (0..VECTOR_BYTES).map(|n| n % 4 * WORDS + n / 4).collect()),
    }
}

/// Two shuffles of one pair, given for each of them the lane of the pair that each lane takes.
fn both(b: &mut Builder, x: Value, y: Value, lane: impl Fn(usize, usize) -> usize) -> [Value; 2] {
    let lanes = b.ty(x).lanes;
    [0, 1].map(|which| b.shuffle(x, y, (0..lanes).map(|n| lane(which, n)).collect()))
}

/// Words in `order` from words in the order of memory.
pub fn from_runs(b: &mut Builder, words: [Value; 4], order: Order) -> [Value; 4] {
    let deal = |[p, q, r, s]: [Value; 4], _| {
        let [[first, third], [second, fourth]] =
            [(p, q), (r, s)].map(|(x, y)| both(b, x, y, |odd, n| 2 * n + odd));
        [first, second, third, fourth]
    };
    if order == Order::Runs { words } else { (0..2).fold(words, deal) }
}

/// Words in the order of memory from words in `order`.
pub fn in_runs(b: &mut Builder, words: [Value; 4], order: Order) -> [Value; 4] {
    let lane = |upper, n| n % 2 * WORDS + upper * WORDS / 2 + n / 2;
    let interleave = |[p, q, r, s]: [Value; 4], _| {
        let [[first, second], [third, fourth]] = [(p, r), (q, s)].map(|(x, y)| both(b, x, y, lane));
        [first, second, third, fourth]
    };
    if order == Order::Runs { words } else { (0..2).fold(words, interleave) }
}

/// For each element, a word of its bytes in the four vectors, in [`Order::Dealt`].
pub fn gather_bytes(b: &mut Builder, [p, q, r, s]: [Value; 4]) -> [Value; 4] {
    // The even lanes of two vectors in turn, and their odd lanes, as lanes of twice the width.
    let mut pair = |x: Value, y: Value, wider: DType| {
        let lanes = b.ty(x).lanes;
        both(b, x, y, |odd, n| n % 2 * lanes + n / 2 * 2 + odd).map(|pairs| b.bitcast(pairs, wider))
    };
    let [front, back] = [(p, q), (r, s)].map(|(x, y)| pair(x, y, DType::I16));
    let [[first, third], [second, fourth]] = [0, 1].map(|odd| pair(front[odd], back[odd], DType::I32));
    [first, second, third, fourth]
}
