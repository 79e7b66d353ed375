//! Decision trees, as [`Op::Forest`](crate::Op::Forest) holds them.

use precast_tensor::DType;

use crate::Combine;

/// The most trees, and the most nodes. Kernels address their tables with 32 bits.
const MAX_NODES: usize = 1 << 25;

/// Trees whose leaves vote on some targets.
#[derive(Clone, Debug, PartialEq)]
pub struct Forest {
    /// How the votes on a target become one. They are taken in the order of the trees.
    pub combine: Combine,
    /// The node at which each tree starts.
    pub roots: Vec<usize>,
    /// Every node. Each leads only to earlier ones, which several may share.
    pub nodes: Vec<TreeNode>,
}

/// A node of a tree.
#[derive(Clone, Debug, PartialEq)]
pub enum TreeNode {
    /// Votes, whose targets ascend.
    Leaf(Vec<Vote>),
    /// A choice between two nodes.
    Split(Split),
}

/// What a leaf gives one target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vote {
    /// A column of the result.
    pub target: usize,
    /// A number that the result's type holds exactly.
    pub weight: f64,
}

/// A comparison of a feature with a threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    /// A column of the operand.
    pub feature: usize,
    /// It is not NaN, and is not rounded to the feature's type.
    pub threshold: f64,
    /// The node for a feature that is at most the threshold, and that for a greater one.
    pub next: [usize; 2],
    /// Whether NaN goes to the second of those.
    pub nan_is_greater: bool,
}

impl Forest {
    /// The votes of the leaves that a row of features reaches, in the order of the trees.
    pub fn votes<'a>(&'a self, row: &'a [f64]) -> impl Iterator<Item = &'a Vote> {
        self.roots.iter().copied().flat_map(|mut node| {
            loop {
                match &self.nodes[node] {
                    TreeNode::Leaf(votes) => break votes,
                    TreeNode::Split(split) => {
                        let x = row[split.feature];
                        let is_greater = if x.is_nan() { split.nan_is_greater } else { x > split.threshold };
                        node = split.next[usize::from(is_greater)];
                    }
                }
            }
        })
    }

    /// For each tree, the most splits on the way to a leaf.
    pub fn depths(&self) -> Vec<usize> {
        let mut heights: Vec<usize> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            heights.push(match node {
                TreeNode::Leaf(_) => 0,
                TreeNode::Split(split) => 1 + heights[split.next[0]].max(heights[split.next[1]]),
            });
        }
        self.roots.iter().map(|&root| heights[root]).collect()
    }

    /// How many features a row must have.
    pub fn features(&self) -> usize {
        let needed = |node: &TreeNode| match node {
            TreeNode::Leaf(_) => 0,
            TreeNode::Split(split) => split.feature.saturating_add(1),
        };
        self.nodes.iter().map(needed).max().unwrap_or(0)
    }

    /// Whether it is well formed, for so many targets of this type.
    pub(crate) fn fits(&self, dtype: DType, targets: usize) -> bool {
        let is_exact =
            |weight: f64| dtype == DType::F64 || weight.is_nan() || f64::from(weight as f32) == weight;
        let node_fits = |(number, node): (usize, &TreeNode)| match node {
            TreeNode::Leaf(votes) => {
                votes.is_sorted_by(|a, b| a.target < b.target)
                    && votes.iter().all(|vote| vote.target < targets && is_exact(vote.weight))
            }
            TreeNode::Split(split) => {
                !split.threshold.is_nan() && split.next.iter().all(|&next| next < number)
            }
        };
        matches!(dtype, DType::F32 | DType::F64)
            && self.nodes.len().max(self.roots.len()) <= MAX_NODES
            && self.features().max(targets) <= i32::MAX as usize
            && self.roots.iter().all(|&root| root < self.nodes.len())
            && self.nodes.iter().enumerate().all(node_fits)
    }
}
