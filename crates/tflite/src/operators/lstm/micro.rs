//! A plain LSTM's arithmetic on codes, as TFLite Micro has it.

use precast_graph::{Builder, Value, bail};
use precast_tensor::DType;

use super::{Cell, Gate, Lstm, UPDATE};
use crate::Result;
use crate::coding::{Activation, Coding};
use crate::operators::arithmetic::multiply_codes;
use crate::operators::linear::{Layer, by_rows};
use crate::operators::sigmoid::{Curve, of_shorts};

/// What the gates are given.
pub const GATE_INPUT: Coding = Coding { dtype: DType::I16, scale: 1.0 / 4096.0, zero: 0 };

/// What they give.
const GATE_OUTPUT: Coding = Coding { dtype: DType::I16, scale: 1.0 / 32768.0, zero: 0 };

pub struct Codes<'a>(pub &'a Lstm<'a>);

/// The sum of two integers, held to 16 bits.
pub fn add(a: Value, b: Value, g: &mut Builder) -> Result<Value> {
    let (a, b) = (g.cast(a, DType::I32)?, g.cast(b, DType::I32)?);
    GATE_INPUT.hold(g.plus(a, b)?, Activation::default(), g)
}

fn gated(gate: Value, x: (Value, Coding), to: Coding, g: &mut Builder) -> Result<Value> {
    multiply_codes([(gate, GATE_OUTPUT), x], to, Activation::default(), g)
}

fn share(layer: &Layer, x: Value, g: &mut Builder) -> Result<Value> {
    layer.requantise(layer.sums(x, g, by_rows)?, GATE_INPUT, Activation::default(), g)
}

impl Cell for Codes<'_> {
    fn share(&self, gate: &Gate, rows: Value, _: Option<Value>, g: &mut Builder) -> Result<Value> {
        let [_, depth] = gate.direct.fixed_dims(g)?;
        share(&Layer::new(self.0.input, gate.direct, Some(gate.bias), depth), rows, g)
    }

    fn open(&self, gate: &Gate, direct: Value, [hidden, _]: [Value; 2], g: &mut Builder) -> Result<Value> {
        let ([_, depth], is_wide) = (gate.recurrent.fixed_dims(g)?, gate.bias.dtype == DType::I64);
        let layer = Layer { is_wide, ..Layer::new(self.0.hidden, gate.recurrent, None, depth) };
        let sums = add(direct, share(&layer, hidden, g)?, g)?;
        of_shorts(
            sums,
            GATE_INPUT.wide_scale(),
            if gate.number == UPDATE { Curve::Tanh } else { Curve::Logistic },
            g,
        )
    }

    fn remember(
        &self,
        input: Option<Value>,
        forget: Value,
        update: Value,
        old: Value,
        g: &mut Builder,
    ) -> Result<Value> {
        let (Some(input), cell) = (input, self.0.cell.coding()?) else { bail!("it has no input gate") };
        let (kept, fresh) =
            (gated(forget, (old, cell), cell, g)?, gated(input, (update, GATE_OUTPUT), cell, g)?);
        let new = add(kept, fresh, g)?;
        let Some(clip) = self.0.cell_clip else { return Ok(new) };
        let bound = i32::from((f64::from(clip) / cell.wide_scale()) as i16);
        g.clamp(new, -bound, bound)
    }

    fn emit(&self, output: Value, cell: Value, g: &mut Builder) -> Result<Value> {
        let squashed =
            of_shorts(cell, self.0.cell.coding()?.wide_scale().log2().round().exp2(), Curve::Tanh, g)?;
        gated(output, (squashed, GATE_OUTPUT), self.0.hidden.coding()?, g)
    }
}
