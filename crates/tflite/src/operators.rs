//! The table of operators. Each family's file has its rows, beside their rules.

mod activations;
mod arithmetic;
pub mod complex;
mod conversions;
mod convolution;
pub mod custom;
mod detection;
mod hashing;
mod indexing;
mod linear;
mod lstm;
mod mediapipe;
mod noise;
mod pooling;
mod random_bits;
mod recurrent;
mod reductions;
mod resize;
mod scattering;
mod searching;
mod shapes;
mod sigmoid;
mod softmax;
mod stablehlo;
mod tables;
mod windows;

use precast_graph::{Builder, Value, bail};
use precast_onnx::{Function, Functions};

use crate::node::Node;
use crate::schema::{Operator, OperatorCode};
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
    /// It gives the real and the imaginary part of one output.
    Complex(fn(&Node, &mut Builder) -> Result<[Value; 2]>),
    /// It runs subgraphs or uses resources.
    Flow(fn(&mut Scope, &Operator, &mut States, &mut Builder) -> Result<Vec<Value>>),
}

impl Rule {
    /// What it gives for a node, where that is real.
    fn apply(self, node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
        match self {
            Self::One(rule) => Ok(vec![rule(node, g)?]),
            Self::Many(rule) => rule(node, g),
            Self::Complex(_) | Self::Flow(_) => bail!("its output must be of complex numbers"),
        }
    }
}

const FAMILIES: &[&[(&str, Rule)]] = &[
    activations::OPERATORS,
    arithmetic::OPERATORS,
    complex::OPERATORS,
    conversions::OPERATORS,
    convolution::OPERATORS,
    detection::OPERATORS,
    flow::OPERATORS,
    hashing::OPERATORS,
    indexing::OPERATORS,
    linear::OPERATORS,
    lstm::OPERATORS,
    noise::OPERATORS,
    pooling::OPERATORS,
    random_bits::OPERATORS,
    recurrent::OPERATORS,
    reductions::OPERATORS,
    resize::OPERATORS,
    scattering::OPERATORS,
    searching::OPERATORS,
    shapes::OPERATORS,
    sigmoid::OPERATORS,
    softmax::OPERATORS,
    stablehlo::OPERATORS,
];

const CUSTOM_FAMILIES: &[&[(&str, Rule)]] = &[detection::CUSTOM_OPERATORS, mediapipe::CUSTOM_OPERATORS];

fn find_in(families: &[&[(&str, Rule)]], name: &str) -> Option<Rule> {
    families.iter().copied().flatten().find(|(known, _)| *known == name).map(|&(_, rule)| rule)
}

/// Where an operator's meaning is written.
pub enum Meaning<'a> {
    Rule(Rule),
    Function(Function<'a>),
}

/// The user's function for a custom operator goes before precast's own rule.
pub fn find<'a>(code: &OperatorCode, functions: &'a Functions) -> Option<Meaning<'a>> {
    let rule = |families| find_in(families, &code.name).map(Meaning::Rule);
    match code.is_custom {
        true => functions.named(&code.name).map(Meaning::Function).or_else(|| rule(CUSTOM_FAMILIES)),
        false => rule(FAMILIES),
    }
}

/// Whether an operator does no arithmetic on its data, so that the type of that does not matter.
pub fn only_moves(name: &str) -> bool {
    find_in(&[indexing::OPERATORS, shapes::OPERATORS], name).is_some()
}
