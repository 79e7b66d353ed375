//! Layers that remember earlier runs in variable tensors.

use precast_graph::{Builder, Combine, Unary, Value, bail, ensure};
use precast_tensor::Size;

use super::Rule;
use super::linear::{Layer, by_rows};
use crate::Result;
use crate::coding::Activation;
use crate::node::{Input, Node};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("BIDIRECTIONAL_SEQUENCE_RNN", Rule::Many(bidirectional_rnn)),
    ("RNN", Rule::Many(|node, g| one_way_rnn(node, true, 0, g))),
    ("SVDF", Rule::Many(svdf)),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", Rule::Many(|node, g| one_way_rnn(node, node.options.flag(0)?, 1, g))),
];

pub fn variable<'a>(node: &'a Node, position: usize) -> Result<&'a Input<'a>> {
    let input = node.input(position)?;
    ensure!(input.info.is_variable, "its state, {:?}, is not a variable", input.info.name);
    Ok(input)
}

fn svdf(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (input, features, times, state) =
        (node.input(0)?, node.input(1)?, node.input(2)?, variable(node, 4)?);
    let ([batch, _], [_, depth], [filters, memory]) =
        (input.dims()?, features.fixed_dims(g)?, times.fixed_dims(g)?);
    let rank = node.positive(0, 0, "rank")?;
    ensure!(memory > 0, "its memory is empty");

    let first = Layer::new(input, features, None, depth);
    let mut latest = first.sums(input.value, g, by_rows)?;
    if input.is_quantised() {
        latest = first.requantise(latest, state.coding()?, Activation::default(), g)?;
    }
    let past = g.reshape(state.value, &[batch.clone(), filters.into(), memory.into()])?;
    let parts = [g.slice_axis(past, 2, 1, memory - 1)?, g.unsqueeze(latest, 2)?];
    let history = g.concat(&parts, 2)?;

    let second = Layer { is_wide: false, ..Layer::new(state, times, node.optional(3), rank * memory) };
    let sums = second.sums(history, g, |history, times, g| {
        let products = g.times(history, times)?;
        let products = g.reshape(products, &[batch, (filters / rank).into(), (rank * memory).into()])?;
        let sums = g.reduce(Combine::Sum, products, &[2])?;
        g.squeeze(sums, 2)
    })?;
    let output = if input.is_quantised() {
        // TFLite Micro applies no activation to codes.
        second.requantise(sums, node.coding()?, Activation::default(), g)?
    } else {
        Squash::from_option(node, 1)?.apply(sums, g)?
    };
    Ok(vec![output, history])
}

/// The activation of a recurrent layer.
#[derive(Clone, Copy)]
pub enum Squash {
    Tanh,
    Clamp(Activation),
}

impl Squash {
    pub fn from_option(node: &Node, field: usize) -> Result<Self> {
        Ok(if node.options.number(field, 0u8)? == 4 {
            Self::Tanh
        } else {
            Self::Clamp(node.activation(field)?)
        })
    }

    pub fn apply(self, x: Value, g: &mut Builder) -> Result<Value> {
        match self {
            Self::Tanh => g.unary(Unary::Tanh, x),
            Self::Clamp(activation) => activation.apply(x, g),
        }
    }
}

/// The steps of a recurrent layer's input.
pub struct Sequence {
    /// The input's shape, but for its last axis.
    pub outer: Vec<Size>,
    /// The axis of the steps, unless there is just one.
    pub time: Option<usize>,
    pub is_backward: bool,
}

impl Sequence {
    pub fn of(input: &Input, is_time_major: bool) -> Result<Self> {
        let time = match input.rank() {
            2 => None,
            3 => Some(usize::from(!is_time_major)),
            rank => bail!("its input has {rank} axes, and must have 2 or 3"),
        };
        Ok(Self { outer: input.shape[..input.rank() - 1].into(), time, is_backward: false })
    }

    /// An input as a matrix. Its share of a sum does not depend on the state, so all steps have theirs at once.
    pub fn rows(&self, x: Value, g: &mut Builder) -> Result<Value> {
        g.merge_axes(x, 0..self.outer.len())
    }

    /// The reverse of [`rows`](Self::rows).
    pub fn split(&self, rows: Value, g: &mut Builder) -> Result<Value> {
        g.reshape_axes(rows, 0..1, &self.outer)
    }

