//! Puts ONNX's trees, which have seven kinds of test and nodes in any order, into the primitive's form.

use std::collections::BTreeMap;

use precast_graph::{self as graph, Builder, Combine, Split, TreeNode, Value, bail, ensure};
use precast_tensor::DType;

use crate::error::Result;

/// A node that tests a feature.
pub(super) struct Decision {
    pub feature: i64,
    /// What the feature is compared with. It is NaN in a test of membership.
    pub split: f64,
    /// Further values that count as equal.
    pub members: Vec<f64>,
    /// The next node, for a feature that is less, equal, greater or NaN.
    pub next: [usize; 4],
}

/// What a leaf adds to one target.
#[derive(Clone, Copy)]
pub(super) struct Vote {
    pub target: i64,
    pub weight: f64,
}

/// Trees whose nodes are numbered through the decisions and then the leaves. Every number that
/// leads to a node is in range.
pub(super) struct Forest {
    pub roots: Vec<usize>,
    pub decisions: Vec<Decision>,
    pub leaves: Vec<Vec<Vote>>,
}

/// The numbers above the interval before, up to and including `end`, and the node that they lead to.
#[derive(Clone, Copy)]
struct Interval {
    end: f64,
    next: usize,
}

/// The primitive's nodes, as they are written.
struct Nodes {
    dtype: DType,
    combine: Combine,
    written: Vec<TreeNode>,
}

impl Nodes {
    fn rounded(&self, number: f64) -> f64 {
        if self.dtype == DType::F32 { f64::from(number as f32) } else { number }
    }

    fn push(&mut self, node: TreeNode) -> usize {
        self.written.push(node);
        self.written.len() - 1
    }

    fn leaf(&mut self, votes: &[Vote]) -> usize {
        let mut weights = BTreeMap::new();
        for &Vote { target, weight } in votes {
            let merged = weights.get(&target).map_or(weight, |&earlier| self.combine.apply(earlier, weight));
            weights.insert(target, self.rounded(merged));
        }
        let vote = |(target, weight)| graph::Vote { target: target as usize, weight };
        self.push(TreeNode::Leaf(weights.into_iter().map(vote).collect()))
    }

    /// The first of the splits that make a decision, whose next nodes have these numbers.
    fn decision(&mut self, decision: &Decision, [less, equal, greater, nan]: [usize; 4]) -> usize {
        let values = decision.members.iter().chain([&decision.split]).filter(|value| !value.is_nan());
        let mut values: Vec<f64> = values.map(|&value| self.rounded(value)).collect();
        values.sort_by(f64::total_cmp);
        values.dedup();

        let mut intervals = Vec::new();
        for &value in &values {
            intervals.extend(
                (value > f64::NEG_INFINITY).then_some(Interval { end: value.next_down(), next: less }),
            );
            intervals.push(Interval { end: value, next: equal });
        }
        // NaN goes with some interval, so it gets an empty one in case no number goes where it does.
        let above = if values.is_empty() { less } else { greater };
        intervals.push(Interval { end: f64::INFINITY, next: above });
        let of_nan = intervals.iter().all(|interval| interval.next != nan);
        intervals.extend(of_nan.then_some(Interval { end: f64::INFINITY, next: nan }));
        let joined: Vec<_> =
            intervals.chunk_by(|a, b| a.next == b.next).map(|run| run[run.len() - 1]).collect();
        self.search(decision.feature as usize, &joined, nan)
    }

    /// A binary search for the interval that holds a feature.
    fn search(&mut self, feature: usize, intervals: &[Interval], nan: usize) -> usize {
        let (lower, upper) = intervals.split_at(intervals.len() / 2);
        let Some(last) = lower.last() else { return upper[0].next };
        let next = [lower, upper].map(|half| self.search(feature, half, nan));
        let nan_is_greater = upper.iter().any(|interval| interval.next == nan);
        self.push(TreeNode::Split(Split { feature, threshold: last.end, next, nan_is_greater }))
    }
}

impl Forest {
    /// The same trees for features of `dtype`, with each node after those that it leads to.
    fn ordered(&self, dtype: DType, combine: Combine) -> Result<graph::Forest> {
        let mut nodes = Nodes { dtype, combine, written: Vec::new() };
        let mut numbers = vec![None; self.decisions.len() + self.leaves.len()];
        for &root in &self.roots {
            let mut path = vec![root];
            while let Some(&node) = path.last() {
                ensure!(path.len() <= numbers.len(), "a tree has a cycle");
                let decision = self.decisions.get(node);
                if let Some(&next) =
                    decision.and_then(|d| d.next.iter().find(|&&next| numbers[next].is_none()))
                {
                    path.push(next);
                    continue;
                }
                numbers[node] = numbers[node].or_else(|| match decision {
                    Some(decision) => Some(
                        nodes.decision(decision, decision.next.map(|next| numbers[next].unwrap_or_default())),
                    ),
                    None => Some(nodes.leaf(&self.leaves[node - self.decisions.len()])),
                });
                path.pop();
            }
        }
        let roots = self.roots.iter().filter_map(|&root| numbers[root]).collect();
        Ok(graph::Forest { combine, roots, nodes: nodes.written })
    }

    /// `[rows, targets]`: the votes of the leaves that each row of `x` reaches, combined in the
    /// order of the trees, so that a tie between classes stays one. With no vote a score is 0.
    pub fn scores(&self, g: &mut Builder, x: Value, targets: usize, combine: Combine) -> Result<Value> {
        if let Some(stray) = self.leaves.iter().flatten().find(|vote| vote.target as usize >= targets) {
            bail!("a leaf votes for target {}, and there are {targets}", stray.target);
        }
        let tests_feature = |decision: &Decision| (0..i32::MAX.into()).contains(&decision.feature);
        ensure!(self.decisions.iter().all(tests_feature), "a node tests no feature");
        let scores = g.forest(self.ordered(g.dtype(x), combine)?, x, targets)?;
        if combine == Combine::Sum {
            return Ok(scores);
        }
        let identity = g.constant(combine.identity(g.dtype(x)));
        let is_unreached = g.equal(scores, identity)?;
        g.select(is_unreached, 0, scores)
    }
}
