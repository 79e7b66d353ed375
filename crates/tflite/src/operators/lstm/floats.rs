//! An LSTM's arithmetic on floats.

use precast_graph::{Builder, Unary, Value};

use super::{Cell, Gate, Lstm, UPDATE};
use crate::Result;
use crate::operators::linear::{Layer, by_rows};

pub struct Floats<'a>(pub &'a Lstm<'a>);

fn clip(x: Value, bound: Option<f32>, g: &mut Builder) -> Result<Value> {
    bound.map_or(Ok(x), |bound| g.clamp(x, -bound, bound))
}

/// Each row with a mean of 0 and a variance of 1.
fn normalise(x: Value, g: &mut Builder) -> Result<Value> {
    let mean = g.mean(x, &[1])?;
    let centred = g.minus(x, mean)?;
    let squares = g.times(centred, centred)?;
    let variance = g.mean(squares, &[1]).and_then(|variance| g.plus(variance, 1e-8))?;
    let deviation = g.unary(Unary::Sqrt, variance)?;
    g.divide(centred, deviation)
}

impl Cell for Floats<'_> {
    fn share(&self, gate: &Gate, rows: Value, auxiliary: Option<Value>, g: &mut Builder) -> Result<Value> {
        let bias = Some(gate.bias).filter(|_| gate.norm.is_none());
        let sums = Layer::new(self.0.input, gate.direct, bias, 0).sums(rows, g, by_rows)?;
        let Some((rows, weights)) = auxiliary.zip(gate.auxiliary) else { return Ok(sums) };
        let more = by_rows(rows, weights.real(g)?, g)?;
        g.plus(sums, more)
    }

    fn open(&self, gate: &Gate, share: Value, [hidden, cell]: [Value; 2], g: &mut Builder) -> Result<Value> {
        let weights = gate.recurrent.real(g)?;
        // A vector is the diagonal of a matrix.
        let recurrent =
            if gate.recurrent.rank() == 1 { g.times(hidden, weights)? } else { by_rows(hidden, weights, g)? };
        let mut sums = g.plus(share, recurrent)?;
        if let Some(peephole) = gate.peephole {
            let weights = peephole.real(g)?;
            sums = g.mul_add(cell, weights, sums)?;
        }
        if let Some(norm) = gate.norm {
            let (normal, factors, bias) = (normalise(sums, g)?, norm.real(g)?, gate.bias.real(g)?);
            sums = g.mul_add(normal, factors, bias)?;
        }
        if gate.number == UPDATE { self.0.squash.apply(sums, g) } else { g.unary(Unary::Sigmoid, sums) }
    }

    fn remember(
        &self,
        input: Option<Value>,
        forget: Value,
        update: Value,
        old: Value,
        g: &mut Builder,
    ) -> Result<Value> {
        let input = input.map_or_else(|| g.minus(1, forget), Ok)?;
        let fresh = g.times(input, update)?;
        clip(g.mul_add(old, forget, fresh)?, self.0.cell_clip, g)
    }

    fn emit(&self, output: Value, cell: Value, g: &mut Builder) -> Result<Value> {
        let squashed = self.0.squash.apply(cell, g)?;
        let hidden = g.times(squashed, output)?;
        let Some((weights, bias)) = self.0.projection else { return Ok(hidden) };
        clip(Layer::new(self.0.cell, weights, bias, 0).sums(hidden, g, by_rows)?, self.0.projection_clip, g)
    }
}
