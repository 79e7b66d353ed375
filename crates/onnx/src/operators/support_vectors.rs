//! Support vector machines, and the distances that they and nearest neighbours go by.

use precast_graph::{Builder, Combine, Unary, Value, bail, ensure};
use precast_tensor::{DType, Tensor};

use super::constants::positions;
use super::predictions::{Labels, Transform, both_classes, feature_rows};
use super::{CLASSICAL, MICROSOFT, Operator, items, one};
use crate::error::{Result, invalid};
use crate::node::{Item, Node};

pub(super) const OPERATORS: &[Operator] = &[
    one("CDist", 1, distances).domain(MICROSOFT).note("Only the Euclidean distance and its square."),
    items("SVMClassifier", 1, classifier).domain(CLASSICAL),
    one("SVMRegressor", 1, regressor).domain(CLASSICAL),
];

/// The squared distance from each row of `a` to each row of `b`.
fn squared_distances(g: &mut Builder, a: Value, b: Value) -> Result<Value> {
    ensure!((g.rank(a), g.rank(b)) == (2, 2), "{} and {} need two axes each", g.ty(a), g.ty(b));
    g.require_equal(
        g.axis_size(a, 1)?,
        g.axis_size(b, 1)?,
        "rows of {left} and {right} features have no distance",
    )?;
    let a = g.unsqueeze(a, 1)?;
    let gaps = g.minus(a, b)?;
    let squares = g.times(gaps, gaps)?;
    let sums = g.reduce(Combine::Sum, squares, &[2])?;
    g.squeeze(sums, 2)
}

fn distances(node: &Node, g: &mut Builder) -> Result<Value> {
    let squares = squared_distances(g, node.input(0)?, node.input(1)?)?;
    let takes_root = node.choice("metric", &[("sqeuclidean", false), ("euclidean", true)])?;
    if takes_root { g.unary(Unary::Sqrt, squares) } else { Ok(squares) }
}

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

/// `[rows, count]`: the node's kernel of each row and each of so many support vectors.
fn similarities(node: &Node, g: &mut Builder, count: i64) -> Result<Value> {
    use Kernel::{Linear, Polynomial, Radial, Sigmoid};
    let kernels = [("LINEAR", Linear), ("POLY", Polynomial), ("RBF", Radial), ("SIGMOID", Sigmoid)];
    let (kernel, parameters) = (node.choice("kernel_type", &kernels)?, node.floats("kernel_params")?);
    let [gamma, offset, degree] =
        parameters.and_then(|given| given.first_chunk().copied()).unwrap_or_default();
    let (x, vectors) =
        (feature_rows(g, node.input(0)?, DType::F32)?, node.float_vector("support_vectors", g)?);
    let vectors = g.reshape(vectors, &[count.into(), g.axis_size(vectors, 0)?.floor_div(count)])?;
    if kernel == Radial {
        let squares = squared_distances(g, x, vectors)?;
        let exponents = g.times(squares, -gamma)?;
        return g.unary(Unary::Exp, exponents);
    }
    let columns = g.transpose(vectors, &[1, 0])?;
    let products = g.matmul(x, columns)?;
    let line = g.mul_add(products, gamma, offset)?;
    match kernel {
        Polynomial => g.pow(line, degree),
        Sigmoid => g.unary(Unary::Tanh, line),
        _ => Ok(products),
    }
}

fn regressor(node: &Node, g: &mut Builder) -> Result<Value> {
    // With no support vectors, the coefficients are those of the features themselves.
    let terms = match node.int("n_supports", 0)? {
        0 => feature_rows(g, node.input(0)?, DType::F32)?,
        count => similarities(node, g, count)?,
    };
    let (coefficients, rho) = (node.float_vector("coefficients", g)?, node.float_vector("rho", g)?);
    let (coefficients, rho) = (g.unsqueeze(coefficients, 1)?, g.slice_axis(rho, 0, 0, 1)?);
    let sums = g.matmul(terms, coefficients)?;
    let mut scores = g.plus(sums, rho)?;
    if node.flag("one_class", false)? {
        let (is_inside, one) = (g.less(0, scores)?, g.scalar(DType::F32, 1)?);
        scores = g.select(is_inside, one, -1)?;
    }
    Transform::of(node)?.apply(g, scores)
}

