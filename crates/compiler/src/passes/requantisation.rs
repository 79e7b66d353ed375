//! Gathers the scales, zero points and biases between one set of integers and the next into one
//! factor for each and one offset. The roundings differ, which can move a code by one step.

use precast_graph::{Binary, Builder, Graph, Map, Op, Value, View};
use precast_tensor::DType;

use super::rewrite;
use crate::pattern::Nodes;

/// How many nodes back from a quantisation its integers are looked for.
const DEPTH: usize = 8;

/// Merges the constants of each requantisation.
pub fn merge_requantisation(graph: &Graph) -> Graph {
    rewrite(graph, |b, node| {
        let (Op::Map(Map::Quantise), &[x, scale, zero]) = (&node.op, &node.inputs[..]) else { return None };
        let scale = b.uniform(scale).filter(|&scale| scale != 1.0 && (1e-30..1e30).contains(&scale))?;
        let (steps, one) = (in_steps(b, x, scale, DEPTH)?, b.scalar(DType::F32, 1).ok()?);
        b.map(Map::Quantise, &[steps, one, zero], node.ty.dtype).ok()
    })
}

/// `value / scale`, if it is a sum of scaled integers, perhaps held between limits.
fn in_steps(b: &mut Builder, value: Value, scale: f64, depth: usize) -> Option<Value> {
    for limit in [Binary::Min, Binary::Max] {
        if let Some((x, bound)) = b.with_uniform(value, limit) {
            let steps = in_steps(b, x, scale, depth.checked_sub(1)?)?;
            return b.binary(limit, steps, bound / scale).ok();
        }
    }
    let Affine { terms, offset } = Affine::of(b, value, depth)?;
    // A lone dequantisation is left as the operator defines it, to the last bit.
    if terms.len() < 2 && terms.iter().all(|&(integers, _)| b.dtype(integers) != DType::I32) {
        return None;
    }
    let mut sum = b.divide(offset, scale).ok()?;
    for (integers, factor) in terms {
        let (x, factor) = (b.cast(integers, DType::F32).ok()?, b.divide(factor, scale).ok()?);
        sum = b.map(Map::MulAdd, &[x, factor, sum], DType::F32).ok()?;
    }
    Some(sum)
}

/// `Σ integers * factor + offset`, where the factors and the offset are constants, not yet repeated.
struct Affine {
    terms: Vec<(Value, Value)>,
    offset: Value,
}

/// The constant that `value` is or repeats, as `f32`.
fn constant(b: &mut Builder, value: Value) -> Option<Value> {
    let source = b.view_operand(value, &View::Broadcast).unwrap_or(value);
    b.tensor(source)?;
    b.cast(source, DType::F32).ok()
}

impl Affine {
    fn of(b: &mut Builder, value: Value, depth: usize) -> Option<Self> {
        if let Some(offset) = constant(b, value) {
            return Some(Self { terms: Vec::new(), offset });
        }
        let (node, depth) = (b.node(value).clone(), depth.checked_sub(1)?);
        match (&node.op, &node.inputs[..]) {
            (Op::Map(Map::Dequantise), &[codes, scale, zero]) if b.dtype(codes).bytes() <= 2 => {
                let (scale, zero) = (constant(b, scale)?, constant(b, zero)?);
                Self::centred(b, codes, Some(zero))?.times(b, scale)
            }
            (Op::Map(Map::Cast), &[integers]) if b.dtype(integers) == DType::I32 => {
                let difference = b.binary_operands(integers, Binary::Sub);
                match difference.and_then(|[sum, excess]| Some((sum, constant(b, excess)?))) {
                    Some((sum, excess)) => Self::centred(b, sum, Some(excess)),
                    None => Self::centred(b, integers, None),
                }
            }
            (Op::Map(Map::Binary(Binary::Mul)), &[x, factor]) => {
                let factor = constant(b, factor)?;
                Self::of(b, x, depth)?.times(b, factor)
            }
            (Op::Map(Map::Binary(Binary::Add)), &[x, y]) => {
                let (x, y) = (Self::of(b, x, depth)?, Self::of(b, y, depth)?);
                Some(Self { terms: [x.terms, y.terms].concat(), offset: b.plus(x.offset, y.offset).ok()? })
            }
            _ => None,
        }
    }

    fn centred(b: &mut Builder, integers: Value, zero: Option<Value>) -> Option<Self> {
        let (one, nothing) = (b.scalar(DType::F32, 1).ok()?, b.scalar(DType::F32, 0).ok()?);
        Some(Self { terms: vec![(integers, one)], offset: b.minus(nothing, zero.unwrap_or(nothing)).ok()? })
    }

    fn times(self, b: &mut Builder, by: Value) -> Option<Self> {
        let terms =
            self.terms.into_iter().map(|(integers, factor)| Some((integers, b.times(factor, by).ok()?)));
        Some(Self { terms: terms.collect::<Option<_>>()?, offset: b.times(self.offset, by).ok()? })
    }
}
