//! Random tensors, as a hash of each element's position.
//!
//! A compiled model has no hidden state, so a node gives the same numbers in every run. That suits
//! the noise of a voice. Operators that are there to draw anew each time are refused.

use std::f64::consts::TAU;

use precast_graph::{Binary, Builder, Unary, Value, ensure};
use precast_tensor::{DType, Size};

use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("RandomNormal", 1, normal).exact().note(NOTE),
    one("RandomNormalLike", 1, normal).exact().note(NOTE),
    one("RandomUniform", 1, uniform).exact().note(NOTE),
    one("RandomUniformLike", 1, uniform).exact().note(NOTE),
];

const NOTE: &str = "The same numbers in every run. Not inside a body or a function.";

/// The constants of the SplitMix64 generator.
const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;
const MIXES: [(i64, u64); 2] = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)];

/// How many random bits go into a fraction: those of an `f32`.
const BITS: i64 = 24;

/// Two independent tensors of fractions from 0 up to 1, in the node's shape.
fn fractions(node: &Node, g: &mut Builder) -> Result<[Value; 2]> {
    ensure!(node.scope.is_outermost(), "it would give the same random numbers in every round or call");
    let shape = match node.optional(0) {
        Some(like) => g.shape(like),
        None => node.required("shape", Node::ints)?.into_iter().map(Size::from).collect(),
    };
    // Without a seed, nodes differ by how much of the model comes before them.
    let seed = node.optional_float("seed")?.map_or(g.node_count() as u64, |seed| seed.to_bits().into());
    let positions = g.iota(shape.iter().product::<Size>())?;
    let positions = g.reshape(positions, &shape)?;
    let counters = g.cast(positions, DType::U64)?;
    let counters = g.plus(counters, (seed << 32) as i64 + 1)?;
    let mut bits = g.times(counters, INCREMENT as i64)?;
    for (shift, factor) in MIXES {
        let high = g.binary(Binary::Shr, bits, shift)?;
        let folded = g.binary(Binary::Xor, bits, high)?;
        bits = g.times(folded, factor as i64)?;
    }
    let [first, second] = [1, 2].map(|field| {
        let shifted = g.binary(Binary::Shr, bits, 64 - field * BITS)?;
        let whole = g.and(shifted, (1 << BITS) - 1)?;
        let whole = g.cast(whole, DType::F32)?;
        g.divide(whole, 1 << BITS)
    });
    Ok([first?, second?])
}

fn as_output(node: &Node, g: &mut Builder, x: Value) -> Result<Value> {
    let like = node.optional(0).map(|like| g.dtype(like));
    g.cast(x, node.dtype("dtype")?.or(like).unwrap_or(DType::F32))
}

fn uniform(node: &Node, g: &mut Builder) -> Result<Value> {
    let ([fraction, _], low) = (fractions(node, g)?, node.float("low", 0.0)?);
    let y = g.mul_add(fraction, node.float("high", 1.0)? - low, low)?;
    as_output(node, g, y)
}

/// Box and Muller's transform.
fn normal(node: &Node, g: &mut Builder) -> Result<Value> {
    let [tail, turn] = fractions(node, g)?;
    let (positive, angle) = (g.minus(1, tail)?, g.times(turn, TAU)?);
    let logarithm = g.unary(Unary::Log, positive)?;
    let square = g.times(logarithm, -2)?;
    let (radius, wave) = (g.unary(Unary::Sqrt, square)?, g.unary(Unary::Cos, angle)?);
    let standard = g.times(radius, wave)?;
    let y = g.mul_add(standard, node.float("scale", 1.0)?, node.float("mean", 0.0)?)?;
    as_output(node, g, y)
}
