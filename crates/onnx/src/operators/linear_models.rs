//! Linear classifiers and regressors.

use precast_graph::{Builder, Value};
use precast_tensor::{DType, Tensor};

use super::predictions::{Labels, Transform, both_classes, feature_rows};
use super::{CLASSICAL, Operator, items, one};
use crate::error::Result;
use crate::node::{Item, Node};

pub(super) const OPERATORS: &[Operator] = &[
    items("LinearClassifier", 1, classifier).domain(CLASSICAL),
    one("LinearRegressor", 1, regressor).domain(CLASSICAL),
];

/// `[rows, count]`, from a row of coefficients and an intercept for each score.
fn scores(node: &Node, g: &mut Builder, count: usize) -> Result<Value> {
    let (x, coefficients) =
        (feature_rows(g, node.input(0)?, DType::F32)?, node.float_vector("coefficients", g)?);
    let features = g.axis_size(coefficients, 0)?.floor_div(count);
    let weights = g.reshape(coefficients, &[count.into(), features])?;
    let weights = g.transpose(weights, &[1, 0])?;
    let products = g.matmul(x, weights)?;
    let Some(intercepts) = node.floats("intercepts")?.filter(|given| !given.is_empty()) else {
        return Ok(products);
    };
    let intercepts = g.constant(Tensor::vector(intercepts));
    let intercepts = g.respell(intercepts, &[count.into()], "it has {left} intercepts for {right} scores")?;
    g.plus(products, intercepts)
}

fn classifier(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    let labels = Labels::read(node, "classlabels_ints")?;
    let has_one_margin = labels.count() == 2 && node.floats("intercepts")?.is_some_and(|all| all.len() == 1);
    let scores = if has_one_margin {
        let margin = scores(node, g, 1)?;
        both_classes(g, margin, 0)?
    } else {
        scores(node, g, labels.count())?
    };
    Ok(vec![labels.best(node, g, scores)?, Item::Tensor(Transform::of(node)?.apply(g, scores)?)])
}

fn regressor(node: &Node, g: &mut Builder) -> Result<Value> {
    let scores = scores(node, g, node.count("targets")?.unwrap_or(1))?;
    Transform::of(node)?.apply(g, scores)
}
