//! Operators that draw random numbers.

use precast_graph::{Builder, RandomKey, Type, Value};

use super::Rule;
use crate::Result;
use crate::node::Node;

pub const OPERATORS: &[(&str, Rule)] = &[
    ("MULTINOMIAL", Rule::One(multinomial)),
    ("RANDOM_STANDARD_NORMAL", Rule::One(normal)),
    ("RANDOM_UNIFORM", Rule::One(uniform)),
];

/// The node has two seeds, and both are 0 where it has none of its own.
fn key(node: &Node, g: &mut Builder) -> Result<RandomKey> {
    let seeds: [u64; 2] = [node.options.number(0, 0)?, node.options.number(1, 0)?];
    g.random_key((seeds != [0, 0]).then(|| seeds[0].rotate_left(32).wrapping_add(seeds[1])))
}

fn result_type(node: &Node, g: &mut Builder) -> Result<Type> {
    Ok(Type { dtype: node.output.dtype()?, shape: node.extents(0, g)? })
}

fn uniform(node: &Node, g: &mut Builder) -> Result<Value> {
    let (key, ty) = (key(node, g)?, result_type(node, g)?);
    g.uniform_noise(key, &ty, [0.0, 1.0])
}

fn normal(node: &Node, g: &mut Builder) -> Result<Value> {
    let (key, ty) = (key(node, g)?, result_type(node, g)?);
    g.normal_noise(key, &ty, 0.0, 1.0)
}

fn multinomial(node: &Node, g: &mut Builder) -> Result<Value> {
    let (key, count) = (key(node, g)?, node.extent(1, g)?);
    let classes = g.multinomial(key, node.input(0)?.floats()?, count)?;
    g.cast(classes, node.output.dtype()?)
}
