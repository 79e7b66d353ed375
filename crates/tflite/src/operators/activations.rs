//! The rectifiers and their smooth relatives.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use precast_graph::{Binary, Builder, Unary, Value, ensure};
use precast_tensor::DType;

use super::Rule;
use super::tables::{look_up, through_floats};
use crate::Result;
use crate::coding::Activation;
use crate::fixed_point::{FixedPoint, Multiplier};
use crate::node::Node;

pub const OPERATORS: &[(&str, Rule)] = &[
    ("ELU", Rule::One(elu)),
    ("GELU", Rule::One(gelu)),
    ("HARD_SWISH", Rule::One(hard_swish)),
    ("LEAKY_RELU", Rule::One(leaky_relu)),
    ("PRELU", Rule::One(prelu)),
    ("RELU", Rule::One(|node, g| relu(node, Activation::RELU, g))),
    ("RELU6", Rule::One(relu6)),
    ("RELU_0_TO_1", Rule::One(|node, g| relu(node, Activation::RELU_0_TO_1, g))),
    ("RELU_N1_TO_1", Rule::One(|node, g| relu(node, Activation::RELU_N1_TO_1, g))),
];

fn relu(node: &Node, activation: Activation, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    if !input.is_quantised() {
        return activation.apply(input.floats()?, g);
    }
    let to = node.coding()?;
    to.rescale(input.centred(g)?, input.coding()?.wide_scale() / to.wide_scale(), activation, g)
}

/// On signed codes TFLite Micro only clamps, whatever the output's scale.
fn relu6(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    match input.dtype {
        DType::I8 | DType::I16 => input.coding()?.hold(input.value, Activation::RELU6, g),
        _ => relu(node, Activation::RELU6, g),
    }
}

/// `below` where `x` is negative, and `above` elsewhere.
fn by_sign(x: Value, below: Value, above: Value, g: &mut Builder) -> Result<Value> {
    let is_negative = g.less(x, 0)?;
    g.select(is_negative, below, above)
}

fn leaky_relu(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, alpha) = (node.input(0)?, node.options.number(0, 0f32)?);
    if !input.is_quantised() {
        return by_sign(input.value, g.times(input.floats()?, alpha)?, input.value, g);
    }
    let (x, scale, to) = (input.centred(g)?, input.coding()?.wide_scale(), node.coding()?);
    let below = Multiplier::new(scale * f64::from(alpha) / to.wide_scale())?.apply(x, g)?;
    let above = Multiplier::new(scale / to.wide_scale())?.apply(x, g)?;
    to.encode(by_sign(x, below, above, g)?, Activation::default(), g)
}

fn prelu(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, alpha) = (node.input(0)?, node.input(1)?);
    if !input.is_quantised() {
        return by_sign(input.value, g.times(input.floats()?, alpha.value)?, input.value, g);
    }
    let (x, slope, to) = (input.centred(g)?, alpha.centred(g)?, node.coding()?);
    let (scale, slope_scale) = (input.coding()?.wide_scale(), alpha.coding()?.wide_scale());
    let below = Multiplier::new(scale * slope_scale / to.wide_scale())?.apply(g.times(x, slope)?, g)?;
    let above = Multiplier::new(scale / to.wide_scale())?.apply(x, g)?;
    to.encode(by_sign(x, below, above, g)?, Activation::default(), g)
}

fn elu(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    if input.is_quantised() {
        return through_floats(node, |x| if x < 0.0 { libm::expf(x) - 1.0 } else { x }, g);
    }
    by_sign(input.value, g.unary(Unary::Expm1, input.floats()?)?, input.value, g)
}

fn gelu(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, is_approximate) = (node.input(0)?, node.options.flag(0)?);
    if !input.is_quantised() {
        return g.gelu(input.floats()?, is_approximate);
    }
    let gate = |x: f32| match is_approximate {
        true => 1.0 + libm::tanhf(FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)),
        false => libm::erfcf(-x * FRAC_1_SQRT_2),
    };
    look_up(node, |x| 0.5 * x * gate(x), g)
}

fn hard_swish(node: &Node, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    if !input.is_quantised() {
        let gate = g.plus(input.floats()?, 3.0)?;
        let gate = g.clamp(gate, 0.0, 6.0)?;
        let gated = g.times(input.value, gate)?;
        return g.divide(gated, 6.0);
    }
    // All of this is 16-bit arithmetic, on codes with 7 more fractional bits.
    let (from, to) = (input.coding()?, node.coding()?);
    ensure!(from.dtype.bytes() == 1, "it is not supported on {} tensors", from.dtype);
    let ratio = Multiplier::new(from.wide_scale() / 128.0 / to.wide_scale())?;
    let to_gate = Multiplier::new(from.wide_scale() / 128.0 / (3.0 / 32768.0))?;
    ensure!(ratio.shift <= 0, "its output's scale is too fine for its input's");
    let times = |x, by: Multiplier, g: &mut Builder| g.product(x, by.shortened().fraction << 16);
    let shift_up = |x, bits: i32, g: &mut Builder| {
        let raised = g.shift_up(x, bits)?;
        g.clamp(raised, i32::from(i16::MIN), i32::from(i16::MAX))
    };
    from.tabulate(input.value, g, |x, g| {
        let x = g.times(x, 128)?;
        let gate = times(shift_up(x, (to_gate.shift - 1).max(0), g)?, to_gate, g)?;
        let gate =
            if to_gate.shift > 0 { shift_up(gate, 1, g)? } else { g.shift_down(gate, -to_gate.shift)? };
        let gate = g.plus(gate, 1 << 15)?;
        let (gate, scaled) = (g.binary(Binary::Shr, gate, 1)?, times(x, ratio, g)?);
        let gated = g.times(gate, scaled)?;
        let gated = g.divide(gated, 1 << 15)?;
        to.encode(g.shift_down(gated, -ratio.shift)?, Activation::default(), g)
    })
}
