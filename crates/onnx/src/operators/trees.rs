//! Ensembles of decision trees, read from the two forms that ONNX has for them.

use std::collections::{BTreeSet, HashMap, HashSet};

use precast_graph::{Builder, Combine, Value, bail, ensure, tensor_of, to_f64};
use precast_tensor::DType;

use super::forest::{Decision, Forest, Vote};
use super::predictions::{Labels, Transform, both_classes, feature_rows};
use super::{CLASSICAL, Operator, items, one};
use crate::error::Result;
use crate::node::{Item, Node};

pub(super) const OPERATORS: &[Operator] = &[
    one("TreeEnsemble", 5, tree_ensemble).domain(CLASSICAL),
    items("TreeEnsembleClassifier", 1, classifier).domain(CLASSICAL),
    one("TreeEnsembleRegressor", 1, regressor).domain(CLASSICAL),
];

/// ONNX's modes in the order of their numbers, and whether a feature passes that is less, equal,
/// greater or NaN.
const MODES: [(&str, [bool; 4]); 7] = [
    ("BRANCH_LEQ", [true, true, false, false]),
    ("BRANCH_LT", [true, false, false, false]),
    ("BRANCH_GTE", [false, true, true, false]),
    ("BRANCH_GT", [false, false, true, false]),
    ("BRANCH_EQ", [false, true, false, false]),
    ("BRANCH_NEQ", [true, false, true, true]),
    ("BRANCH_MEMBER", [false, true, false, false]),
];
const MEMBERSHIP: usize = 6;

/// How votes are combined, and whether the result is then divided by the number of trees.
#[derive(Clone, Copy)]
struct Aggregate(Combine, bool);

impl Aggregate {
    const SUM: Self = Self(Combine::Sum, false);
    const AVERAGE: Self = Self(Combine::Sum, true);
    const MIN: Self = Self(Combine::Min, false);
    const MAX: Self = Self(Combine::Max, false);

    /// `[rows, targets]` for the node's input, in `f64` if that is, and else in `f32`.
    fn scores(self, node: &Node, g: &mut Builder, forest: &Forest, targets: usize) -> Result<Value> {
        let (Self(combine, averages), x) = (self, node.input(0)?);
        let x = feature_rows(g, x, if g.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 })?;
        let scores = forest.scores(g, x, targets, combine)?;
        if averages { g.divide(scores, forest.roots.len()) } else { Ok(scores) }
    }
}

/// An attribute that has a value for each of so many nodes or votes.
fn column<'a, T>(
    node: &Node<'a>,
    name: &str,
    count: usize,
    read: impl FnOnce(&Node<'a>, &str) -> Result<Option<Vec<T>>>,
) -> Result<Vec<T>> {
    let column = read(node, name)?.unwrap_or_default();
    ensure!(column.len() == count, "its attribute {name:?} has {} values, and needs {count}", column.len());
    Ok(column)
}

/// The numbers in an attribute that is a tensor.
fn elements(node: &Node, name: &str) -> Result<Option<Vec<f64>>> {
    Ok(node.tensor(name)?.as_ref().map(to_f64))
}

/// A list of floats, or the tensor that may stand in its place.
fn reals(node: &Node, name: &str) -> Result<Option<Vec<f64>>> {
    let listed = node.floats(name)?.map(|floats| floats.into_iter().map(f64::from).collect());
    Ok(elements(node, &format!("{name}_as_tensor"))?.or(listed))
}

/// What both forms say of the tests in their nodes.
struct Tests {
    features: Vec<i64>,
    splits: Vec<f64>,
    nan_passes: Vec<i64>,
}

impl Tests {
    fn read(node: &Node, splits: Vec<f64>) -> Result<Self> {
        let features = column(node, "nodes_featureids", splits.len(), Node::ints)?;
        Ok(Self {
            features,
            splits,
            nan_passes: node.ints("nodes_missing_value_tracks_true")?.unwrap_or_default(),
        })
    }

    fn decision(&self, n: usize, mut passes: [bool; 4], [passed, failed]: [usize; 2]) -> Decision {
        passes[3] |= self.nan_passes.get(n).is_some_and(|&flag| flag != 0);
        let next = passes.map(|passes| if passes { passed } else { failed });
        Decision { feature: self.features[n], split: self.splits[n], members: Vec::new(), next }
    }
}

