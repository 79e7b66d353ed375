//! Matrix products.

use precast_graph::{Builder, Value, ensure};

use super::arithmetic::in_floats;
use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("Gemm", 7, gemm),
    one("GroupedMatMul", 29, grouped_matmul),
    one("MatMul", 1, |node, g| g.matmul(node.input(0)?, node.input(1)?)),
];

/// `x` with its last two axes swapped, if it has two and `swap` says so.
pub(super) fn transposed_if(g: &mut Builder, x: Value, swap: bool) -> Result<Value> {
    match g.rank(x) {
        rank @ 2.. if swap => g.move_axis(x, rank - 1, rank - 2),
        _ => Ok(x),
    }
}

/// `x` times a factor, which is most often 1.
pub(super) fn scaled(g: &mut Builder, x: Value, factor: f32) -> Result<Value> {
    match factor {
        1.0 => Ok(x),
        _ if factor.fract() == 0.0 && !g.dtype(x).is_float() => g.times(x, factor as i64),
        _ => in_floats(g, x, |g, x| g.times(x, factor)),
    }
}

pub(super) fn gemm(node: &Node, g: &mut Builder) -> Result<Value> {
    let a = transposed_if(g, node.input(0)?, node.flag("transA", false)?)?;
    let b = transposed_if(g, node.input(1)?, node.flag("transB", false)?)?;
    ensure!(g.rank(b) == 2, "{} is not a matrix", g.ty(b));
    let product = g.matmul(a, b)?;
    let (product, beta) = (scaled(g, product, node.float("alpha", 1.0)?)?, node.float("beta", 1.0)?);
    match node.optional(2).filter(|_| beta != 0.0) {
        Some(bias) => {
            let bias = scaled(g, bias, beta)?;
            let bias = g.broadcast(bias, &g.shape(product))?;
            g.plus(product, bias)
        }
        None => Ok(product),
    }
}

fn grouped_matmul(node: &Node, g: &mut Builder) -> Result<Value> {
    let (weights, groups) = (transposed_if(g, node.input(1)?, node.flag("transB", false)?)?, node.input(2)?);
    let (rows, chosen) =
        (g.reshape_axes(node.input(0)?, 1..1, &[1.into(), 1.into()])?, g.take(weights, 0, groups)?);
    let products = g.matmul(rows, chosen)?;
    let products = g.squeeze(products, 2)?;
    let Some(bias) = node.optional(3) else { return Ok(products) };
    let bias = g.take(bias, 0, groups)?;
    g.plus(products, bias)
}
