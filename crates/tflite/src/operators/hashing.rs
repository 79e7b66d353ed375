//! Locality-sensitive hashing, and FarmHash's `Fingerprint64`, on which it is defined.

use precast_graph::{Binary, Builder, Combine, Value, bail, ensure};
use precast_tensor::DType::{Bool, F32, F64, I32, I64, U8, U64};
use precast_tensor::Size;

use super::Rule;
use super::conversions::reinterpret;
use crate::Result;
use crate::node::Node;
use crate::words::{Word, Words};

pub const OPERATORS: &[(&str, Rule)] = &[("LSH_PROJECTION", Rule::One(project))];

/// For each seed, whether the weighted fingerprints of the seed with each item have a positive sum. The sparse
/// kind packs the bits of each row of seeds into a number, under the row's own.
fn project(node: &Node, g: &mut Builder) -> Result<Value> {
    let (seeds, items) = (node.input(0)?, node.input(1)?);
    let [rows, bits] = seeds.fixed_dims(g)?;
    ensure!(seeds.dtype == F32 && bits <= 32, "its seeds must be f32, with at most 32 in a row");
    let (count, dtype) = (g.axis_size(items.value, 0)?, items.info.dtype()?);
    let item_elements: Size = items.shape[1..].iter().cloned().product();
    let item_bytes = g.fixed_size(&item_elements, "the size of its items")? as usize * dtype.bytes();

    let mut bytes_of = |x: Value, dtype, [seeds, items]: [Size; 2], length: usize| {
        let bytes = g.cast(x, dtype).and_then(|x| reinterpret(x, U8, g))?;
        let bytes = g.reshape(bytes, &[seeds, items, length.into()])?;
        g.broadcast(bytes, &[(rows * bits).into(), count.clone(), length.into()])
    };
    let keys = [
        bytes_of(seeds.value, F32, [(rows * bits).into(), 1.into()], 4)?,
        bytes_of(items.value, if dtype == Bool { U8 } else { dtype }, [1.into(), count.clone()], item_bytes)?,
    ];
    let hashes = fingerprint(g.concat(&keys, 2)?, 4 + item_bytes, g)?;
    let mut terms = g.bitcast(hashes, I64).and_then(|signed| g.cast(signed, F64))?;
    if let Some(weights) = node.optional(2) {
        let weights = g.cast(weights.floats()?, F64)?;
        let weights = g.respell(weights, &[count], "it has {left} weights for {right} items")?;
        terms = g.times(terms, weights)?;
    }
    let is_positive = g.reduce(Combine::Sum, terms, &[1]).and_then(|sums| g.less(0, sums))?;
    let signs = g.cast(is_positive, I32)?;
    match node.options.number(0, 0u8)? {
        1 => {
            let signs = g.reshape(signs, &[rows.into(), bits.into()])?;
            let places =
                g.iota(bits).and_then(|n| g.cast(n, I32)).and_then(|n| g.minus(bits as i64 - 1, n))?;
            let packed =
                g.binary(Binary::Shl, signs, places).and_then(|x| g.reduce(Combine::Sum, x, &[1]))?;
            let (packed, row) = (g.squeeze(packed, 1)?, g.iota(rows).and_then(|n| g.cast(n, I32))?);
            let first = g.binary(Binary::Shl, row, bits % 32)?;
            g.plus(first, packed)
        }
        2 => g.squeeze(signs, 1),
        kind => bail!("its projection is of kind {kind}"),
    }
}

const K0: u64 = 0xc3a5_c85c_97cb_3127;
const K1: u64 = 0xb492_b66f_be98_f273;
const K2: u64 = 0x9ae1_6a3b_2f90_404f;