/// The contests between every two of so many classes, each named by its classes in ascending order.
fn contests(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

/// `[rows, contests]`, positive where the first class of a contest wins it.
fn margins(node: &Node, g: &mut Builder, classes: usize) -> Result<Value> {
    let (counts, rho) = (node.required("vectors_per_class", Node::ints)?, node.float_vector("rho", g)?);
    let fits =
        classes > 1 && counts.len() == classes && counts.iter().all(|count| (0..1 << 31).contains(count));
    ensure!(fits, "it needs two classes or more, and a count of support vectors for each");
    let rho = g.respell(
        rho,
        &[(classes * (classes - 1) / 2).into()],
        "it has {left} values of `rho`, and needs {right}",
    )?;
    let (total, rivals) = (counts.iter().sum(), classes - 1);
    let (similarities, coefficients) = (similarities(node, g, total)?, node.float_vector("coefficients", g)?);
    let coefficients = g.reshape(coefficients, &[rivals.into(), total.into()])?;
    let coefficients = g.transpose(coefficients, &[1, 0])?;

    // The vectors of each class have a share in its contest with each of its rivals.
    let (mut shares, mut start) = (Vec::new(), 0);
    for count in counts {
        let (own, weights) =
            (g.slice_axis(similarities, 1, start, count)?, g.slice_axis(coefficients, 0, start, count)?);
        shares.push(g.matmul(own, weights)?);
        start += count;
    }
    let shares = g.concat(&shares, 1)?;
    let places = contests(classes).map(|(a, b)| ((a * rivals + b - 1) as i64, (b * rivals + a) as i64));
    let (first, second): (Vec<_>, Vec<_>) = places.unzip();
    let (first, second) = (g.constant(Tensor::vector(first)), g.constant(Tensor::vector(second)));
    let (first, second) = (g.take(shares, 1, first)?, g.take(shares, 1, second)?);
    let sums = g.plus(first, second)?;
    g.plus(sums, rho)
}

/// `[rows, classes, classes]`: the chance that one class beats another, given that of the first
/// class of each contest. The diagonal is 0.
fn crosstable(g: &mut Builder, wins: Value, classes: usize) -> Result<Value> {
    let (mut places, count) = (vec![0; classes * classes], contests(classes).count() as i64);
    for (number, (first, second)) in (1..).zip(contests(classes)) {
        (places[first * classes + second], places[second * classes + first]) = (number, count + number);
    }
    let places = g.constant(Tensor::from_vec(vec![classes, classes], places).map_err(invalid)?);
    let losses = g.minus(1, wins)?;
    let chances = g.concat(&[wins, losses], 1)?;
    let chances = g.pad_axis(chances, 1, 1, 0, 0)?;
    g.take(chances, 1, places)
}

/// The probabilities `p` of the classes that best explain a crosstable. They minimise `p' Q p`, by
/// Wu, Lin and Weng's iteration, and each row stops as early as it does in LIBSVM.
fn couple(g: &mut Builder, chances: Value, classes: usize) -> Result<Value> {
    let (against, rows) = (g.transpose(chances, &[0, 2, 1])?, g.axis_size(chances, 0)?);
    let squares = g.times(against, against)?;
    let (diagonal, products) = (g.reduce(Combine::Sum, squares, &[2])?, g.times(chances, against)?);
    let (down, across) = (positions(g, chances, 1)?, positions(g, chances, 2)?);
    let (is_diagonal, elsewhere) = (g.equal(down, across)?, g.unary(Unary::Neg, products)?);
    let q = g.select(is_diagonal, diagonal, elsewhere)?;

    // `Q p - p' Q p`, which is 0 at the minimum. `p` is a column.
    let residual = |g: &mut Builder, p| {
        let slope = g.matmul(q, p)?;
        let terms = g.times(p, slope)?;
        let level = g.reduce(Combine::Sum, terms, &[1])?;
        g.minus(slope, level)
    };
    let adjust = |g: &mut Builder, class: &_, p: &[Value]| -> Result<_> {
        let (residual, is_own) = (residual(g, p[0])?, g.equal(down, class)?);
        let steps = g.divide(residual, diagonal)?;
        let step = g.select(is_own, steps, 0)?;
        let moved = g.minus(p[0], step)?;
        let total = g.reduce(Combine::Sum, moved, &[1])?;
        Ok(vec![g.divide(moved, total)?])
    };
    let even = g.full(DType::F32, &[rows, classes.into(), 1.into()], 1.0 / classes as f64)?;
    let initial = [g.scalar(DType::Bool, 1)?, even];
    let results = g.repeat(classes.max(100).into(), true, &initial, |g, _, carried| -> Result<_> {
        let residual = residual(g, carried[1])?;
        let errors = g.unary(Unary::Abs, residual)?;
        let is_off = g.at_most(0.005 / classes as f64, errors)?;
        let (is_open, goes_on) =
            (g.reduce(Combine::Max, is_off, &[1])?, g.reduce(Combine::Max, is_off, &[0, 1, 2])?);
        let swept = g.repeat(classes.into(), false, &carried[1..], |g, class, p| adjust(g, class, p))?;
        Ok(vec![g.reshape(goes_on, &[])?, g.select(is_open, swept[0], carried[1])?])
    })?;
    g.squeeze(results[1], 2)
}

/// Each class's probability, from Platt's sigmoid of each margin.
fn probabilities(node: &Node, g: &mut Builder, margins: Value, classes: usize) -> Result<Value> {
    let (slopes, offsets) = (node.float_vector("prob_a", g)?, node.float_vector("prob_b", g)?);
    let logits = g.mul_add(margins, slopes, offsets)?;
    let logits =
        g.respell(logits, &g.shape(margins), "it has {left} sigmoids for {right} pairs of classes")?;
    let logits = g.unary(Unary::Neg, logits)?;
    let wins = g.unary(Unary::Sigmoid, logits)?;
    let wins = g.clamp(wins, 1e-7, 1.0 - 1e-7)?;
    let chances = crosstable(g, wins, classes)?;
    couple(g, chances, classes)
}

fn classifier(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    if node.floats("support_vectors")?.is_none() {
        bail!("it has no support vectors: export it as a LinearClassifier");
    }
    let labels = Labels::read(node, "classlabels_ints")?;
    let (classes, margins) = (labels.count(), margins(node, g, labels.count())?);
    let wins = g.less(0, margins)?;
    let wins = g.cast(wins, DType::F32)?;
    let wins = crosstable(g, wins, classes)?;
    let votes = g.reduce(Combine::Sum, wins, &[2])?;
    let votes = g.squeeze(votes, 2)?;
    let scores = match node.floats("prob_a")?.is_some_and(|slopes| !slopes.is_empty()) {
        true => probabilities(node, g, margins, classes)?,
        false if classes == 2 => both_classes(g, margins, 0)?,
        false => margins,
    };
    Ok(vec![labels.best(node, g, votes)?, Item::Tensor(Transform::of(node)?.apply(g, scores)?)])
}