/// The form of opset 5, where decisions and leaves each go by their position.
fn positional_forest(node: &Node) -> Result<Forest> {
    let (modes, weights) =
        (node.required("nodes_modes", elements)?, node.required("leaf_weights", elements)?);
    let (count, leaves) = (modes.len(), weights.len());
    let number = |id: i64, is_leaf: bool| -> Result<_> {
        let (first, count) = if is_leaf { (count, leaves) } else { (0, count) };
        ensure!((id as usize) < count, "a tree leads to {id}, which is not there");
        Ok(first + id as usize)
    };
    let children = |side: &str| -> Result<Vec<_>> {
        let ids = column(node, &format!("nodes_{side}nodeids"), count, Node::ints)?;
        let flags = column(node, &format!("nodes_{side}leafs"), count, Node::ints)?;
        ids.into_iter().zip(flags).map(|(id, flag)| number(id, flag != 0)).collect()
    };
    let (passed, failed) = (children("true")?, children("false")?);
    let tests = Tests::read(node, column(node, "nodes_splits", count, elements)?)?;
    let members = elements(node, "membership_values")?.unwrap_or_default();
    let (mut sets, mut decisions) = (members.split(|member| member.is_nan()), Vec::new());
    for (n, mode) in modes.into_iter().map(|mode| mode as usize).enumerate() {
        let Some(&(_, passes)) = MODES.get(mode) else { bail!("there is no mode {mode}") };
        let mut decision = tests.decision(n, passes, [passed[n], failed[n]]);
        if mode == MEMBERSHIP {
            let Some(set) = sets.next() else { bail!("it has too few sets of members") };
            (decision.split, decision.members) = (f64::NAN, set.into());
        }
        decisions.push(decision);
    }
    let roots = node.required("tree_roots", Node::ints)?.into_iter().map(|root| number(root, false));
    let targets = column(node, "leaf_targetids", leaves, Node::ints)?;
    let leaves = targets.into_iter().zip(weights).map(|(target, weight)| vec![Vote { target, weight }]);
    Ok(Forest { roots: roots.collect::<Result<_>>()?, decisions, leaves: leaves.collect() })
}

/// The older form, where a node goes by its tree's name and its own. The attributes of its votes
/// begin with `votes`.
fn named_forest(node: &Node, votes: &str) -> Result<Forest> {
    let modes = node.required("nodes_modes", Node::strings)?;
    let ints = |name: &str| column(node, name, modes.len(), Node::ints);
    let (trees, ids) = (ints("nodes_treeids")?, ints("nodes_nodeids")?);
    let (passed, failed) = (ints("nodes_truenodeids")?, ints("nodes_falsenodeids")?);
    let tests = Tests::read(node, column(node, "nodes_values", modes.len(), reals)?)?;

    let (leaves, inner): (Vec<_>, Vec<_>) = (0..modes.len()).partition(|&n| modes[n] == "LEAF");
    let numbers: HashMap<_, _> = inner.iter().chain(&leaves).map(|&n| (trees[n], ids[n])).zip(0..).collect();
    ensure!(numbers.len() == modes.len(), "two nodes of a tree have one id");
    let number = |tree: i64, id: i64| -> Result<usize> {
        let Some(&number) = numbers.get(&(tree, id)) else { bail!("tree {tree} has no node {id}") };
        Ok(number)
    };
    let decision = |&n: &usize| {
        let Some(&(_, passes)) = MODES[..MEMBERSHIP].iter().find(|(name, _)| modes[n] == *name) else {
            bail!("there is no mode {:?}", modes[n])
        };
        Ok(tests.decision(n, passes, [number(trees[n], passed[n])?, number(trees[n], failed[n])?]))
    };
    // The first node of each tree is its root.
    let mut seen = HashSet::new();
    let roots = (0..modes.len()).filter(|&n| seen.insert(trees[n])).map(|n| number(trees[n], ids[n]));
    let mut forest = Forest {
        roots: roots.collect::<Result<_>>()?,
        decisions: inner.iter().map(decision).collect::<Result<_>>()?,
        leaves: vec![Vec::new(); leaves.len()],
    };

    let weights = node.required(&format!("{votes}_weights"), reals)?;
    let ints = |name: &str| column(node, &format!("{votes}_{name}"), weights.len(), Node::ints);
    let (trees, ids, targets) = (ints("treeids")?, ints("nodeids")?, ints("ids")?);
    for (n, &weight) in weights.iter().enumerate() {
        // Some exporters give decisions weights too, which count for nothing.
        if let Some(leaf) = number(trees[n], ids[n])?.checked_sub(inner.len()) {
            forest.leaves[leaf].push(Vote { target: targets[n], weight });
        }
    }
    Ok(forest)
}

