//! Rotary position embeddings.

use precast_graph::{Builder, Coordinate, Value, bail, ensure, tensor_of};
use precast_tensor::{Size, Tensor};

use super::attention::{merge_heads, split_heads};
use super::windows::per_axis;
use super::{MICROSOFT, Operator, one};
use crate::error::Result;
use crate::node::{Node, axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("RotaryEmbedding", 23, rotary_embedding),
    one("RotaryEmbedding", 1, microsoft_rotary_embedding).domain(MICROSOFT).note(LIMITS),
    one("MRotaryEmbedding", 1, multimodal_rotary_embedding).domain(MICROSOFT).note(LIMITS),
];

const LIMITS: &str = "`is_packed_batching` and a `scale` other than 1 are not supported.";

/// The cosine and the sine of an angle for each pair of channels, as `[batch, tokens, pairs]`.
#[derive(Clone, Copy)]
pub(super) struct Angles([Value; 2]);

impl Angles {
    /// The rows at `positions` of the tables that are this input of a node and the next.
    pub fn at(node: &Node, g: &mut Builder, tables: usize, positions: Value) -> Result<Self> {
        let positions = g.natural_indices(positions)?;
        Ok(Self([g.take(node.input(tables)?, 0, positions)?, g.take(node.input(tables + 1)?, 0, positions)?]))
    }

    /// `[batch, heads, tokens, depth]` with its first channels turned in pairs. The two of a pair are
    /// neighbours if `interleaved`, and otherwise lie in the two halves.
    pub fn turn(self, g: &mut Builder, x: Value, interleaved: bool) -> Result<Value> {
        ensure!(self.0.iter().all(|&table| g.rank(table) == 3), "the angles must be given for each token");
        let (count, depth) = (g.axis_size(self.0[0], 2)?, g.axis_size(x, 3)?);
        let (width, axis) = (&count * 2, if interleaved { 4 } else { 3 });
        let mut pair_shape = vec![count];
        pair_shape.insert(axis - 3, 2.into());
        let turning = g.slice_axis(x, 3, 0, &width)?;
        let pairs = g.reshape_axes(turning, 3..4, &pair_shape)?;
        let [cos, sin] = self.0.map(|table| {
            let table = g.unsqueeze(table, 1)?;
            g.unsqueeze(table, axis)
        });
        let signs = g.constant(tensor_of(g.dtype(x), [2], &[-1.0, 1.0]));
        let (signs, partners) = (g.along(signs, axis, 5)?, g.reverse(pairs, axis)?);
        let sin = g.times(sin?, signs)?;
        let across = g.times(partners, sin)?;
        let turned = g.mul_add(pairs, cos?, across)?;
        let turned = g.reshape(turned, &g.shape(turning))?;
        let still = g.stride_axis(x, 3, &width, 1, depth - &width)?;
        g.concat(&[turned, still], 3)
    }
}

/// The positions `[batch, tokens]` that count up from each of `starts`.
pub(super) fn counting_from(g: &mut Builder, starts: Value, tokens: Size) -> Result<Value> {
    let (starts, steps) = (g.along(starts, 0, 2)?, g.iota(tokens)?);
    g.plus(starts, steps)
}

/// Turns a node's first input. If its heads are merged, `heads` says how many there are.
fn embed(node: &Node, g: &mut Builder, angles: Angles, heads: Option<usize>) -> Result<Value> {
    let given = node.input(0)?;
    let x = heads.map_or(Ok(given), |heads| split_heads(g, given, heads))?;
    let width = match node.int("rotary_embedding_dim", 0)? {
        0 => g.axis_size(x, 3)?,
        width => width.into(),
    };
    let message = "the tables have angles for {left} channels, and {right} are to be turned";
    g.require_equal(g.axis_size(angles.0[0], 2)? * 2, width, message)?;
    let y = angles.turn(g, x, node.flag("interleaved", false)?)?;
    if heads.is_some() { merge_heads(g, y) } else { Ok(y) }
}

fn rotary_embedding(node: &Node, g: &mut Builder) -> Result<Value> {
    let angles = match node.optional(3) {
        Some(positions) => Angles::at(node, g, 1, positions)?,
        None => Angles([node.input(1)?, node.input(2)?]),
    };
    let heads = (g.rank(node.input(0)?) == 3).then(|| node.required("num_heads", Node::count));
    embed(node, g, angles, heads.transpose()?)
}

/// As [`embed`], by the conventions of ONNX Runtime, where the tables may say how many heads there are.
fn embed_by_tables(node: &Node, g: &mut Builder, angles: Angles) -> Result<Value> {
    node.refuse_flags(&["is_packed_batching"])?;
    ensure!(node.float("scale", 1.0)? == 1.0, "its attribute \"scale\" is not supported");
    let x = node.input(0)?;
    let heads = match (g.rank(x), node.int("num_heads", 0)?) {
        (3, 0) => {
            let heads = g.axis_size(x, 2)?.floor_div((g.axis_size(node.input(2)?, 1)? * 2).greater(1));
            Some(g.fixed_size(&heads.greater(1), "the number of heads")? as usize)
        }
        (3, _) => node.count("num_heads")?,
        _ => None,
    };
    embed(node, g, angles, heads)
}

fn microsoft_rotary_embedding(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, mut positions) = (node.input(0)?, node.input(1)?);
    if g.rank(positions) < 2 {
        positions = counting_from(g, positions, g.axis_size(x, axis(-2, g.rank(x))?)?)?;
    }
    let angles = Angles::at(node, g, 2, positions)?;
    embed_by_tables(node, g, angles)
}

/// A token has a position in time, in height and in width, and each pair of channels goes by one.
fn multimodal_rotary_embedding(node: &Node, g: &mut Builder) -> Result<Value> {
    let [time, height, width] = per_axis(node, "mrope_section", 3, 0)?[..] else {
        bail!("it needs three sections")
    };
    let takes_turns = node.flag("mrope_layout", false)?;
    let stream = |pair: i64| match pair % 3 {
        _ if !takes_turns => i64::from(pair >= time) + i64::from(pair >= time + height),
        1 if pair < 3 * height => 1,
        2 if pair < 3 * width => 2,
        _ => 0,
    };
    let streams = g.constant(Tensor::vector((0..time + height + width).map(stream).collect()));
    let positions = g.move_axis(node.input(1)?, 0, 2)?;
    let positions = g.take(positions, 2, streams)?;
    let positions = g.natural_indices(positions)?;
    let at = [Coordinate::Operand(0), Coordinate::Axis(2)];
    let [cos, sin] = [2, 3].map(|table| g.gather(node.input(table)?, &at, &[positions], &g.shape(positions)));
    embed_by_tables(node, g, Angles([cos?, sin?]))
}
