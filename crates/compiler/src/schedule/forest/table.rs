//! Lays a forest out as one table of words, in which a step down a tree takes no branch.
//!
//! Each split owns two interleaved slots, which hold the nodes that it leads to. A step is then
//! `slot = next[slot] + (key > threshold[slot])`. A leaf's slot leads to itself.

use precast_graph::{Forest, TreeNode, Vote, integer_tensor, to_f64};
use precast_tensor::{DType, Tensor};

/// A word of a slot, by its distance from the slot's address.
#[derive(Clone, Copy)]
pub enum Field {
    /// Twice the feature, and one more if NaN counts as greater than any number.
    Column = 0,
    /// The greatest key that goes to the first of the next slots.
    Threshold = 2,
    /// The address of that slot. It is below this one's, unless this is a leaf.
    Next = 4,
    /// A leaf's [`Votes`].
    Votes = 6,
}

/// The words of two slots.
pub const PAIR: usize = 8;

/// A row for every leaf may take this many words for each vote that the leaves have.
const MOST_WORDS_PER_VOTE: usize = 4;

/// What a leaf has in [`Field::Votes`].
#[derive(Clone, Copy, PartialEq)]
pub enum Votes {
    /// The weight for the only target.
    Weight,
    /// The address of a weight for each target.
    Row,
    /// The address of a count, and then of so many targets, each with its weight. It is known if no
    /// leaf has more than one vote.
    List(Option<usize>),
}

/// A forest whose trees are walked in groups, side by side.
pub struct Table {
    /// Unsigned integers as wide as the features.
    pub words: Tensor,
    /// How many trees a group has. Empty ones fill the last.
    pub group: usize,
    /// The depth of each group.
    pub depths: Vec<usize>,
    /// The address of the first tree's root. The others follow, a [`PAIR`] apart.
    pub roots: usize,
    pub votes: Votes,
}

impl Table {
    /// Groups of at most so many `trees`. A row of weights may be read in vectors of so many `lanes`.
    pub fn new(forest: &Forest, dtype: DType, targets: usize, trees: usize, lanes: usize) -> Self {
        let groups = forest.roots.len().div_ceil(trees);
        let group = forest.roots.len().div_ceil(groups.max(1)).max(1);
        let depths =
            forest.depths().chunks(group).filter_map(|depths| depths.iter().copied().max()).collect();
        let votes = Votes::of(forest, targets);
        let identity = to_f64(&forest.combine.identity(dtype))[0];
        let mut writer = Writer { dtype, targets, votes, identity, words: Vec::new(), lists: Vec::new() };

        let splits = forest.nodes.iter().filter(|node| matches!(node, TreeNode::Split(_))).count();
        let first_list = (splits + groups * group) * PAIR;
        let mut slots: Vec<Slot> = Vec::with_capacity(forest.nodes.len());
        for node in &forest.nodes {
            slots.push(match node {
                TreeNode::Leaf(votes) => writer.leaf(votes, first_list),
                TreeNode::Split(split) => Slot {
                    column: 2 * split.feature as u64 + u64::from(split.nan_is_greater),
                    threshold: key(dtype, split.threshold),
                    next: Some(writer.pair(split.next.map(|next| slots[next]))),
                    votes: 0,
                },
            });
        }
        let (roots, empty) = (writer.words.len(), writer.leaf(&[], first_list));
        for tree in 0..groups * group {
            writer.pair([forest.roots.get(tree).map_or(empty, |&root| slots[root]); 2]);
        }
        let words = [writer.words, writer.lists, vec![0; lanes]].concat();
        let word = if dtype == DType::F32 { DType::U32 } else { DType::U64 };
        let words = integer_tensor(word, vec![words.len()], words.into_iter().map(i128::from));
        Self { words, group, depths, roots, votes }
    }
}

impl Votes {
    fn of(forest: &Forest, targets: usize) -> Self {
        let counts = forest.nodes.iter().filter_map(|node| match node {
            TreeNode::Leaf(votes) => Some(votes.len()),
            TreeNode::Split(_) => None,
        });
        match targets {
            1 => Self::Weight,
            _ if counts.clone().count() * targets <= MOST_WORDS_PER_VOTE * counts.clone().sum::<usize>() => {
                Self::Row
            }
            _ => Self::List(counts.clone().all(|count| count <= 1).then_some(1)),
        }
    }
}

/// The fields of a node. A leaf has no `next` until it has an address.
#[derive(Clone, Copy)]
struct Slot {
    column: u64,
    threshold: u64,
    next: Option<u64>,
    votes: u64,
}

struct Writer {
    dtype: DType,
    targets: usize,
    votes: Votes,
    /// The weight that changes no total.
    identity: f64,
    words: Vec<u64>,
    /// The leaves' rows or lists, which come after all the slots.
    lists: Vec<u64>,
}

impl Writer {
    /// Gives the address of the first.
    fn pair(&mut self, [a, b]: [Slot; 2]) -> u64 {
        let address = self.words.len() as u64;
        let next = [a.next.unwrap_or(address), b.next.unwrap_or(address + 1)];
        self.words.extend(
            [[a.column, b.column], [a.threshold, b.threshold], next, [a.votes, b.votes]].as_flattened(),
        );
        address
    }

    fn leaf(&mut self, votes: &[Vote], first_list: usize) -> Slot {
        let (dtype, start) = (self.dtype, self.lists.len());
        let idle = [Vote { target: 0, weight: self.identity }];
        let votes = if votes.is_empty() { &idle } else { votes };
        let mut word = (first_list + start) as u64;
        match self.votes {
            Votes::Weight => word = bits(dtype, votes[0].weight),
            Votes::Row => {
                self.lists.resize(start + self.targets, bits(dtype, self.identity));
                votes.iter().for_each(|vote| self.lists[start + vote.target] = bits(dtype, vote.weight));
            }
            Votes::List(_) => {
                self.lists.push(votes.len() as u64);
                self.lists
                    .extend(votes.iter().flat_map(|vote| [vote.target as u64, bits(dtype, vote.weight)]));
            }
        }
        Slot { column: 0, threshold: u64::MAX >> (64 - dtype.bits()), next: None, votes: word }
    }
}

fn bits(dtype: DType, number: f64) -> u64 {
    if dtype == DType::F32 { (number as f32).to_bits().into() } else { number.to_bits() }
}

/// The key of the greatest number of `dtype` that is at most `threshold`: its ordinal, made unsigned.
fn key(dtype: DType, threshold: f64) -> u64 {
    let rounds_up = dtype == DType::F32 && f64::from(threshold as f32) > threshold;
    let number = if rounds_up { (threshold as f32).next_down().into() } else { threshold };
    let (zero, magnitude) = (1 << (dtype.bits() - 1), bits(dtype, number.abs()));
    if number < 0.0 { zero - magnitude } else { zero + magnitude }
}
