//! StableHLO's generator of random bits. It is a function of its state, so its bits are LiteRT's own.
//!
//! Both of its algorithms are from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".

use precast_graph::{Builder, Value, bail, check_limits, ensure};
use precast_tensor::DType::{U32, U64};
use precast_tensor::Size;

use super::Rule;
use super::conversions::reinterpret;
use crate::Result;
use crate::node::{Node, sizes};
use crate::words::{Word, Words};

pub const OPERATORS: &[(&str, Rule)] = &[("STABLEHLO_RNG_BIT_GENERATOR", Rule::Many(generate))];

/// The next state, and the bits. A state is a key, a counter of blocks, and for Philox perhaps the counter's upper half.
fn generate(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (state, algorithm) = (node.input(0)?, node.options.number(0, 0u8)?);
    let ([length], [_, output]) = (state.fixed_dims(g)?, &node.outputs[..]) else {
        bail!("it must have two outputs")
    };
    let block = match (algorithm, length, state.dtype) {
        (0 | 1, 2 | 3, U64) => 4,
        (2, 2, U64) => 2,
        _ => bail!("its algorithm, number {algorithm}, has no state of {}", g.ty(state.value)),
    };
    let (dtype, shape) = (output.dtype()?, sizes(&output.shape));
    ensure!(dtype.is_integer() && dtype.bits() >= 32, "it cannot give {dtype}");
    check_limits(&shape)?;
    let count = output.shape.iter().product::<usize>() * (dtype.bits() / 32);
    let blocks = count.div_ceil(block);

    let mut parts = (0..length).map(|n| g.at(state.value, 0, n)).collect::<Result<Vec<_>>>()?;
    let numbers = g.iota(blocks).and_then(|numbers| g.cast(numbers, U64))?;
    let (key, counter, upper) = (parts[0], g.plus(numbers, parts[1])?, parts[2 % length]);
    let words: Vec<_> = match block {
        2 => Words::compute(g, |w| threefry(halves(w.of(counter)), halves(w.of(key))))?.into(),
        _ => Words::compute(g, |w| philox([counter, upper].map(|x| halves(w.of(x))), halves(w.of(key))))?
            .into(),
    };
    let words = g.stack(&words, 1).and_then(|words| g.along(words, 0, 1))?;
    let mut words = g.slice_axis(words, 0, 0, count)?;
    if dtype.bits() == 64 {
        words = g.reshape(words, &[Size::from(count / 2), 2.into()])?;
    }
    let bits = reinterpret(words, dtype, g)?;
    parts[1] = g.plus(parts[1], blocks)?;
    Ok(vec![g.stack(&parts, 0)?, g.reshape(bits, &shape)?])
}

/// The lower half and the upper one.
fn halves<'w, 'g>(x: Word<'w, 'g>) -> [Word<'w, 'g>; 2] {
    [x.cast(U32), (x >> 32).cast(U32)]
}

/// Threefry-2x32, with 20 rounds.
fn threefry<'w, 'g>(counter: [Word<'w, 'g>; 2], key: [Word<'w, 'g>; 2]) -> [Word<'w, 'g>; 2] {
    const ROTATIONS: [[u64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    let [mut a, mut b] = [counter[0] + key[0], counter[1] + key[1]];
    for injection in 1..=5 {
        for rotation in ROTATIONS[(injection - 1) % 2] {
            a = a + b;
            b = b.rotate_left(rotation) ^ a;
        }
        [a, b] = [a + keys[injection % 3], b + keys[(injection + 1) % 3] + injection as u64];
    }
    [a, b]
}

/// Philox-4x32, with 10 rounds.
fn philox<'w, 'g>(counter: [[Word<'w, 'g>; 2]; 2], mut key: [Word<'w, 'g>; 2]) -> [Word<'w, 'g>; 4] {
    let [[mut a, mut b], [mut c, mut d]] = counter;
    for _ in 0..10 {
        let (left, right) = (halves(a.cast(U64) * 0xD251_1F53), halves(c.cast(U64) * 0xCD9E_8D57));
        [a, b, c, d] = [right[1] ^ b ^ key[0], right[0], left[1] ^ d ^ key[1], left[0]];
        key = [key[0] + 0x9E37_79B9, key[1] + 0xBB67_AE85];
    }
    [a, b, c, d]
}
