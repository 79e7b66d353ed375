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

use precast_graph::{Builder, Graph, Node, Op, Value};

pub use budget::Budget;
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

/// A pass over one graph. It leaves the bodies of branches and loops to [`run`].
#[derive(Clone, Copy)]
pub enum Pass {
    Rewrite(fn(&Graph) -> Graph),
    /// One that makes constants on purpose, and so has to know how many it may.
    Fold(fn(&Graph, &mut Budget) -> Graph),
}

/// Runs a pass over a graph and over every body inside it. No pass is needed for a graph to compile,
/// so one whose constants would break the budget is left out.
pub fn run(pass: Pass, graph: &Graph, budget: &mut Budget) -> Graph {
    let new = match pass {
        Pass::Rewrite(rewrite) => rewrite(graph),
        Pass::Fold(fold) => fold(graph, budget),
    };
    let mut graph = if budget.exchange(graph, &new) { new } else { graph.clone() };
    for node in &mut graph.nodes {
        match &mut node.op {
            Op::If(branch) => {
                let branch = Arc::make_mut(branch);
                branch.then = run(pass, &branch.then, budget);
                branch.otherwise = run(pass, &branch.otherwise, budget);
            }
            Op::Loop(repeat) => Arc::make_mut(repeat).body = run(pass, &repeat.body, budget),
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
