//! Passes: functions from a graph to a graph that computes the same.

mod budget;
mod capture;
mod fixed_point;
mod fold_constants;
mod items;
mod layout;
mod precision;
mod prune;
mod quantisation;
mod ranges;
mod requantisation;
mod simplify;
mod ungroup;

use std::sync::Arc;

use precast_graph::{Builder, Graph, Model, Node, Op, Value};

use crate::error::Error;
use budget::Budget;
pub use capture::capture_constants;
pub use fixed_point::requantise_in_fixed_point;
pub use fold_constants::{fold_constants, fold_dequantised};
pub use items::loop_over_items;
pub use layout::choose_layouts;
pub use precision::{multiply_in_bf16, multiply_in_f16};
pub use prune::prune_channels;
pub use quantisation::{fold_float_quantisation, fold_quantisation, quantise_parts};
pub use requantisation::merge_requantisation;
pub use simplify::{reduce_images_by_rows, simplify};
pub use ungroup::ungroup_channels;

/// A pass, with the name by which dumps and errors call it.
#[derive(Clone, Copy)]
pub struct Pass(pub &'static str, pub Kind);

/// What a pass works on.
#[derive(Clone, Copy)]
pub enum Kind {
    /// One graph. The runner takes it to the bodies of branches and loops.
    Rewrite(fn(&Graph) -> Graph),
    /// The same, making constants on purpose, so that it has to know how many it may.
    Fold(fn(&Graph, &mut Budget) -> Graph),
    /// The whole model. It says whether it has changed that.
    Whole(fn(&mut Model) -> bool),
}

/// A list of passes, each of which may have a condition.
macro_rules! passes {
    ($($kind:ident($pass:ident) $(if $condition:expr)?),* $(,)?) => {
        [$(Some(Pass(stringify!($pass), $crate::passes::Kind::$kind($crate::passes::$pass)))$(.filter(|_| $condition))?),*]
            .into_iter()
            .flatten()
            .collect()
    };
}
pub(crate) use passes;

/// Runs `passes` in order, and verifies what each leaves. `dump` sees that too.
pub fn run(model: &Model, passes: &[Pass], dump: &mut dyn FnMut(&str, &Graph)) -> Result<Model, Error> {
    precast_graph::verify(&model.graph).map_err(Error::after("importing"))?;
    let (mut model, mut budget) = (model.clone(), Budget::of(&model.graph));
    for &Pass(name, kind) in passes {
        match kind {
            Kind::Rewrite(rewrite) => {
                model.graph = everywhere(&|graph, _| rewrite(graph), &model.graph, &mut budget)
            }
            Kind::Fold(fold) => model.graph = everywhere(&fold, &model.graph, &mut budget),
            Kind::Whole(change) if change(&mut model) => {}
            Kind::Whole(_) => continue,
        }
        dump(name, &model.graph);
        precast_graph::verify(&model.graph).map_err(Error::after(name))?;
    }
    Ok(model)
}

/// Runs a pass over a graph and over every body inside it. No pass is needed for a graph to compile,
/// so one whose constants would break the budget is left out.
fn everywhere(pass: &dyn Fn(&Graph, &mut Budget) -> Graph, graph: &Graph, budget: &mut Budget) -> Graph {
    let new = pass(graph, budget);
    let mut graph = if budget.exchange(graph, &new) { new } else { graph.clone() };
    for node in &mut graph.nodes {
        match &mut node.op {
            Op::If(branch) => {
                let branch = Arc::make_mut(branch);
                branch.then = everywhere(pass, &branch.then, budget);
                branch.otherwise = everywhere(pass, &branch.otherwise, budget);
            }
            Op::Loop(repeat) => Arc::make_mut(repeat).body = everywhere(pass, &repeat.body, budget),
            _ => {}
        }
    }
    graph
}

/// Builds `graph` anew. `rule` sees each node with its operands rebuilt, and may give a value to
/// stand for it.
fn rewrite(graph: &Graph, mut rule: impl FnMut(&mut Builder, &Node) -> Option<Value>) -> Graph {
    let (mut b, mut rebuilt) = (Builder::rebuilding(), Vec::<Value>::new());
    for node in &graph.nodes {
        let node =
            Node { inputs: node.inputs.iter().map(|input| rebuilt[input.index()]).collect(), ..node.clone() };
        b.set_origin(node.origin.clone());
        let value = rule(&mut b, &node).unwrap_or_else(|| b.add(node.op, &node.inputs, node.ty));
        rebuilt.push(value);
    }
    b.into_graph(graph.outputs.iter().map(|output| rebuilt[output.index()]).collect())
}
