//! Finds the padding that a depthwise convolution can step around, so that it is never stored.

use precast_graph::{Graph, Op, Value};
use precast_tensor::{DType, Size};

use crate::pattern::Nodes;

/// The widest margin. Any more could reach past the first or the last tile of a row.
const WIDEST: usize = 3;

/// The most taps along an axis, all of which a tile then takes in one go.
const MOST_TAPS: usize = 2 * WIDEST + 1;

/// Zeros around the input of a depthwise convolution. Its weights are finite, so they add nothing.
pub struct Margins<'a> {
    /// The input without them.
    pub interior: Value,
    /// The shape of that.
    pub shape: &'a [Size],
    /// How many there are ahead of it along each axis.
    pub before: &'a [Size],
}

impl<'a> Margins<'a> {
    /// Those of `conv`, if it is depthwise over rows of a fixed length.
    pub fn of(graph: &'a Graph, conv: Value) -> Option<Self> {
        let (Op::Conv(_), &[input, weights]) = (&graph[conv].op, &graph[conv].inputs[..]) else {
            return None;
        };
        let (Op::Pad(before), &[interior, fill]) = (&graph[input].op, &graph[input].inputs[..]) else {
            return None;
        };
        let weights = graph.tensor(weights)?;
        let &[(2..), ..=MOST_TAPS, ..=MOST_TAPS, 1, 1] = weights.shape() else { return None };
        let (outer, inner) = (&graph[input].ty.shape, &graph[interior].ty.shape);
        let is_narrow = |margin: &Size| margin.fixed().is_some_and(|margin| margin <= WIDEST as i64);
        let has_margins = [0, 3].iter().all(|&axis| outer[axis] == inner[axis])
            && inner[2].fixed().is_some()
            && is_narrow(&before[2])
            && is_narrow(&(&outer[2] - &inner[2] - &before[2]));
        let is_finite = || match (weights.dtype(), graph[conv].ty.dtype) {
            (DType::F32, DType::F32) => weights.words::<f32>().iter().all(|weight| weight.is_finite()),
            types => types == (DType::I8, DType::I32) && graph[input].ty.dtype == DType::U8,
        };
        let applies = has_margins && graph.uniform(fill) == Some(0.0) && !weights.is_empty() && is_finite();
        applies.then_some(Self { interior, shape: inner, before })
    }
}