fn tree_ensemble(node: &Node, g: &mut Builder) -> Result<Value> {
    let aggregates = [Aggregate::AVERAGE, Aggregate::SUM, Aggregate::MIN, Aggregate::MAX];
    let Some(aggregate) = aggregates.get(node.int("aggregate_function", 1)? as usize) else {
        bail!("its `aggregate_function` is not one of ONNX's")
    };
    let Some(&(_, transform)) = Transform::ALL.get(node.int("post_transform", 0)? as usize) else {
        bail!("its `post_transform` is not supported")
    };
    let scores =
        aggregate.scores(node, g, &positional_forest(node)?, node.required("n_targets", Node::count)?)?;
    transform.apply(g, scores)
}

/// Scores with the base value of each target added, as `f32`.
fn based(g: &mut Builder, scores: Value, base: &[f64]) -> Result<Value> {
    if base.is_empty() {
        return g.cast(scores, DType::F32);
    }
    let base = g.constant(tensor_of(g.dtype(scores), [base.len()], base));
    let base = g.broadcast(base, &g.shape(scores))?;
    let sums = g.plus(scores, base)?;
    g.cast(sums, DType::F32)
}

fn regressor(node: &Node, g: &mut Builder) -> Result<Value> {
    let aggregates = [
        ("SUM", Aggregate::SUM),
        ("AVERAGE", Aggregate::AVERAGE),
        ("MIN", Aggregate::MIN),
        ("MAX", Aggregate::MAX),
    ];
    let (forest, targets) = (named_forest(node, "target")?, node.required("n_targets", Node::count)?);
    let scores = node.choice("aggregate_function", &aggregates)?.scores(node, g, &forest, targets)?;
    let scores = based(g, scores, &reals(node, "base_values")?.unwrap_or_default())?;
    Transform::of(node)?.apply(g, scores)
}

/// The scores of two classes where the leaves have one between them, and the merits that decide the
/// label. It is the second class's, whichever an exporter files it under.
fn binary_scores(node: &Node, g: &mut Builder, mut forest: Forest, base: &[f64]) -> Result<[Value; 2]> {
    forest.leaves.iter_mut().flatten().for_each(|vote| vote.target = 0);
    let second = Aggregate::SUM.scores(node, g, &forest, 1)?;
    let second = based(g, second, &base[..base.len().min(1)])?;
    if Transform::of(node)? != Transform::None || forest.leaves.iter().flatten().any(|vote| vote.weight < 0.0)
    {
        return Ok([both_classes(g, second, 0)?; 2]);
    }
    // It is a probability. An even split goes to the first class, though its sum may round up.
    let rounding = (forest.roots.len() + 2) as f64 * 0.5f64.powi(26);
    let least = g.minus(second, rounding)?;
    Ok([both_classes(g, second, 1)?, both_classes(g, least, 1)?])
}

fn classifier(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    let labels = Labels::read(node, "classlabels_int64s")?;
    let (forest, base) = (named_forest(node, "class")?, reals(node, "base_values")?.unwrap_or_default());
    let voted: BTreeSet<_> = forest.leaves.iter().flatten().map(|vote| vote.target).collect();
    let [scores, merits] = if labels.count() == 2 && voted.len() == 1 {
        binary_scores(node, g, forest, &base)?
    } else {
        let scores = Aggregate::SUM.scores(node, g, &forest, labels.count())?;
        [based(g, scores, &base)?; 2]
    };
    Ok(vec![labels.best(node, g, merits)?, Item::Tensor(Transform::of(node)?.apply(g, scores)?)])
}
