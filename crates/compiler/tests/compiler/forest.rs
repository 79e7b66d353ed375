//! Decision trees.

use precast_graph::{Combine, Forest, Split, TreeNode, Vote};
use precast_tensor::DType::{self, F32, F64};

use crate::shape;
use crate::suite::{Case, EVERY_LEVEL, Suite};

/// Features and thresholds are drawn from these, so they often meet. Two are not exact in `f32`.
const NUMBERS: [f64; 12] =
    [f64::NEG_INFINITY, -1e39, -2.0, -0.5, -1e-45, -0.0, 0.0, 0.1, 0.5, 1.0, 3e38, f64::INFINITY];

/// What a forest is drawn from.
#[derive(Clone, Copy, Debug)]
struct Kind {
    dtype: DType,
    combine: Combine,
    trees: usize,
    depth: usize,
    features: usize,
    targets: usize,
    /// The most votes of a leaf.
    votes: usize,
}

impl Kind {
    /// Adds a tree that is `depth` deep on one side, and gives its root.
    fn grow(self, rng: &mut fastrand::Rng, nodes: &mut Vec<TreeNode>, depth: usize) -> usize {
        let node = if depth == 0 {
            let mut targets =
                Vec::from_iter((0..rng.usize(..=self.votes)).map(|_| rng.usize(..self.targets)));
            targets.sort_unstable();
            targets.dedup();
            let vote = |target| Vote { target, weight: f64::from(rng.i8(..)) / 16.0 };
            TreeNode::Leaf(targets.into_iter().map(vote).collect())
        } else {
            let mut next = [depth - 1, rng.usize(..depth.min(3))].map(|depth| self.grow(rng, nodes, depth));
            rng.shuffle(&mut next);
            let (feature, threshold) = (rng.usize(..self.features), NUMBERS[rng.usize(..NUMBERS.len())]);
            TreeNode::Split(Split { feature, threshold, next, nan_is_greater: rng.bool() })
        };
        nodes.push(node);
        nodes.len() - 1
    }

    fn add_to(self, suite: &mut Suite) {
        suite.add(format!("{self:?}"), |c: &mut Case| {
            let (rows, mut nodes) = (c.symbol(&[1, 0, 33, 150]), Vec::new());
            let feature = |rng: &mut fastrand::Rng, _| *NUMBERS.get(rng.usize(..14)).unwrap_or(&f64::NAN);
            let x = c.input_with(self.dtype, &shape![rows, self.features], feature);
            let depth = |tree: usize| self.depth - tree / 8 % (self.depth + 1);
            let roots = (0..self.trees).map(|tree| self.grow(&mut c.rng, &mut nodes, depth(tree))).collect();
            Ok(vec![c.b.forest(Forest { combine: self.combine, roots, nodes }, x, self.targets)?])
        });
    }
}

#[test]
fn every_form_of_votes_and_of_walk() {
    let usual =
        Kind { dtype: F32, combine: Combine::Sum, trees: 19, depth: 4, features: 11, targets: 1, votes: 1 };
    let mut suite = Suite::default();
    for kind in [
        usual,
        Kind { depth: 15, targets: 3, votes: 5, ..usual },
        Kind { dtype: F64, combine: Combine::Max, targets: 19, votes: 40, ..usual },
        Kind { trees: 8, targets: 10, ..usual },
        Kind { combine: Combine::Min, trees: 3, targets: 30, votes: 3, features: 200, ..usual },
        Kind { dtype: F64, trees: 1, depth: 13, features: 90, ..usual },
        Kind { trees: 2, depth: 0, ..usual },
        Kind { trees: 0, targets: 2, ..usual },
    ] {
        kind.add_to(&mut suite);
    }
    suite.expect_kernel("forest");
    suite.check(&[EVERY_LEVEL[0], "c99"]);
}
