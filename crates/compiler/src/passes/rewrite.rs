//! Rebuilds a graph node by node, with a rule that may apply, not apply, or fail.

use precast_graph::{Builder, Error, Graph, Node, Value, bail};

/// Why a rule has given no value.
pub enum Miss {
    /// It does not apply, and the node stays.
    NoMatch,
    /// The builder has refused what it asked for, which is a fault of the compiler's. Where a valid
    /// model could lead to that, the rule must [`require`] otherwise first.
    Failed(Error),
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What a rule, or a part of one, gives.
pub type Attempt<T = Value> = Result<T, Miss>;

/// The rule applies only if `condition` holds.
pub fn require(condition: bool) -> Attempt<()> {
    if condition { Ok(()) } else { Err(Miss::NoMatch) }
}

/// A match without which a rule does not apply.
pub trait Required<T> {
    fn required(self) -> Attempt<T>;
}

impl<T> Required<T> for Option<T> {
    fn required(self) -> Attempt<T> {
        self.ok_or(Miss::NoMatch)
    }
}

/// What an attempt has given if it applied, for a caller that can go on without it.
pub fn optional<T>(attempt: Attempt<T>) -> Result<Option<T>, Error> {
    match attempt {
        Ok(value) => Ok(Some(value)),
        Err(Miss::NoMatch) => Ok(None),
        Err(Miss::Failed(error)) => Err(error),
    }
}

/// Builds `graph` anew. `rule` sees each node with its operands rebuilt, and may give a value to
/// stand for it.
pub fn rewrite(graph: &Graph, mut rule: impl FnMut(&mut Builder, &Node) -> Attempt) -> Result<Graph, Error> {
    let (mut b, mut rebuilt) = (Builder::rebuilding(), Vec::<Value>::new());
    for (value, node) in graph.values().zip(&graph.nodes) {
        let node =
            Node { inputs: node.inputs.iter().map(|input| rebuilt[input.index()]).collect(), ..node.clone() };
        b.set_origin(node.origin.clone());
        rebuilt.push(match rule(&mut b, &node) {
            Ok(replacement) => replacement,
            Err(Miss::NoMatch) => b.add(node.op, &node.inputs, node.ty),
            Err(Miss::Failed(error)) => bail!("{value} = {} (from {:?}): {error}", node.op, node.origin),
        });
    }
    Ok(b.into_graph(graph.outputs.iter().map(|output| rebuilt[output.index()]).collect()))
}
