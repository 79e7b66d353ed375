//! Any LSTM's arithmetic on `i8` codes, as LiteRT has it.

use precast_graph::{Builder, Combine, Unary, Value, bail, ensure};
use precast_tensor::{DType, Tensor};

use super::micro::{GATE_INPUT, add};
use super::{Cell, Gate, Lstm, UPDATE};
use crate::Result;
use crate::coding::{Activation, Coding};
use crate::fixed_point::{FixedPoint, Multiplier, inverse_root};
use crate::node::Input;
use crate::operators::linear::by_rows;
use crate::operators::sigmoid::Curve;
use crate::short_fixed_point;

pub struct Codes<'a> {
    lstm: &'a Lstm<'a>,
    /// The cell's codes have so many fractional bits.
    cell_bits: i32,
}

/// The scale and the zero point of one of the node's intermediate tensors, which need not have a type of codes.
fn intermediate(lstm: &Lstm, number: usize, dtype: DType) -> Result<Coding> {
    let Some((info, &scale)) =
        lstm.node.intermediates.get(number).and_then(|info| Some((info, info.scales.first()?)))
    else {
        bail!("its intermediate tensor {number} is missing, or is not quantised")
    };
    Ok(Coding { dtype, scale, zero: info.zero_points.first().map_or(0, |&zero| zero as i16).into() })
}

/// The product of codes and weights, plus a bias, in steps of `unit`.
fn product(
    x: (Value, Coding),
    weights: &Input,
    bias: Option<&Input>,
    unit: f32,
    g: &mut Builder,
) -> Result<Value> {
    let mut sums = by_rows(x.1.centre(x.0, g)?, weights.centred(g)?, g)?;
    if let Some(bias) = bias {
        sums = g.plus(sums, bias.value)?;
    }
    Multiplier::new((weights.coding()?.scale * x.1.scale / unit).into())?.apply(sums, g)
}

fn wide_product(a: Value, b: Value, g: &mut Builder) -> Result<Value> {
    let (a, b) = (g.cast(a, DType::I32)?, g.cast(b, DType::I32)?);
    g.times(a, b)
}

/// The curve of codes that have so many integer bits, in steps of 2^-15. Both halves come from one table.
fn curve_of(x: Value, curve: Curve, integer_bits: i32, g: &mut Builder) -> Result<Value> {
    let function = if curve == Curve::Tanh { short_fixed_point::tanh } else { short_fixed_point::logistic };
    let table = (0..=1 << 15).map(|magnitude| function(magnitude, integer_bits) as i16);
    let (table, x) = (g.constant(Tensor::vector(table.collect())), g.cast(x, DType::I32)?);
    let (magnitude, is_negative) = (g.unary(Unary::Abs, x)?, g.less(x, 0)?);
    let above = g.take(table, 0, magnitude)?;
    let below = g.minus(if curve == Curve::Tanh { 0 } else { i32::from(i16::MAX) }, above)?;
    g.select(is_negative, below, above)
}

/// Layer normalisation, with a mean of 10 fractional bits, into steps of 2^-12.
fn normalise(x: Value, factors: &Input, bias: &Input, g: &mut Builder) -> Result<Value> {
    let ([count], scale, x) = (factors.fixed_dims(g)?, factors.coding()?.scale, g.cast(x, DType::I64)?);
    ensure!(count > 0, "it has no cells");
    let squares = g.times(x, x)?;
    let (sum, squares) = (g.reduce(Combine::Sum, x, &[1])?, g.reduce(Combine::Sum, squares, &[1])?);
    let mean = g.times(sum, 1024).and_then(|sum| g.divide(sum, count))?;
    let (mean_square, square_mean) = (g.times(squares, (1 << 20) / count)?, g.times(mean, mean)?);
    let variance = g.minus(mean_square, square_mean).and_then(|variance| g.divide(variance, 1 << 20))?;
    let (is_flat, variance) = (g.less(variance, 1)?, g.cast(variance, DType::I32)?);
    let (fraction, shift) = inverse_root(g.select(is_flat, ((10000.0 * scale) as i32).max(1), variance)?, g)?;
    let centred = g.times(x, 1024).and_then(|x| g.minus(x, mean)).and_then(|x| g.cast(x, DType::I32))?;
    let normal = g.scaled_product(centred, fraction, shift)?;
    let sums = wide_product(normal, factors.value, g).and_then(|sums| g.plus(sums, bias.value))?;
    let steps = Multiplier::new(f64::from(scale) * 4096.0)?.apply(g.shift_down(sums, 10)?, g)?;
    GATE_INPUT.hold(steps, Activation::default(), g)
}

