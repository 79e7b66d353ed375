//! The table of operators. Each family's file has its rows, beside their rules.

mod activations;
mod arithmetic;
mod convolution;
mod indexing;
mod linear;
mod noise;
mod pooling;
mod recurrent;
mod reductions;
mod resize;
mod shapes;
mod sigmoid;
mod softmax;
mod windows;

use precast_graph::{Builder, Value};

use crate::node::Node;
use crate::schema::Operator;
use crate::scope::Scope;
use crate::state::States;
use crate::{Result, flow};

/// How an operator is said in the builder's words.
#[derive(Clone, Copy)]
pub enum Rule {
    /// It gives one output.
    One(fn(&Node, &mut Builder) -> Result<Value>),
    /// It gives its outputs, and then, if it changes them, its variable inputs.
    Many(fn(&Node, &mut Builder) -> Result<Vec<Value>>),
    /// It runs subgraphs or uses resources.
    Flow(fn(&mut Scope, &Operator, &mut States, &mut Builder) -> Result<Vec<Value>>),
}

const FAMILIES: &[&[(&str, Rule)]] = &[
    activations::OPERATORS,
    arithmetic::OPERATORS,
    convolution::OPERATORS,
    flow::OPERATORS,
    indexing::OPERATORS,
    linear::OPERATORS,
    noise::OPERATORS,
    pooling::OPERATORS,
    recurrent::OPERATORS,
    reductions::OPERATORS,
    resize::OPERATORS,
    shapes::OPERATORS,
    sigmoid::OPERATORS,
    softmax::OPERATORS,
];

/// The rule for the built-in operator of this name.
pub fn find(name: &str) -> Option<Rule> {
    FAMILIES.iter().copied().flatten().find(|(known, _)| *known == name).map(|&(_, rule)| rule)
}
