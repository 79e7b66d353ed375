//! Recurrent layers.
//!
//! The inputs of all steps meet their weights in one product, ahead of the loop. Each direction has
//! a loop of its own, so that only its weights need stay in the cache from step to step.

use precast_graph::{Builder, Value, bail, ensure};
use precast_tensor::{DType, Size};

use super::named_activations::Activation;
use super::quantisation::{Grid, quantise_dynamically};
use super::quantised::rescaled_product;
use super::{MICROSOFT, Operator, many};
use crate::error::Result;
use crate::flow::each_step;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    many("DynamicQuantizeLSTM", 1, |node, g| layer(node, g, LSTM_FUNCTIONS, quantised_lstm))
        .domain(MICROSOFT),
    many("GRU", 7, |node, g| layer(node, g, &["Sigmoid", "Tanh"], gru)),
    many("LSTM", 7, |node, g| layer(node, g, LSTM_FUNCTIONS, float_lstm)),
    many("RNN", 7, |node, g| layer(node, g, &["Tanh"], rnn)),
];

const LSTM_FUNCTIONS: &[&str] = &["Sigmoid", "Tanh", "Tanh"];

/// `[inputs, gates * hidden]`, as floats or as codes on a grid.
#[derive(Clone, Copy)]
struct Weights(Value, Option<Grid>);

impl Weights {
    fn apply(self, g: &mut Builder, x: Value) -> Result<Value> {
        let Some(grid) = self.1 else { return g.matmul(x, self.0) };
        let codes = quantise_dynamically(g, x)?;
        rescaled_product(g, codes, (self.0, grid), None)
    }
}

/// One direction of a layer.
struct Direction<'a> {
    node: &'a Node<'a>,
    number: usize,
    /// How many directions the layer has.
    count: usize,
    backwards: bool,
    activations: &'a [Activation],
    hidden: Size,
    /// How many steps each item of the batch has, as `[batch, 1]`.
    lengths: Option<Value>,
}

/// `x` with its first two axes swapped if the node has its batch first.
fn batch_second(node: &Node, g: &mut Builder, x: Value) -> Result<Value> {
    if node.flag("layout", false)? { g.move_axis(x, 0, 1) } else { Ok(x) }
}

