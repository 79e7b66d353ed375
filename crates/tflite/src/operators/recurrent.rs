//! Layers that remember earlier runs in variable tensors.

use precast_graph::{Builder, Combine, Value, bail, ensure};
use precast_tensor::DType;

use super::Rule;
use super::arithmetic::multiply_codes;
use super::linear::{Layer, by_rows};
use super::sigmoid::{Curve, of_shorts};
use crate::Result;
use crate::coding::{Activation, Coding};
use crate::node::{Input, Node, sizes};

pub const OPERATORS: &[(&str, Rule)] =
    &[("SVDF", Rule::Many(svdf)), ("UNIDIRECTIONAL_SEQUENCE_LSTM", Rule::Many(lstm))];

/// What an integer LSTM's gates are given.
const GATE_INPUT: Coding = Coding { dtype: DType::I16, scale: 1.0 / 4096.0, zero: 0 };

/// What they give.
const GATE_OUTPUT: Coding = Coding { dtype: DType::I16, scale: 1.0 / 32768.0, zero: 0 };

fn variable<'a>(node: &'a Node, position: usize) -> Result<&'a Input<'a>> {
    let input = node.input(position)?;
    ensure!(input.info.is_variable, "its state, {:?}, is not a variable", input.info.name);
    Ok(input)
}

fn svdf(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (input, features, times, state) =
        (node.input(0)?, node.input(1)?, node.input(2)?, variable(node, 4)?);
    let ([batch, depth], [filters, memory]) = (input.dims()?, times.dims()?);
    let rank = node.positive(0, 0, "rank")?;
    ensure!(memory > 0, "its memory is empty");

    let first = Layer::new(input, features, None, depth);
    let mut latest = first.sums(input.value, g, by_rows)?;
    if input.is_quantised() {
        latest = first.requantise(latest, state.coding()?, Activation::default(), g)?;
    }
    let past = g.reshape(state.value, &sizes(&[batch, filters, memory]))?;
    let parts = [g.slice_axis(past, 2, 1, memory - 1)?, g.unsqueeze(latest, 2)?];
    let history = g.concat(&parts, 2)?;

    let second = Layer { is_wide: false, ..Layer::new(state, times, node.optional(3), rank * memory) };
    let sums = second.sums(history, g, |history, times, g| {
        let products = g.times(history, times)?;
        let products = g.reshape(products, &sizes(&[batch, filters / rank, rank * memory]))?;
        let sums = g.reduce(Combine::Sum, products, &[2])?;
        g.squeeze(sums, 2)
    })?;
    let output = if input.is_quantised() {
        // TFLite Micro applies no activation to codes.
        second.requantise(sums, node.coding()?, Activation::default(), g)?
    } else {
        node.activation(1)?.apply(sums, g)?
    };
    Ok(vec![output, history])
}

/// The arithmetic of an LSTM's cell, on floats or on codes.
#[derive(Clone, Copy)]
enum Cell {
    Floats,
    Codes { cell: Coding, hidden: Coding },
}

impl Cell {
    /// A layer's share of a gate's input.
    fn share(self, layer: &Layer, x: Value, g: &mut Builder) -> Result<Value> {
        let sums = layer.sums(x, g, by_rows)?;
        match self {
            Self::Floats => Ok(sums),
            Self::Codes { .. } => layer.requantise(sums, GATE_INPUT, Activation::default(), g),
        }
    }

    fn add(self, a: Value, b: Value, g: &mut Builder) -> Result<Value> {
        let Self::Codes { .. } = self else { return g.plus(a, b) };
        let (a, b) = (g.cast(a, DType::I32)?, g.cast(b, DType::I32)?);
        GATE_INPUT.hold(g.plus(a, b)?, Activation::default(), g)
    }

    fn gate(self, curve: Curve, x: Value, g: &mut Builder) -> Result<Value> {
        match self {
            Self::Floats => g.unary(curve.function(), x),
            Self::Codes { .. } => of_shorts(x, GATE_INPUT.wide_scale(), curve, g),
        }
    }