/// The hash of the `length` bytes, four or more, that lie along the last of three axes.
fn fingerprint(keys: Value, length: usize, g: &mut Builder) -> Result<Value> {
    if length <= 64 {
        return Ok(Words::compute(g, |w| [hash_short(w.of(keys), length)])?[0]);
    }
    let y = 81u64.wrapping_mul(K1).wrapping_add(113);
    let z = y.wrapping_mul(K2).wrapping_add(113);
    let (z, shape) = ((z ^ z >> 47).wrapping_mul(K2), g.shape(keys)[..2].to_vec());
    let state = Words::compute(g, |w| {
        let first = read(w.of(keys), 0.into(), 8);
        let mut state = [y, y, z, 0, 0, 0, 0].map(|number| first.constant(number));
        state[0] = first + 81u64.wrapping_mul(K2);
        state.map(|word| word.then(|g, x| g.broadcast(x, &shape)))
    })?;
    let state = g.repeat(((length - 1) / 64).into(), false, &state, |g, block, state| -> Result<_> {
        let next = Words::compute(g, |w| {
            let state: [_; 7] = std::array::from_fn(|n| w.of(state[n]));
            absorb(w.of(keys), block * 64, state, state[0].constant(K1), 1)
        });
        Ok(next?.into())
    })?;
    let [hash] = Words::compute(g, |w| {
        let [x, y, z, v0, v1, w0, w1] = std::array::from_fn(|n| w.of(state[n]));
        let (factor, w0) = (((z & 0xff) << 1) + K1, w0 + (length as u64 - 1) % 64);
        let last = [x, y, z, v0 + w0, v1, v0 + w0 + w0, w1];
        let [x, y, z, v0, v1, w0, w1] = absorb(w.of(keys), (length - 64).into(), last, factor, 9);
        [mix(mix(v0, w0, factor) + fold(y) * K0 + z, mix(v1, w1, factor) + x, factor)]
    })?;
    Ok(hash)
}

/// The little-endian number in `count` bytes from `offset` on.
fn read<'w, 'g>(keys: Word<'w, 'g>, offset: Size, count: usize) -> Word<'w, 'g> {
    let byte = |n: usize| keys.then(|g, keys| g.at(keys, 2, &offset + n)).cast(U64);
    (1..count).fold(byte(0), |lower, n| lower | (byte(n) << (8 * n as u64)))
}

fn rotate<'w, 'g>(x: Word<'w, 'g>, right: u64) -> Word<'w, 'g> {
    x.rotate_left(64 - right)
}

fn fold<'w, 'g>(x: Word<'w, 'g>) -> Word<'w, 'g> {
    x ^ (x >> 47)
}

fn mix<'w, 'g>(u: Word<'w, 'g>, v: Word<'w, 'g>, factor: Word<'w, 'g>) -> Word<'w, 'g> {
    fold((v ^ fold((u ^ v) * factor)) * factor) * factor
}

fn hash_short<'w, 'g>(keys: Word<'w, 'g>, length: usize) -> Word<'w, 'g> {
    let factor = read(keys, 0.into(), 1).constant(K2 + 2 * length as u64);
    if length < 8 {
        return mix(
            (read(keys, 0.into(), 4) << 3) + length as u64,
            read(keys, (length - 4).into(), 4),
            factor,
        );
    }
    let at = |offset: usize| read(keys, offset.into(), 8);
    if length <= 16 {
        let (a, b) = (at(0) + K2, at(length - 8));
        return mix(rotate(b, 37) * factor + a, (rotate(a, 25) + b) * factor, factor);
    }
    let (a, b) = (at(0) * if length <= 32 { K1 } else { K2 }, at(8));
    let (c, d) = (at(length - 8) * factor, at(length - 16) * K2);
    let y = rotate(a + b, 43) + rotate(c, 30) + d;
    let z = mix(y, a + rotate(b + K2, 18) + c, factor);
    if length <= 32 {
        return z;
    }
    let (e, f) = (at(16) * factor, at(24));
    let (g, h) = ((y + at(length - 32)) * factor, (z + at(length - 24)) * factor);
    mix(rotate(e + f, 43) + rotate(g, 30) + h, e + rotate(f + a, 18) + g, factor)
}

/// The state after the 64 bytes from `start` on. The last block has a `factor` and a `weight` of its own.
fn absorb<'w, 'g>(
    keys: Word<'w, 'g>,
    start: Size,
    [x, y, z, v0, v1, w0, w1]: [Word<'w, 'g>; 7],
    factor: Word<'w, 'g>,
    weight: u64,
) -> [Word<'w, 'g>; 7] {
    let at = |offset: usize| read(keys, &start + offset, 8);
    let half = |offset: usize, a: Word<'w, 'g>, b: Word<'w, 'g>| {
        let (a, last) = (a + at(offset), at(offset + 24));
        let sum = a + at(offset + 8) + at(offset + 16);
        [sum + last, rotate(b + a + last, 21) + rotate(sum, 44) + a]
    };
    let x = (rotate(x + y + v0 + at(8), 37) * factor) ^ (w1 * weight);
    let y = rotate(y + v1 + at(48), 42) * factor + v0 * weight + at(40);
    let z = rotate(z + w0, 33) * factor;
    let ([v0, v1], [w0, w1]) = (half(0, v1 * factor, x + w0), half(32, z + w1, y + at(16)));
    [z, y, x, v0, v1, w0, w1]
}
