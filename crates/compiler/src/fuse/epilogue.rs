//! Grows each product forwards over the element-wise work that follows it.

use std::collections::{BTreeSet, HashMap, HashSet};

use precast_graph::{Graph, Op, Value};
use precast_tensor::Size;

use super::demand::Role;
use crate::index;

/// The most nodes in an epilogue, which may be unrolled over a whole tile.
const MOST_MEMBERS: usize = 32;

/// Maps and one-to-one views that lead from one value to another, with no reader on the way.
#[derive(Clone, Debug)]
pub struct Epilogue {
    /// Where it starts.
    pub source: Value,
    /// All its nodes in order, from the source to the end.
    pub members: Vec<Value>,
}

impl Epilogue {
    /// Where it ends.
    pub fn end(&self) -> Value {
        self.members.last().copied().unwrap_or(self.source)
    }

    /// The members that are views. Every path from the source to the end passes each of them.
    pub fn views(&self, graph: &Graph) -> impl DoubleEndedIterator<Item = Value> {
        self.members.iter().copied().filter(|&member| index::as_view(graph, member).is_some())
    }

    /// The index of the end that the source's element at `index` goes to.
    pub fn push(&self, graph: &Graph, index: &[Size]) -> Vec<Size> {
        self.views(graph).fold(index.to_vec(), |index, view| index::push(graph, view, &index))
    }

    /// The values that it reads besides the source.
    pub fn operands(&self, graph: &Graph) -> impl Iterator<Item = Value> {
        let inputs = self.members[1..].iter().flat_map(|&member| graph[member].inputs.iter().copied());
        inputs.filter(|input| !self.members.contains(input))
    }
}

/// Every epilogue that starts at `source`, shortest first. It takes in no node that is `taken`,
/// and goes no further than one that is `final`.
pub fn candidates(
    graph: &Graph,
    users: &[Vec<Value>],
    source: Value,
    is_taken: impl Fn(Value) -> bool,
    is_final: impl Fn(Value) -> bool,
) -> Vec<Epilogue> {
    let (mut found, mut members, mut waiting) = (Vec::new(), Vec::new(), BTreeSet::new());
    let (mut next, mut at) = (source, index::probe(&graph[source].ty.shape).1);
    loop {
        members.push(next);
        if waiting.is_empty() {
            found.push(Epilogue { source, members: members.clone() });
        }
        waiting.extend(&users[next.index()]);
        let Some(user) = waiting.pop_first().filter(|&user| !is_final(next) && !is_taken(user)) else {
            break;
        };
        let joins = match &graph[user].op {
            Op::Map(_) => true,
            Op::View(view) if index::is_bijective(view) && waiting.is_empty() => {
                at = index::push(graph, user, &at);
                !index::is_tangled(&at)
            }
            _ => false,
        };
        if !joins || members.len() == MOST_MEMBERS {
            break;
        }
        next = user;
    }
    found
}

/// The best epilogue of each product, by its end.
pub fn grow(graph: &Graph, users: &[Vec<Value>], roles: &[Role]) -> HashMap<Value, Epilogue> {
    let (mut epilogues, mut taken) = (HashMap::new(), HashSet::new());
    let is_pinned = |value: Value| roles[value.index()] == Role::Pinned;
    // Where two products meet in a sum, the later one takes it: the other's result is ready by then.
    for source in graph.values().rev() {
        if !matches!(graph[source].op, Op::MatMul | Op::Conv(_)) || roles[source.index()] == Role::Unused {
            continue;
        }
        let (symbols, probe) = index::probe(&graph[source].ty.shape);
        let is_worthwhile = |epilogue: &Epilogue| {
            let keeps_columns = || {
                epilogue.push(graph, &probe).last().zip(symbols.last()).is_some_and(|(i, s)| i.mentions(s))
            };
            let end = epilogue.end();
            end == source || is_pinned(end) || index::as_view(graph, end).is_none() && keeps_columns()
        };
        let is_taken = |value: Value| taken.contains(&value) || roles[value.index()] == Role::Unused;
        let best = candidates(graph, users, source, is_taken, is_pinned).into_iter().rfind(is_worthwhile);
        let best = best.expect("the product alone is always a candidate");
        taken.extend(best.members.iter().copied());
        epilogues.insert(best.end(), best);
    }
    epilogues
}
