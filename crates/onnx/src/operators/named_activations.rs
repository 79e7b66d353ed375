//! Activations that an attribute names, as those of recurrent layers and fused operators are.

use precast_graph::{Builder, Unary, Value, bail};

use super::activations::{elu, hard_sigmoid, leaky_relu, softplus, softsign, thresholded_relu};
use crate::error::Result;

type Function = fn(&mut Builder, Value, [f32; 2]) -> Result<Value>;

/// Each function, with the defaults of the parameters that it takes.
const FUNCTIONS: &[(&str, &[f32], Function)] = &[
    ("Affine", &[1.0, 0.0], |g, x, [alpha, beta]| g.mul_add(x, alpha, beta)),
    ("Clip", &[f32::MIN, f32::MAX], |g, x, [low, high]| g.clamp(x, low, high)),
    ("Elu", &[1.0], |g, x, [alpha, _]| elu(g, x, alpha)),
    ("HardSigmoid", &[0.2, 0.5], |g, x, [alpha, beta]| hard_sigmoid(g, x, alpha, beta)),
    ("HardSwish", &[], |g, x, _| hard_sigmoid(g, x, 1.0 / 6.0, 0.5).and_then(|gate| g.times(x, gate))),
    ("LeakyRelu", &[0.01], |g, x, [alpha, _]| leaky_relu(g, x, alpha)),
    ("Relu", &[], |g, x, _| g.max(x, 0)),
    ("ScaledTanh", &[1.0, 1.0], |g, x, [alpha, beta]| {
        let x = g.times(x, beta)?;
        g.unary(Unary::Tanh, x).and_then(|y| g.times(y, alpha))
    }),
    ("Selu", &[1.673_263_2, 1.050_701], |g, x, [alpha, gamma]| {
        elu(g, x, alpha).and_then(|y| g.times(y, gamma))
    }),
    ("Sigmoid", &[], |g, x, _| g.unary(Unary::Sigmoid, x)),
    ("Softplus", &[], |g, x, _| softplus(g, x)),
    ("Softsign", &[], |g, x, _| softsign(g, x)),
    ("Tanh", &[], |g, x, _| g.unary(Unary::Tanh, x)),
    ("ThresholdedRelu", &[1.0], |g, x, [alpha, _]| thresholded_relu(g, x, alpha)),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Activation {
    row: usize,
    parameters: [f32; 2],
}

impl Activation {
    /// `parameter` is asked for each parameter that the function takes, by its number.
    pub fn named(name: &str, mut parameter: impl FnMut(usize) -> Option<f32>) -> Result<Self> {
        let Some(row) = FUNCTIONS.iter().position(|(known, ..)| known.eq_ignore_ascii_case(name)) else {
            bail!("the activation {name:?} is not supported")
        };
        let parameters =
            [0, 1].map(|n| FUNCTIONS[row].1.get(n).map_or(0.0, |&default| parameter(n).unwrap_or(default)));
        Ok(Self { row, parameters })
    }

    pub fn apply(self, g: &mut Builder, x: Value) -> Result<Value> {
        FUNCTIONS[self.row].2(g, x, self.parameters)
    }
}
