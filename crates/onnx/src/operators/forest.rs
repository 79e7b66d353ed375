//! Walks decision trees. Every row goes down every tree at once, one level in each round.

use precast_graph::{Builder, Combine, Coordinate, Value, bail, ensure, tensor_of};
use precast_tensor::{DType, Tensor};

use crate::error::Result;

const MAX_DEPTH: usize = 1024;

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

/// The entries of a table of indices at `places`.
fn indices_at(g: &mut Builder, table: impl Iterator<Item = usize>, places: Value) -> Result<Value> {
    let table = g.constant(Tensor::vector(table.map(|index| index as i32).collect()));
    g.take(table, 0, places)
}

/// The entries of a table of numbers at `places`.
fn numbers_at(g: &mut Builder, dtype: DType, table: &[f64], places: Value) -> Result<Value> {
    let table = g.constant(tensor_of(dtype, [table.len()], table));
    g.take(table, 0, places)
}

/// Lays lists end to end, and gives the places there of those that `[rows, trees]` choose, along a
/// new axis. That is as long as the longest list, and shorter ones go on with `filler`.
fn ragged<T: Copy>(g: &mut Builder, lists: &[&[T]], filler: T, chosen: Value) -> Result<(Vec<T>, Value)> {
    let width = lists.iter().map(|list| list.len()).max().unwrap_or(0);
    let (chosen, steps) = (g.unsqueeze(chosen, 2)?, g.iota(width)?);
    let steps = g.cast(steps, DType::I32)?;
    if lists.iter().all(|list| list.len() == width) {
        return Ok((lists.concat(), g.mul_add(chosen, width, steps)?));
    }
    let (mut entries, mut starts, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    for list in lists {
        starts.push(entries.len());
        entries.extend_from_slice(list);
        ends.push(entries.len());
        entries.push(filler);
    }
    let (start, end) = (indices_at(g, starts.into_iter(), chosen)?, indices_at(g, ends.into_iter(), chosen)?);
    let places = g.plus(start, steps)?;
    Ok((entries, g.min(places, end)?))
}

impl Forest {
    /// The most decisions on the way from a root to a leaf.
    fn depth(&self) -> Result<usize> {
        let mut level = self.roots.clone();
        for depth in 0..=MAX_DEPTH {
            level.retain(|&node| node < self.decisions.len());
            if level.is_empty() {
                return Ok(depth);
            }
            level = level.iter().flat_map(|&node| self.decisions[node].next).collect();
            level.sort_unstable();
            level.dedup();
        }
        bail!("a tree has a cycle, or is more than {MAX_DEPTH} deep")
    }

    /// A table over all nodes, with `of` each decision and one value for every leaf.
    fn column<'a, T: Clone>(&'a self, of: impl Fn(&'a Decision) -> T, leaf: T) -> Vec<T> {
        self.decisions.iter().map(of).chain(vec![leaf; self.leaves.len()]).collect()
    }

    /// Whether each feature is one of the members of its node.
    fn is_member(&self, g: &mut Builder, features: Value, nodes: Value) -> Result<Value> {
        let sets: Vec<&[f64]> = self.column(|decision| &decision.members[..], &[][..]);
        let (members, places) = ragged(g, &sets, f64::NAN, nodes)?;
        let (members, features) =
            (numbers_at(g, g.dtype(features), &members, places)?, g.unsqueeze(features, 2)?);
        let matches = g.equal(members, features)?;
        let is_member = g.reduce(Combine::Max, matches, &[2])?;
        g.squeeze(is_member, 2)
    }

    /// The nodes that `[rows, trees]` go to next. A leaf leads to itself.
    fn descend(&self, g: &mut Builder, x: Value, nodes: Value) -> Result<Value> {
        let columns = indices_at(g, self.column(|decision| decision.feature as usize, 0).into_iter(), nodes)?;
        let features = g.take_along(x, 1, columns)?;
        let splits = numbers_at(g, g.dtype(x), &self.column(|decision| decision.split, 0.0), nodes)?;
        let mut is_equal = g.equal(features, splits)?;
        if self.decisions.iter().any(|decision| !decision.members.is_empty()) {
            let is_member = self.is_member(g, features, nodes)?;
            is_equal = g.or(is_equal, is_member)?;
        }
        let mut outcomes = g.scalar(DType::I32, 0)?;
        for (outcome, holds) in (1..).zip([is_equal, g.less(splits, features)?, g.is_nan(features)?]) {
            outcomes = g.select(holds, outcome, outcomes)?;
        }
        let leaves = (self.decisions.len()..).take(self.leaves.len()).map(|leaf| [leaf; 4]);
        let next = self.decisions.iter().map(|decision| decision.next).chain(leaves);
        let places = g.mul_add(nodes, 4, outcomes)?;
        indices_at(g, next.flatten(), places)
    }

    /// `[rows, trees]`: the leaf that each row of `x` reaches in each tree.
    fn reached(&self, g: &mut Builder, x: Value) -> Result<Value> {
        let features = || self.decisions.iter().map(|decision| decision.feature);
        ensure!(features().all(|feature| (0..i32::MAX.into()).contains(&feature)), "a node tests no feature");
        let needed = features().max().map_or(0, |last| last + 1);
        g.require_at_most(
            needed,
            g.axis_size(x, 1)?,
            "the trees need {left} features, and a row has {right}",
        )?;

        let (trees, depth) = (g.iota(self.roots.len())?, self.depth()?);
        let roots = indices_at(g, self.roots.iter().copied(), trees)?;
        let mut nodes = g.broadcast(roots, &[g.axis_size(x, 0)?, self.roots.len().into()])?;
        if depth > 0 {
            let round =
                |g: &mut Builder, _: &_, nodes: &[Value]| self.descend(g, x, nodes[0]).map(|next| vec![next]);
            nodes = g.repeat(depth.into(), false, &[nodes], round)?[0];
        }
        g.minus(nodes, self.decisions.len())
    }

    /// `[rows, targets]`: the votes of the leaves that each row of `x` reaches, combined in the
    /// order of the trees, so that a tie between classes stays one. With no vote a score is 0.
    pub fn scores(&self, g: &mut Builder, x: Value, targets: usize, combine: Combine) -> Result<Value> {
        if let Some(stray) = self.leaves.iter().flatten().find(|vote| vote.target as usize >= targets) {
            bail!("a leaf votes for target {}, and there are {targets}", stray.target);
        }
        let (dtype, leaves) = (g.dtype(x), self.reached(g, x)?);
        let identity = precast_graph::to_f64(&combine.identity(dtype))[0];
        let lists: Vec<_> = self.leaves.iter().map(Vec::as_slice).collect();
        let (votes, places) = ragged(g, &lists, Vote { target: 0, weight: identity }, leaves)?;
        let weights =
            numbers_at(g, dtype, &votes.iter().map(|vote| vote.weight).collect::<Vec<_>>(), places)?;
        let columns = indices_at(g, votes.iter().map(|vote| vote.target as usize), places)?;
        let start = g.full(dtype, &[g.axis_size(x, 0)?, targets.into()], identity)?;
        let at = [Coordinate::Axis(0), Coordinate::Operand(0)];
        let scores = g.scatter(start, weights, &at, &[columns], Some(combine))?;
        if combine == Combine::Sum {
            return Ok(scores);
        }
        let is_unreached = g.equal(scores, identity)?;
        g.select(is_unreached, 0, scores)
    }
}
