//! `--precision bf16` and `f16`: rounds the operands of products with constant weights. Sums stay `f32`.

use precast_graph::{Builder, Error, Graph, Node, Op, Type, Value};
use precast_tensor::{DType, Size};

use super::ranges::constant_magnitude;
use super::rewrite::{Miss, Required, require, rewrite};

/// A product with fewer channels than this gains too little to be worth its error. An odd number
/// of them cannot be taken in pairs.
const FEWEST_CHANNELS: i64 = 8;

/// Gives products `bf16` operands.
pub fn multiply_in_bf16(graph: &Graph) -> Result<Graph, Error> {
    multiply_in(DType::BF16, 3.38e38, graph)
}

/// Gives products `f16` operands.
pub fn multiply_in_f16(graph: &Graph) -> Result<Graph, Error> {
    multiply_in(DType::F16, 65504.0, graph)
}

/// Weights beyond the `greatest` number of `dtype` would become infinite, so they stay as they are.
fn multiply_in(dtype: DType, greatest: f64, graph: &Graph) -> Result<Graph, Error> {
    rewrite(graph, |b, node| {
        let (Op::MatMul | Op::Conv(_), &[x, weights]) = (&node.op, &node.inputs[..]) else {
            return Err(Miss::NoMatch);
        };
        let channels = b.shape(weights).iter().nth_back(1).and_then(Size::fixed).required()?;
        let applies = b.dtype(x) == DType::F32
            && channels >= FEWEST_CHANNELS
            && channels % 2 == 0
            && constant_magnitude(b, weights).is_some_and(|most| most <= greatest);
        require(applies)?;
        let operands = [x, weights].map(|operand| rounded(b, operand, dtype));
        Ok(b.add(node.op.clone(), &operands, node.ty.clone()))
    })
}

/// `value` as `dtype`. Rounding goes ahead of views and padding, into the kernel that computes it.
fn rounded(b: &mut Builder, value: Value, dtype: DType) -> Value {
    let Node { op, inputs, ty, .. } = b.node(value).clone();
    let ty = Type { dtype, ..ty };
    match op {
        Op::View(_) | Op::Pad(_) => {
            let inputs: Vec<Value> = inputs.into_iter().map(|input| rounded(b, input, dtype)).collect();
            b.add(op, &inputs, ty)
        }
        _ => b.add(Op::Map(precast_graph::Map::Cast), &[value], ty),
    }
}
