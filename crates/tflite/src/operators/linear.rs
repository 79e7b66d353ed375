//! Matrix products, and what every layer with weights does before and after its sums.

use precast_graph::{Builder, Value, ensure};
use precast_tensor::{DType, Tensor};

use super::Rule;
use super::conversions::round_away;
use crate::Result;
use crate::coding::{Activation, Coding};
use crate::fixed_point::Multiplier;
use crate::node::{Input, Node};

pub const OPERATORS: &[(&str, Rule)] =
    &[("BATCH_MATMUL", Rule::One(batch_matmul)), ("FULLY_CONNECTED", Rule::One(fully_connected))];

/// Sums of products of an input and weights, plus a bias, along the last axis of the result.
pub struct Layer<'a> {
    pub input: &'a Input<'a>,
    pub weights: &'a Input<'a>,
    pub bias: Option<&'a Input<'a>>,
    /// How many products are in a sum, at most. It matters only for codes.
    pub depth: usize,
    /// Whether sums of 16-bit codes are held in 64 bits, which also decides how they are rounded.
    pub is_wide: bool,
    /// Whether sums are scaled as `f64`, and not in fixed point.
    pub is_scaled_in_floats: bool,
}

impl<'a> Layer<'a> {
    /// A layer whose sums are wide unless its bias is narrow, as is usual.
    pub fn new(input: &'a Input, weights: &'a Input, bias: Option<&'a Input>, depth: usize) -> Self {
        let is_wide = bias.is_none_or(|bias| bias.dtype == DType::I64);
        Self { input, weights, bias, depth, is_wide, is_scaled_in_floats: false }
    }

    /// The layer's output, where `multiply` makes the sums from the input's and the weights' values.
    pub fn output(
        &self,
        node: &Node,
        activation: Activation,
        g: &mut Builder,
        multiply: impl FnOnce(Value, Value, &mut Builder) -> Result<Value>,
    ) -> Result<Value> {
        let sums = self.sums(self.input.value, g, multiply)?;
        if self.input.dtype.is_float() {
            activation.apply(sums, g)
        } else {
            self.requantise(sums, node.coding()?, activation, g)
        }
    }

    /// The sums for `x`, which is of the input's type and coding.
    pub fn sums(
        &self,
        x: Value,
        g: &mut Builder,
        multiply: impl FnOnce(Value, Value, &mut Builder) -> Result<Value>,
    ) -> Result<Value> {
        if self.input.dtype.is_float() {
            let sums = multiply(x, self.weights.real(g)?, g)?;
            let Some(bias) = self.bias else { return Ok(sums) };
            let bias = bias.real(g)?;
            return g.plus(sums, bias);
        }
        let (mut x, mut weights) = (self.input.coding()?.centre(x, g)?, self.weights.centred(g)?);
        let is_wide = self.is_wide && self.input.dtype == DType::I16;
        let largest_product = 1usize << (self.input.dtype.bits() + self.weights.dtype.bits()).min(31);
        if is_wide && self.depth.saturating_mul(largest_product) > i32::MAX as usize {
            (x, weights) = (g.cast(x, DType::I64)?, g.cast(weights, DType::I64)?);
        }
        let (sums, dtype) = (multiply(x, weights, g)?, if is_wide { DType::I64 } else { DType::I32 });
        let sums = g.cast(sums, dtype)?;
        let Some(bias) = self.bias else { return Ok(sums) };
        ensure!(bias.dtype.is_integer(), "a quantised layer cannot have a bias of {}", bias.dtype);
        let bias = g.cast(bias.value, dtype)?;
        g.plus(sums, bias)
    }

    /// The codes for integer sums.
    pub fn requantise(
        &self,
        sums: Value,
        to: Coding,
        activation: Activation,
        g: &mut Builder,
    ) -> Result<Value> {
        let (input, scales) = (self.input.coding()?.wide_scale(), &self.weights.info.scales);
        let ratios = scales.iter().map(|&scale| input * f64::from(scale) / to.wide_scale());
        let steps = if self.is_scaled_in_floats {
            let (sums, ratios) = (g.cast(sums, DType::F64)?, g.constant(Tensor::vector(ratios.collect())));
            round_away(g.times(sums, ratios)?, g)?
        } else {
            Multiplier::apply_each(&ratios.map(Multiplier::new).collect::<Result<Vec<_>>>()?, sums, g)?
        };
        to.encode(steps, activation, g)
    }
}

/// Each row of `x` times each row of `weights`.
pub fn by_rows(x: Value, weights: Value, g: &mut Builder) -> Result<Value> {
    let weights = g.transpose(weights, &[1, 0])?;
    g.matmul(x, weights)
}

fn fully_connected(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, weights) = (node.input(0)?, node.input(1)?);
    let [units, depth] = weights.fixed_dims(g)?;
    ensure!(!node.options.flag(1)?, "shuffled weights are not supported");
    ensure!(depth > 0, "its weights are empty");
    let rows = g.ty(input.value).elements().floor_div(depth);
    // Only LiteRT runs unsigned codes, and this is the one layer that it scales otherwise.
    let is_scaled_in_floats = input.dtype == DType::U8;
    let layer = Layer { is_scaled_in_floats, ..Layer::new(input, weights, node.optional(2), depth) };
    let output = layer.output(node, node.activation(0)?, g, |x, weights, g| {
        let x = g.reshape(x, &[rows, depth.into()])?;
        by_rows(x, weights, g)
    })?;
    match input.shape.split_last() {
        Some((_, outer)) if node.options.flag(2)? => g.reshape(output, &[outer, &[units.into()]].concat()),
        _ => Ok(output),
    }
}

fn batch_matmul(node: &Node, g: &mut Builder) -> Result<Value> {
    let (left, right) = (node.input(0)?, node.input(1)?);
    ensure!(left.rank().min(right.rank()) >= 2, "its inputs must have at least 2 axes");
    let is_turned = [node.options.flag(0)?, node.options.flag(1)?];
    let depth = left.shape[left.rank() - 1 - usize::from(is_turned[0])].bounds().1 as usize;
    let layer = Layer::new(left, right, None, depth);
    layer.output(node, Activation::default(), g, |left, right, g| {
        let mut turned =
            |x: Value, is_turned: bool| g.move_axis(x, g.rank(x) - 1 - usize::from(is_turned), g.rank(x) - 1);
        let (left, right) = (turned(left, is_turned[0])?, turned(right, is_turned[1])?);
        g.matmul(left, right)
    })
}
