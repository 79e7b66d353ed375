//! Classification losses.

use precast_graph::{Builder, Combine, Unary, Value};
use precast_tensor::DType;

use super::activations::log_softmax;
use super::{Operator, many, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", 12, |node, g| loss(node, g, node.input(0)?)),
    many("SoftmaxCrossEntropyLoss", 12, |node, g| {
        let log_probabilities = log_softmax(g, node.input(0)?, &[1])?;
        Ok(vec![loss(node, g, log_probabilities)?, log_probabilities])
    }),
];

#[derive(Clone, Copy)]
enum Reduction {
    Mean,
    Sum,
    None,
}

fn total(g: &mut Builder, x: Value) -> Result<Value> {
    let sum = g.reduce(Combine::Sum, x, &(0..g.rank(x)).collect::<Vec<_>>())?;
    g.reshape(sum, &[])
}

fn loss(node: &Node, g: &mut Builder, log_probabilities: Value) -> Result<Value> {
    let targets = g.cast(node.input(1)?, DType::I64)?;
    let is_ignored = match node.optional_int("ignore_index")? {
        Some(ignored) => g.equal(targets, ignored)?,
        None => g.scalar(DType::Bool, 0)?,
    };
    let targets = g.select(is_ignored, 0, targets)?;
    let weights = match node.optional(2) {
        Some(weights) => g.take(weights, 0, targets)?,
        None => g.full(g.dtype(log_probabilities), &g.shape(targets), 1)?,
    };
    let classes = g.unsqueeze(targets, 1)?;
    let picked = g.take_along(log_probabilities, 1, classes)?;
    let picked = g.squeeze(picked, 1)?;
    let losses = g.unary(Unary::Neg, picked)?;
    let losses = g.times(losses, weights)?;
    let (losses, weights) = (g.select(is_ignored, 0, losses)?, g.select(is_ignored, 0, weights)?);
    match node.choice(
        "reduction",
        &[("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)],
    )? {
        Reduction::Mean => {
            let (sum, weight) = (total(g, losses)?, total(g, weights)?);
            g.divide(sum, weight)
        }
        Reduction::Sum => total(g, losses),
        Reduction::None => Ok(losses),
    }
}