    /// The first state after each step, then all states after the last. `advance` is given a step's part of
    /// each share and the states, which have a row for each item of the batch.
    pub fn run(
        &self,
        shares: &[Value],
        states: &[Value],
        g: &mut Builder,
        advance: impl Fn(&[Value], &[Value], &mut Builder) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let batch = &self.outer[self.time.map_or(0, |time| 1 - time)];
        let matrix = |&state: &Value| match g.rank(state) {
            2 if batch.fixed().is_none() => {
                let message = "its state is for a batch of {left}, and its input has {right}";
                g.respell(state, &[batch.clone(), g.axis_size(state, 1)?], message)
            }
            _ => g.reshape(state, &[batch.clone(), g.ty(state).elements().floor_div(batch.greater(1))]),
        };
        let first = states.iter().map(matrix).collect::<Result<Vec<_>>>()?;
        let Some(time) = self.time else {
            let next = advance(shares, &first, g)?;
            return Ok([&next[..1], &next].concat());
        };
        let steps = &self.outer[time];
        let mut results = g.repeat(steps.clone(), false, &first, |g, round, carried| -> Result<_> {
            let step = if self.is_backward { steps - 1 - round } else { round.clone() };
            let own = shares.iter().map(|&share| g.at(share, time, &step)).collect::<Result<Vec<_>>>()?;
            let next = advance(&own, carried, g)?;
            Ok([&next, &next[..1]].concat())
        })?;
        results.rotate_right(1);
        if self.is_backward {
            results[0] = g.reverse(results[0], 0)?;
        }
        results[0] = g.move_axis(results[0], 0, time)?;
        Ok(results)
    }
}

/// The outputs and then the states of two directions, each of which has its output first.
pub fn join(
    forward: Vec<Value>,
    backward: Vec<Value>,
    is_merged: bool,
    g: &mut Builder,
) -> Result<Vec<Value>> {
    let outputs = [forward[0], backward[0]];
    let outputs = if is_merged { vec![g.concat(&outputs, 2)?] } else { outputs.into() };
    Ok([&outputs, &forward[1..], &backward[1..]].concat())
}

/// One direction of a plain RNN, whose weights, recurrent weights, bias and state are the inputs from `first` on.
/// It may have a second input, with weights for that.
fn rnn(
    node: &Node,
    first: usize,
    (input, auxiliary): (&Input, Option<(&Input, &Input)>),
    sequence: Sequence,
    squash: Squash,
    g: &mut Builder,
) -> Result<Vec<Value>> {
    let rows = sequence.rows(input.floats()?, g)?;
    let mut share =
        Layer::new(input, node.input(first)?, node.optional(first + 2), 0).sums(rows, g, by_rows)?;
    if let Some((input, weights)) = auxiliary {
        let more = by_rows(sequence.rows(input.value, g)?, weights.real(g)?, g)?;
        share = g.plus(share, more)?;
    }
    let (share, weights) = (sequence.split(share, g)?, node.input(first + 1)?.real(g)?);
    sequence.run(&[share], &[variable(node, first + 3)?.value], g, |share, state, g| {
        let recurrent = by_rows(state[0], weights, g)?;
        Ok(vec![squash.apply(g.plus(share[0], recurrent)?, g)?])
    })
}

fn one_way_rnn(node: &Node, is_time_major: bool, activation: usize, g: &mut Builder) -> Result<Vec<Value>> {
    let input = node.input(0)?;
    rnn(
        node,
        1,
        (input, None),
        Sequence::of(input, is_time_major)?,
        Squash::from_option(node, activation)?,
        g,
    )
}

fn bidirectional_rnn(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let [forward, backward] = [0, 1].map(|n| {
        // A second input that has no weights of its own is what the backward direction reads.
        let inputs = match (node.optional(9), node.optional(10 + n)) {
            (Some(second), None) if n == 1 => (second, None),
            (second, weights) => (node.input(0)?, second.zip(weights)),
        };
        let sequence = Sequence { is_backward: n == 1, ..Sequence::of(inputs.0, node.options.flag(0)?)? };
        rnn(node, 1 + 4 * n, inputs, sequence, Squash::from_option(node, 1)?, g)
    });
    join(forward?, backward?, node.options.flag(2)?, g)
}