/// A layer's outputs. `run` gives those of one direction, whose functions are `defaults` unless
/// the node names others.
fn layer(
    node: &Node,
    g: &mut Builder,
    defaults: &[&str],
    run: fn(&Direction, &mut Builder) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let choices = [("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = node.choice("direction", &choices)?;
    let names = match node.strings("activations")? {
        Some(given) if !given.is_empty() => given,
        _ => defaults.repeat(2).into_iter().map(Into::into).collect(),
    };
    let (count, needed) = (directions.len(), defaults.len() * directions.len());
    ensure!(names.len() >= needed, "it names {} activations, and needs {needed}", names.len());
    let mut parameters = [node.floats("activation_alpha")?, node.floats("activation_beta")?]
        .map(|given| given.into_iter().flatten());
    let activations = names[..needed].iter().map(|name| Activation::named(name, |n| parameters[n].next()));
    let activations = activations.collect::<Result<Vec<_>>>()?;

    // The recurrent weights are `hidden` along one axis, and a multiple of that along the other.
    let hidden = g.axis_size(node.input(2)?, 1)?.lesser(g.axis_size(node.input(2)?, 2)?);
    let hidden = node.count("hidden_size")?.map_or(hidden, Size::from);
    let steps = g.axis_size(node.input(0)?, node.flag("layout", false)?.into())?;
    let lengths = node.optional(4).map(|lengths| g.checked_lengths(lengths, steps)).transpose()?;
    let lengths = lengths.map(|lengths| g.along(lengths, 0, 2)).transpose()?;
    let mut each = Vec::new();
    for (number, (&backwards, activations)) in
        directions.iter().zip(activations.chunks(defaults.len())).enumerate()
    {
        each.push(run(
            &Direction { node, number, count, backwards, activations, hidden: hidden.clone(), lengths },
            g,
        )?);
    }

    let output = |number| {
        let parts: Vec<_> = each.iter().map(|outputs| outputs[number]).collect();
        let axis = usize::from(number == 0);
        let stacked = g.stack(&parts, axis)?;
        if node.flag("layout", false)? { g.move_axis(stacked, axis + 1, 0) } else { Ok(stacked) }
    };
    (0..each[0].len()).map(output).collect()
}

impl Direction<'_> {
    /// This direction's part of a tensor whose first axis counts directions.
    fn own(&self, g: &mut Builder, x: Value) -> Result<Value> {
        g.require_equal(
            g.axis_size(x, 0)?,
            self.count,
            "an input is for {left} directions, and there are {right}",
        )?;
        g.at(x, 0, self.number)
    }

    /// The weights of the inputs, and those of the state.
    fn weights(&self, g: &mut Builder) -> Result<[Weights; 2]> {
        let [input, state] = [1, 2].map(|number| {
            let own = self.own(g, self.node.input(number)?)?;
            g.transpose(own, &[1, 0])
        });
        Ok([Weights(input?, None), Weights(state?, None)])
    }

    /// The biases of the inputs and of the state, which have so many gates each.
    fn biases(&self, g: &mut Builder, gates: usize) -> Result<[Value; 2]> {
        let shape = [1.into(), &self.hidden * (2 * gates)];
        let both = match self.node.optional(3) {
            Some(both) => self.own(g, both).and_then(|both| g.reshape(both, &shape))?,
            None => g.full(g.dtype(self.node.input(0)?), &shape, 0)?,
        };
        Ok([self.gates(g, both, 0, gates)?, self.gates(g, both, gates, gates)?])
    }

    /// Some adjacent gates of `[rows, gates * hidden]`.
    fn gates(&self, g: &mut Builder, x: Value, first: usize, count: usize) -> Result<Value> {
        g.slice_axis(x, 1, &self.hidden * first, &self.hidden * count)
    }

    /// The function of this number, of `x` held within the node's `clip`.
    fn gate(&self, g: &mut Builder, number: usize, x: Value) -> Result<Value> {
        let x = self.node.optional_float("clip")?.map_or(Ok(x), |limit| g.clamp(x, -limit, limit))?;
        self.activations[number].apply(g, x)
    }

    /// `[steps, batch, width]` in the order in which the steps are met, or back again.
    fn ordered(&self, g: &mut Builder, x: Value) -> Result<Value> {
        match self.lengths {
            _ if !self.backwards => Ok(x),
            Some(lengths) => g.reverse_prefixes(x, 0, lengths),
            None => g.reverse(x, 0),
        }
    }

    /// The output of every step, and the last states. `cell` takes a step's weighted inputs and the
    /// states, of which the first is the output, and gives the next states.
    fn run(
        &self,
        g: &mut Builder,
        (weights, bias): (Weights, Value),
        states: usize,
        cell: impl Fn(&mut Builder, Value, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let x = batch_second(self.node, g, self.node.input(0)?)?;
        let [steps, batch, _] = &g.shape(x)[..] else { bail!("its input {} needs three axes", g.ty(x)) };
        let rows = g.merge_axes(x, 0..2)?;
        let inputs = weights.apply(g, rows)?;
        let inputs = g.plus(inputs, bias)?;
        let inputs = g.reshape_axes(inputs, 0..1, &[steps.clone(), batch.clone()])?;
        let inputs = self.ordered(g, inputs)?;

        let shape = [batch.clone(), self.hidden.clone()];
        let initial = (5..5 + states).map(|number| match self.node.optional(number) {
            Some(given) => {
                let given = batch_second(self.node, g, given).and_then(|given| self.own(g, given))?;
                g.respell(given, &shape, "an initial state has a size of {left} where {right} is needed")
            }
            None => g.full(g.dtype(x), &shape, 0),
        });
        let initial = initial.collect::<Result<Vec<_>>>()?;
        let mut results = each_step(g, steps.clone(), &initial, |g, time, states| {
            let input = g.at(inputs, 0, time)?;
            let mut next = cell(g, input, states)?;
            next.push(next[0]);
            if let Some(lengths) = self.lengths {
                let (is_running, zero) = (g.less(time, lengths)?, g.scalar(g.dtype(x), 0)?);
                for (next, &otherwise) in next.iter_mut().zip(states.iter().chain([&zero])) {
                    *next = g.select(is_running, *next, otherwise)?;
                }
            }
            let message = "the weights give a state of size {left} where {right} is needed";
            next.into_iter().map(|next| g.respell(next, &shape, message)).collect()
        })?;

        let outputs = self.ordered(g, results.remove(states))?;
        // A sequence of no steps has no last state, and ONNX Runtime gives zeros for it.
        let has_steps = self.lengths.map_or_else(|| g.scalar(DType::Bool, 1), Ok)?;
        let has_steps = g.cast(has_steps, DType::Bool)?;
        [Ok(outputs)]
            .into_iter()
            .chain(results.into_iter().map(|state| g.select(has_steps, state, 0)))
            .collect()
    }
}

fn rnn(layer: &Direction, g: &mut Builder) -> Result<Vec<Value>> {
    let ([weights, recurrent], [first, second]) = (layer.weights(g)?, layer.biases(g, 1)?);
    let bias = g.plus(first, second)?;
    layer.run(g, (weights, bias), 1, |g, input, states| {
        let recalled = recurrent.apply(g, states[0])?;
        let sum = g.plus(recalled, input)?;
        Ok(vec![layer.gate(g, 0, sum)?])
    })
}

fn gru(layer: &Direction, g: &mut Builder) -> Result<Vec<Value>> {
    let ([weights, recurrent], [input_bias, state_bias]) = (layer.weights(g)?, layer.biases(g, 3)?);
    // Where the reset gate comes first, the candidate's product has to wait for it.
    let resets_last = layer.node.flag("linear_before_reset", false)?;
    let early = if resets_last { 3 } else { 2 };
    let [early_weights, early_bias] = [recurrent.0, state_bias].map(|x| layer.gates(g, x, 0, early));
    let [late_weights, late_bias] = [recurrent.0, state_bias].map(|x| layer.gates(g, x, 2, 1));
    let (early, late) = ((early_weights?, early_bias?), (late_weights?, late_bias?));
    let linear = |g: &mut Builder, x, (weights, bias)| g.matmul(x, weights).and_then(|y| g.plus(y, bias));
    layer.run(g, (weights, input_bias), 1, |g, input, states| {
        let recalled = linear(g, states[0], early)?;
        let [update, reset] = [0, 1].map(|gate| {
            let (input, recalled) = (layer.gates(g, input, gate, 1)?, layer.gates(g, recalled, gate, 1)?);
            let sum = g.plus(input, recalled)?;
            layer.gate(g, 0, sum)
        });
        let memory = match resets_last {
            true => layer.gates(g, recalled, 2, 1).and_then(|memory| g.times(reset?, memory))?,
            false => g.times(reset?, states[0]).and_then(|kept| linear(g, kept, late))?,
        };
        let input = layer.gates(g, input, 2, 1)?;
        let sum = g.plus(memory, input)?;
        let candidate = layer.gate(g, 1, sum)?;
        let way_back = g.minus(states[0], candidate)?;
        Ok(vec![g.mul_add(update?, way_back, candidate)?])
    })
}

fn float_lstm(layer: &Direction, g: &mut Builder) -> Result<Vec<Value>> {
    let weights = layer.weights(g)?;
    lstm(layer, g, weights)
}

fn quantised_lstm(layer: &Direction, g: &mut Builder) -> Result<Vec<Value>> {
    let [input, state] = [(1, 8), (2, 10)].map(|(codes, scale)| -> Result<_> {
        let grid = Grid::read(layer.node, g, scale, |g, parameter| layer.own(g, parameter))?;
        Ok(Weights(layer.own(g, layer.node.input(codes)?)?, Some(grid)))
    });
    lstm(layer, g, [input?, state?])
}

fn lstm(layer: &Direction, g: &mut Builder, [weights, recurrent]: [Weights; 2]) -> Result<Vec<Value>> {
    const INPUT: usize = 0;
    const OUTPUT: usize = 1;
    const FORGET: usize = 2;
    const CANDIDATE: usize = 3;
    let [first, second] = layer.biases(g, 4)?;
    let bias = g.plus(first, second)?;
    let peepholes = layer
        .node
        .optional(7)
        .map(|all| layer.own(g, all).and_then(|own| g.unsqueeze(own, 0)))
        .transpose()?;
    layer.run(g, (weights, bias), 2, |g, input, states| {
        let recalled = recurrent.apply(g, states[0])?;
        let sums = g.plus(recalled, input)?;
        let gate = |g: &mut Builder, number, cell| {
            let mut sum = layer.gates(g, sums, number, 1)?;
            if let Some(peepholes) = peepholes {
                let peephole = layer.gates(g, peepholes, number, 1)?;
                sum = g.mul_add(cell, peephole, sum)?;
            }
            layer.gate(g, 0, sum)
        };
        let admit = gate(g, INPUT, states[1])?;
        let keep = if layer.node.flag("input_forget", false)? {
            g.minus(1, admit)?
        } else {
            gate(g, FORGET, states[1])?
        };
        let candidate = layer.gates(g, sums, CANDIDATE, 1)?;
        let candidate = layer.gate(g, 1, candidate)?;
        let admitted = g.times(admit, candidate)?;
        let cell = g.mul_add(keep, states[1], admitted)?;
        let (show, shown) = (gate(g, OUTPUT, cell)?, layer.activations[2].apply(g, cell)?);
        Ok(vec![g.times(show, shown)?, cell])
    })
}
