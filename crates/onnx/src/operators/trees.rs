//! Ensembles of decision trees. Every row walks down every tree at once, one level in each round.

use precast_graph::{Builder, Combine, Coordinate, Unary, Value, bail, ensure, tensor_of, to_f64};
use precast_tensor::{DType, Tensor};

use super::activations::softmax;
use super::arithmetic::is_nan;
use super::{CLASSICAL, Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[one("TreeEnsemble", 5, tree_ensemble)
    .domain(CLASSICAL)
    .note("The transforms `SOFTMAX_ZERO` and `PROBIT` are not supported.")];

const MAX_DEPTH: usize = 1024;

/// For each of ONNX's modes, whether a feature passes that is less, equal, greater or NaN. The last
/// tests membership, and a member counts as equal.
const PASSES: [[bool; 4]; 7] = [
    [true, true, false, false],
    [true, false, false, false],
    [false, true, true, false],
    [false, false, true, false],
    [false, true, false, false],
    [true, false, true, true],
    [false, true, false, false],
];
const MEMBERSHIP: usize = 6;

/// Tables over the decisions and then the leaves. A leaf leads to itself.
#[derive(Default)]
struct Forest {
    decisions: usize,
    features: Vec<i64>,
    /// The value that the feature is compared with. It is NaN in a test of membership.
    splits: Vec<f64>,
    /// The next node for each of the four outcomes.
    next: Vec<[i64; 4]>,
    /// The first and the last position of each node's set in `members`. Every set ends with a NaN.
    sets: Vec<[i64; 2]>,
    members: Vec<f64>,
}

impl Forest {
    fn read(node: &Node, leaves: usize) -> Result<Self> {
        let numbers = |name| Ok(to_f64(&node.required(name, Node::tensor)?));
        let [modes, splits]: [Result<_>; 2] = ["nodes_modes", "nodes_splits"].map(numbers);
        let (modes, mut splits) = (modes?, splits?);
        let decisions = modes.len();
        let column = |name: &str| -> Result<_> {
            let column = node.required(name, Node::ints)?;
            ensure!(column.len() == decisions, "its attribute {name:?} needs a value for each node");
            Ok(column)
        };
        let children = |side: &str| -> Result<Vec<i64>> {
            let pairs = column(&format!("nodes_{side}nodeids"))?
                .into_iter()
                .zip(column(&format!("nodes_{side}leafs"))?);
            let child = |(id, is_leaf): (i64, i64)| {
                let (first, count) = if is_leaf != 0 { (decisions, leaves) } else { (0, decisions) };
                ensure!((0..count as i64).contains(&id), "a node leads to {id}, which is not there");
                Ok(first as i64 + id)
            };
            pairs.map(child).collect()
        };
        let (passed, failed) = (children("true")?, children("false")?);
        let nan_passes = node.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();
        let given = node.tensor("membership_values")?.map_or(Vec::new(), |members| to_f64(&members));
        let members = [&[f64::NAN], &given[..], &[f64::NAN]].concat();
        let (mut next, mut sets, mut end) = (Vec::new(), vec![[0; 2]; decisions + leaves], 0);
        splits.resize(decisions + leaves, f64::NAN);
        for (n, mode) in modes.into_iter().map(|mode| mode as usize).enumerate() {
            let Some(&(mut passes)) = PASSES.get(mode) else { bail!("there is no mode {mode}") };
            passes[3] |= nan_passes.get(n).is_some_and(|&flag| flag != 0);
            next.push(passes.map(|passes| if passes { passed[n] } else { failed[n] }));
            if mode == MEMBERSHIP {
                let Some(count) = members[end + 1..].iter().position(|member| member.is_nan()) else {
                    bail!("it has too few sets of members")
                };
                (sets[n], splits[n]) = ([end + 1, end + 1 + count].map(|place| place as i64), f64::NAN);
                end += 1 + count;
            }
        }
        next.extend((decisions..decisions + leaves).map(|leaf| [leaf as i64; 4]));
        let features = [column("nodes_featureids")?, vec![0; leaves]].concat();
        Ok(Self { decisions, features, splits, next, sets, members })
    }

    /// The most decisions on the way from a root to a leaf.
    fn depth(&self, roots: &[i64]) -> Result<usize> {
        ensure!(roots.iter().all(|root| (0..self.decisions as i64).contains(root)), "a root is not a node");
        let mut level = roots.to_vec();
        for depth in 0..=MAX_DEPTH {
            if level.is_empty() {
                return Ok(depth);
            }
            let children = level.iter().flat_map(|&node| self.next[node as usize]);
            level = children.filter(|&child| child < self.decisions as i64).collect();
            level.sort_unstable();
            level.dedup();
        }
        bail!("a tree has a cycle, or is more than {MAX_DEPTH} deep")
    }

    /// The nodes that `[rows, trees]` go to next.
    fn descend(&self, g: &mut Builder, x: Value, nodes: Value) -> Result<Value> {
        let look_up = |g: &mut Builder, table, places| {
            let table = g.constant(table);
            g.take(table, 0, places)
        };
        let floats = |g: &Builder, values: &[f64]| tensor_of(g.dtype(x), [values.len()], values);
        let columns = look_up(g, Tensor::vector(self.features.clone()), nodes)?;
        let (feature, split) = (g.take_along(x, 1, columns)?, look_up(g, floats(g, &self.splits), nodes)?);
        let mut is_equal = g.equal(feature, split)?;
        if let Some(widest @ 1..) = self.sets.iter().map(|[first, last]| last - first).max() {
            let (nodes, steps, feature) = (g.unsqueeze(nodes, 2)?, g.iota(widest)?, g.unsqueeze(feature, 2)?);
            let [first, last] = [0, 1]
                .map(|end| look_up(g, Tensor::vector(self.sets.iter().map(|set| set[end]).collect()), nodes));
            let places = g.plus(first?, steps)?;
            let places = g.min(places, last?)?;
            let members = look_up(g, floats(g, &self.members), places)?;
            let matches = g.equal(members, feature)?;
            let is_member = g.reduce(Combine::Max, matches, &[2])?;
            is_equal = g.squeeze(is_member, 2).and_then(|is_member| g.or(is_equal, is_member))?;
        }
        let mut outcome = g.size_value(0);
        for (number, holds) in (1..).zip([is_equal, g.less(split, feature)?, is_nan(g, feature)?]) {
            outcome = g.select(holds, number, outcome)?;
        }
        let entries = g.mul_add(nodes, 4, outcome)?;
        look_up(g, Tensor::vector(self.next.concat()), entries)
    }
}

fn tree_ensemble(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, weights) = (node.input(0)?, node.required("leaf_weights", Node::tensor)?);
    let (forest, roots) = (Forest::read(node, weights.len())?, node.required("tree_roots", Node::ints)?);
    let (rows, trees, depth) = (g.axis_size(x, 0)?, roots.len(), forest.depth(&roots)?);
    let roots = g.constant(Tensor::vector(roots));
    let roots = g.broadcast(roots, &[rows.clone(), trees.into()])?;
    let ends = g.repeat(depth.into(), false, &[roots], |g, _, nodes| {
        forest.descend(g, x, nodes[0]).map(|next| vec![next])
    })?;
    let leaves = g.minus(ends[0], forest.decisions)?;
    let (weights, targets) =
        (g.constant(weights), g.constant(Tensor::vector(node.required("leaf_targetids", Node::ints)?)));
    let weights = g.cast(weights, g.dtype(x))?;
    let (weights, targets) = (g.take(weights, 0, leaves)?, g.take(targets, 0, leaves)?);

    let (combine, divisor) = match node.int("aggregate_function", 1)? {
        0 => (Combine::Sum, trees),
        1 => (Combine::Sum, 1),
        2 => (Combine::Min, 1),
        3 => (Combine::Max, 1),
        other => bail!("there is no `aggregate_function` {other}"),
    };
    let shape = [rows, node.required("n_targets", Node::count)?.into()];
    let gathered = |g: &mut Builder, values, combine: Combine| {
        let identity = g.constant(combine.identity(g.dtype(values)));
        let start = g.broadcast(identity, &shape)?;
        g.scatter(start, values, &[Coordinate::Axis(0), Coordinate::Operand(0)], &[targets], Some(combine))
    };
    let mut y = gathered(g, weights, combine)?;
    if combine != Combine::Sum {
        let reached =
            g.full(DType::Bool, &g.shape(weights), 1).and_then(|all| gathered(g, all, Combine::Max))?;
        y = g.select(reached, y, 0)?;
    }
    let y = g.divide(y, divisor)?;
    match node.int("post_transform", 0)? {
        0 => Ok(y),
        1 => softmax(g, y, &[1]),
        2 => g.unary(Unary::Sigmoid, y),
        other => bail!("its `post_transform` {other} is not supported"),
    }
}
