//! Operators that draw random numbers.

use precast_graph::{Builder, RandomKey, Type, Value, ensure};
use precast_tensor::{DType, Size};

use super::{Operator, many, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("Bernoulli", 15, bernoulli).exact(),
    many("Dropout", 7, dropout).exact(),
    one("Multinomial", 7, multinomial).exact(),
    one("RandomNormal", 1, normal).exact(),
    one("RandomNormalLike", 1, normal).exact(),
    one("RandomUniform", 1, uniform).exact(),
    one("RandomUniformLike", 1, uniform).exact(),
];

fn key(node: &Node, g: &mut Builder) -> Result<RandomKey> {
    g.random_key(node.optional_float("seed")?.map(|seed| seed.to_bits().into()))
}

/// What the attributes ask for, or where they are silent, what the input has.
fn result_type(node: &Node, g: &Builder) -> Result<Type> {
    let like = match node.optional(0) {
        Some(like) => g.ty(like).clone(),
        None => {
            let shape = node.required("shape", Node::ints)?.into_iter().map(Size::from).collect();
            Type { dtype: DType::F32, shape }
        }
    };
    Ok(Type { dtype: node.dtype("dtype")?.unwrap_or(like.dtype), ..like })
}

fn uniform(node: &Node, g: &mut Builder) -> Result<Value> {
    let (key, ty) = (key(node, g)?, result_type(node, g)?);
    g.uniform_noise(key, &ty, [node.float("low", 0.0)?.into(), node.float("high", 1.0)?.into()])
}

fn normal(node: &Node, g: &mut Builder) -> Result<Value> {
    let (key, ty) = (key(node, g)?, result_type(node, g)?);
    g.normal_noise(key, &ty, node.float("mean", 0.0)?.into(), node.float("scale", 1.0)?.into())
}

fn bernoulli(node: &Node, g: &mut Builder) -> Result<Value> {
    let (chances, key, ty) = (node.input(0)?, key(node, g)?, result_type(node, g)?);
    let flags = g.bernoulli(key, chances, &ty.shape)?;
    g.cast(flags, ty.dtype)
}

fn multinomial(node: &Node, g: &mut Builder) -> Result<Value> {
    let (key, count) = (key(node, g)?, node.count("sample_size")?.unwrap_or(1));
    let classes = g.multinomial(key, node.input(0)?, count.into())?;
    g.cast(classes, node.dtype("dtype")?.unwrap_or(DType::I32))
}

fn dropout(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let ratio = node.optional(1).map_or_else(|| g.scalar(DType::F32, 0.5), Ok)?;
    let drops = match node.optional(2) {
        Some(training) if g.known(ratio).is_none_or(|ratio| ratio.bytes().iter().any(|&byte| byte != 0)) => {
            ensure!(g.dtype(training) == DType::Bool, "its training mode must be a bool");
            g.size(training)?
        }
        _ => 0.into(),
    };
    let mask_type = if node.version < 10 { g.dtype(x) } else { DType::Bool };
    g.branch(drops, |g, drops| match drops {
        true => drop_some(node, g, x, ratio),
        false => Ok(vec![x, g.full(mask_type, &g.shape(x), 1)?]),
    })
}

/// `x` with about `ratio` of its elements made 0 and the others scaled up, and which those others are.
fn drop_some(node: &Node, g: &mut Builder, x: Value, ratio: Value) -> Result<Vec<Value>> {
    let (dtype, ratio) = (g.dtype(x), g.reshape(ratio, &[])?);
    let ratio = g.cast(ratio, dtype.arithmetic())?;
    let (is_natural, is_partial) = (g.at_most(0, ratio)?, g.less(ratio, 1)?);
    let is_valid = g.and(is_natural, is_partial)?;
    let ratio = g.guard(ratio, is_valid, "its ratio must be at least 0, and less than 1")?;
    let key = g.random_key(node.optional_int("seed")?.map(|seed| seed as u64))?;
    let is_dropped = g.bernoulli(key, ratio, &g.shape(x))?;
    let (is_kept, share) = (g.not(is_dropped)?, g.minus(1, ratio)?);
    let (wide, scale) = (g.cast(x, dtype.arithmetic())?, g.divide(1, share)?);
    let scale = g.select(is_kept, scale, 0)?;
    let y = g.times(wide, scale)?;
    Ok(vec![g.cast(y, dtype)?, is_kept])
}
