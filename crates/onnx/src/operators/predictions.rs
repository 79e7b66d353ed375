//! What classical models share: rows of features going in, and scores and labels coming out.

use precast_graph::{Builder, Combine, Unary, Value, bail, ensure};
use precast_tensor::{DType, Tensor};

use super::activations::softmax;
use super::reductions::first_extreme;
use super::{CLASSICAL, Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[one("ZipMap", 1, |node, _| node.input(0))
    .domain(CLASSICAL)
    .note("Gives its input, with a column for each class, in place of a list of maps.")];

/// What a user should know of every classifier.
pub(super) const LABELS: &str = "Only for integer labels.";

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
pub(super) struct Labels(Vec<i64>);

impl Labels {
    pub fn read(node: &Node, name: &str) -> Result<Self> {
        let labels = node.ints(name)?.unwrap_or_default();
        ensure!(
            !labels.is_empty(),
            "its classes have no integer labels, and string tensors are not supported: \
             train it on class numbers, as scikit-learn's `LabelEncoder` gives"
        );
        Ok(Self(labels))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// For each row of `[rows, classes]`, the label of the first class that has the most.
    pub fn best(&self, g: &mut Builder, merits: Value) -> Result<Value> {
        g.require_equal(g.axis_size(merits, 1)?, self.count(), "it has {left} scores for {right} classes")?;
        let (best, _) = first_extreme(g, merits, 1, Combine::Max, Combine::Min)?;
        let (labels, best) = (g.constant(Tensor::vector(self.0.clone())), g.squeeze(best, 1)?);
        g.take(labels, 0, best)
    }
}

/// The scores of two classes from that of the second, `[rows, 1]`, given that they add up to `total`.
pub(super) fn both_classes(g: &mut Builder, second: Value, total: i32) -> Result<Value> {
    let first = g.minus(total, second)?;
    g.concat(&[first, second], 1)
}