    /// The next hidden state and cell, from the gates in the file's order.
    fn advance(self, gates: &[Value], old: Value, clip: f32, g: &mut Builder) -> Result<[Value; 2]> {
        let &[input, forget, update, output] = gates else { unreachable!("an LSTM has four gates") };
        let Self::Codes { cell, hidden } = self else {
            let fresh = g.times(input, update)?;
            let new = g.mul_add(old, forget, fresh)?;
            let new = if clip > 0.0 { g.clamp(new, -clip, clip)? } else { new };
            let squashed = self.gate(Curve::Tanh, new, g)?;
            return Ok([g.times(squashed, output)?, new]);
        };
        let gated = |gate, x, to, g: &mut Builder| {
            multiply_codes([(gate, GATE_OUTPUT), x], to, Activation::default(), g)
        };
        let (kept, fresh) =
            (gated(forget, (old, cell), cell, g)?, gated(input, (update, GATE_OUTPUT), cell, g)?);
        let mut new = self.add(kept, fresh, g)?;
        if clip > 0.0 {
            let bound = i32::from((f64::from(clip) / cell.wide_scale()) as i16);
            new = g.clamp(new, -bound, bound)?;
        }
        let squashed = of_shorts(new, cell.wide_scale().log2().round().exp2(), Curve::Tanh, g)?;
        Ok([gated(output, (squashed, GATE_OUTPUT), hidden, g)?, new])
    }
}

fn lstm(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let extras = [(9..12, "peepholes"), (16..18, "a projection"), (20..24, "layer normalisation")];
    for (mut positions, what) in extras {
        ensure!(
            positions.all(|position| node.optional(position).is_none()),
            "an LSTM with {what} is not supported"
        );
    }
    ensure!(node.optional(1).is_some(), "an LSTM without an input gate is not supported");
    ensure!(!node.options.flag(5)?, "diagonal recurrent weights are not supported");
    let activation = node.options.number(0, 0u8)?;
    ensure!(activation == 4, "its activation is number {activation}, and only tanh is supported");
    let (input, hidden, cell) = (node.input(0)?, variable(node, 18)?, variable(node, 19)?);
    let arithmetic = match (input.dtype, cell.dtype) {
        (DType::F32, DType::F32) => Cell::Floats,
        (DType::I8 | DType::I16, DType::I16) => {
            Cell::Codes { cell: cell.coding()?, hidden: hidden.coding()? }
        }
        (input, cell) => bail!("an LSTM with an input of {input} and a cell of {cell} is not supported"),
    };
    let (shape, [units, depth]) = (input.dims::<3>()?, node.input(1)?.dims()?);
    let (time, clip) = (usize::from(!node.options.flag(3)?), node.options.number(1, 0f32)?);
    let (steps, batch) = (shape[time], shape[1 - time]);

    // The input's share of each gate does not depend on the state, so all steps have theirs at once.
    let rows = g.merge_axes(input.value, 0..2)?;
    let mut gates = Vec::new();
    for (gate, curve) in
        [Curve::Logistic, Curve::Logistic, Curve::Tanh, Curve::Logistic].into_iter().enumerate()
    {
        let direct = Layer::new(input, node.input(1 + gate)?, Some(node.input(12 + gate)?), depth);
        let recurrent =
            Layer { is_wide: direct.is_wide, ..Layer::new(hidden, node.input(5 + gate)?, None, units) };
        let shares = arithmetic.share(&direct, rows, g)?;
        gates.push((g.reshape(shares, &sizes(&[shape[0], shape[1], units]))?, recurrent, curve));
    }
    let state_shape = sizes(&[batch, units]);
    let first = [g.reshape(hidden.value, &state_shape)?, g.reshape(cell.value, &state_shape)?];
    let results = g.repeat(steps.into(), false, &first, |g, step, carried| -> Result<_> {
        let open = |(shares, recurrent, curve): &(Value, Layer, Curve)| {
            let (direct, recurrent) =
                (g.at(*shares, time, step)?, arithmetic.share(recurrent, carried[0], g)?);
            arithmetic.gate(*curve, arithmetic.add(direct, recurrent, g)?, g)
        };
        let opened = gates.iter().map(open).collect::<Result<Vec<_>>>()?;
        let [hidden, cell] = arithmetic.advance(&opened, carried[1], clip, g)?;
        Ok(vec![hidden, cell, hidden])
    })?;
    Ok(vec![g.move_axis(results[2], 0, time)?, results[0], results[1]])
}
