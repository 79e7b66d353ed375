//! What classical models share: rows of features going in, and scores and labels coming out.

use precast_graph::{Builder, Combine, Unary, Value, bail};
use precast_tensor::{DType, Tensor};

use super::activations::softmax;
use super::reductions::first_extreme;
use super::{CLASSICAL, Operator, one};
use crate::error::Result;
use crate::node::{Item, Node};

pub(super) const OPERATORS: &[Operator] = &[one("ZipMap", 1, |node, _| node.input(0))
    .domain(CLASSICAL)
    .note("Returns a tensor with one column per class, not a list of maps. The model's metadata has the labels.")];

/// `x` as `[rows, features]` of a type. A vector is one row.
pub(super) fn feature_rows(g: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    let x = g.cast(x, dtype)?;
    match g.rank(x) {
        0 => bail!("a scalar is not a row of features"),
        1 => g.unsqueeze(x, 0),
        rank => g.merge_axes(x, 1..rank),
    }
}

/// The last step from `[rows, targets]` to scores.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax in which zeros stay zeros.
    SoftmaxZero,
}

impl Transform {
    /// In the order of ONNX's numbers. The next is `PROBIT`.
    pub const ALL: [(&str, Self); 4] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
    ];

    pub fn of(node: &Node) -> Result<Self> {
        node.choice("post_transform", &Self::ALL)
    }

    pub fn apply(self, g: &mut Builder, scores: Value) -> Result<Value> {
        match self {
            Self::None => Ok(scores),
            Self::Softmax => softmax(g, scores, &[1]),
            Self::Logistic => g.unary(Unary::Sigmoid, scores),
            Self::SoftmaxZero => {
                let is_zero = g.equal(scores, 0)?;
                let logits = g.select(is_zero, f64::NEG_INFINITY, scores)?;
                let shares = softmax(g, logits, &[1])?;
                g.select(is_zero, 0, shares)
            }
        }
    }
}

/// The label of each class of a classifier.
pub(super) struct Labels(Tensor);

impl Labels {
    /// `integers` is the name of the attribute that has them, unless they are strings.
    pub fn read(node: &Node, integers: &str) -> Result<Self> {
        let integers = node.ints(integers)?.filter(|labels| !labels.is_empty()).map(Tensor::vector);
        match node.string_vector("classlabels_strings")?.or(integers) {
            Some(labels) => Ok(Self(labels)),
            None => bail!("its classes have no labels"),
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// For each row of `[rows, classes]`, the label of the first class that has the most.
    pub fn best(&self, node: &Node, g: &mut Builder, merits: Value) -> Result<Item> {
        g.require_equal(g.axis_size(merits, 1)?, self.count(), "it has {left} scores for {right} classes")?;
        let (best, _) = first_extreme(g, merits, 1, Combine::Max, Combine::Min)?;
        let (labels, best) = (g.constant(node.codes(&self.0)), g.squeeze(best, 1)?);
        Ok(Item::Tensor(g.take(labels, 0, best)?).of_type(self.0.dtype()))
    }
}

/// The scores of two classes from that of the second, `[rows, 1]`, given that they add up to `total`.
pub(super) fn both_classes(g: &mut Builder, second: Value, total: i32) -> Result<Value> {
    let first = g.minus(total, second)?;
    g.concat(&[first, second], 1)
}