impl<'a> Codes<'a> {
    pub fn new(lstm: &'a Lstm) -> Result<Self> {
        let cell_bits = -lstm.cell.coding()?.scale.log2().round() as i32;
        ensure!((9..=15).contains(&cell_bits), "its cell's scale must be from 2^-15 to 2^-9");
        ensure!(lstm.auxiliary.is_none(), "a second input is not supported on quantised tensors");
        Ok(Self { lstm, cell_bits })
    }

    /// The step in which a gate's sum is held.
    fn unit(&self, gate: &Gate) -> Result<f32> {
        Ok(if gate.norm.is_some() { intermediate(self.lstm, gate.number, DType::I16)? } else { GATE_INPUT }
            .scale)
    }
}

impl Cell for Codes<'_> {
    fn share(&self, gate: &Gate, rows: Value, _: Option<Value>, g: &mut Builder) -> Result<Value> {
        let bias = Some(gate.bias).filter(|_| gate.norm.is_none());
        let sums = product((rows, self.lstm.input.coding()?), gate.direct, bias, self.unit(gate)?, g)?;
        GATE_INPUT.hold(sums, Activation::default(), g)
    }

    fn open(&self, gate: &Gate, share: Value, [hidden, cell]: [Value; 2], g: &mut Builder) -> Result<Value> {
        let unit = self.unit(gate)?;
        let mut sums =
            add(share, product((hidden, self.lstm.hidden.coding()?), gate.recurrent, None, unit, g)?, g)?;
        if let Some(peephole) = gate.peephole {
            let ratio =
                (2f64.powi(-self.cell_bits) * peephole.coding()?.wide_scale() / f64::from(unit)) as f32;
            sums = add(
                sums,
                Multiplier::new(ratio.into())?.apply(wide_product(cell, peephole.value, g)?, g)?,
                g,
            )?;
        }
        if let Some(factors) = gate.norm {
            sums = normalise(sums, factors, gate.bias, g)?;
        }
        curve_of(sums, if gate.number == UPDATE { Curve::Tanh } else { Curve::Logistic }, 3, g)
    }

    fn remember(
        &self,
        input: Option<Value>,
        forget: Value,
        update: Value,
        old: Value,
        g: &mut Builder,
    ) -> Result<Value> {
        let input = input.map_or_else(|| g.minus(i32::from(i16::MAX), forget), Ok)?;
        let (kept, fresh) = (wide_product(forget, old, g)?, wide_product(input, update, g)?);
        let new = add(g.shift_down(kept, 15)?, g.shift_down(fresh, 30 - self.cell_bits)?, g)?;
        let scale = self.lstm.cell.coding()?.scale;
        let bound =
            self.lstm.cell_clip.map(|clip| i32::from((clip / scale) as i16)).filter(|&bound| bound > 0);
        bound.map_or(Ok(new), |bound| g.clamp(new, -bound, bound))
    }

    fn emit(&self, output: Value, cell: Value, g: &mut Builder) -> Result<Value> {
        let (inner, to) = (intermediate(self.lstm, 4, DType::I8)?, self.lstm.hidden.coding()?);
        let gated = wide_product(output, curve_of(cell, Curve::Tanh, 15 - self.cell_bits, g)?, g)?;
        let ratio = f64::from((2f64.powi(-30) / inner.wide_scale()) as f32);
        let Some((weights, bias)) = self.lstm.projection else {
            return inner.rescale(gated, ratio, Activation::default(), g);
        };
        let codes = inner.rescale(gated, ratio, Activation::default(), g)?;
        let hidden =
            to.encode(product((codes, inner), weights, bias, to.scale, g)?, Activation::default(), g)?;
        let bound = self
            .lstm
            .projection_clip
            .map(|clip| i32::from((clip / to.scale) as i8))
            .filter(|&bound| bound > 0);
        bound.map_or(Ok(hidden), |bound| g.clamp(hidden, -bound, bound))
    }
}
