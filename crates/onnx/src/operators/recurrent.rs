//! Recurrent layers.
//!
//! The inputs of all steps meet their weights in one product, ahead of the loop. The directions are
//! the first axis of every value here, so that one loop runs both.

use precast_graph::{Builder, Value, bail, ensure};
use precast_tensor::{DType, Size};

use super::constants::positions;
use super::indexing::reverse_prefixes;
use super::named_activations::Activation;
use super::quantisation::Grid;
use super::quantised::rescaled_product;
use super::{MICROSOFT, Operator, many};
use crate::error::Result;
use crate::node::{Kind, Node};
use crate::proto::text;

pub(super) const OPERATORS: &[Operator] = &[
    many("DynamicQuantizeLSTM", 1, |node, g| {
        let weights = [Weights::quantised(node, g, 1, 8)?, Weights::quantised(node, g, 2, 10)?];
        lstm(node, g, weights)
    })
    .domain(MICROSOFT),
    many("GRU", 7, gru),
    many("LSTM", 7, |node, g| {
        let weights = Weights::floats(node, g)?;
        lstm(node, g, weights)
    }),
    many("RNN", 7, rnn),
];

/// Runs `step(time, carried)` for each time, as [`Builder::repeat`] does. One step needs no loop.
pub(super) fn each_step(
    g: &mut Builder,
    steps: Size,
    initial: &[Value],
    mut step: impl FnMut(&mut Builder, &Size, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    if !steps.is(1) {
        return g.repeat(steps, false, initial, step);
    }
    let mut results = step(g, &0.into(), initial)?;
    for kept in &mut results[initial.len()..] {
        *kept = g.unsqueeze(*kept, 0)?;
    }
    Ok(results)
}

/// `x` at one index of an axis, without that axis.
pub(super) fn at(g: &mut Builder, x: Value, axis: usize, index: &Size) -> Result<Value> {
    let slice = g.stride_axis(x, axis, index, 1, 1)?;
    g.squeeze(slice, axis)
}

/// `[directions, inputs, gates * hidden]`, as floats or as codes on a grid.
#[derive(Clone, Copy)]
struct Weights(Value, Option<Grid>);

impl Weights {
    /// Those for the inputs, and those for the state.
    fn floats(node: &Node, g: &mut Builder) -> Result<[Self; 2]> {
        let [input, state] = [1, 2].map(|number| g.transpose(node.input(number)?, &[0, 2, 1]));
        Ok([Self(input?, None), Self(state?, None)])
    }

    fn quantised(node: &Node, g: &mut Builder, codes: usize, scale: usize) -> Result<Self> {
        let grid = Grid::read(node, g, scale, |g, parameter| match g.rank(parameter) {
            1 => g.along(parameter, 0, 3),
            _ => g.unsqueeze(parameter, 1),
        })?;
        Ok(Self(node.input(codes)?, Some(grid)))
    }

    fn apply(self, g: &mut Builder, x: Value) -> Result<Value> {
        let Some(grid) = self.1 else { return g.matmul(x, self.0) };
        let own = Grid::spanning(g, x, &[1, 2])?;
        let codes = own.quantise(g, x, DType::U8)?;
        rescaled_product(g, (codes, own), (self.0, grid), None)
    }
}

/// What all kinds of layer share.
struct Layer<'a> {
    node: &'a Node<'a>,
    /// Whether each direction runs backwards.
    backwards: &'static [bool],
    /// The functions of each direction.
    activations: Vec<Vec<Activation>>,
    hidden: Size,
    /// How many steps each item of the batch has, as `[1, batch, 1]`.
    lengths: Option<Value>,
    batch_first: bool,
}

impl<'a> Layer<'a> {
    fn new(node: &'a Node, g: &mut Builder, state: Weights, gates: usize, defaults: &[&str]) -> Result<Self> {
        let backwards: &[bool] = node.choice(
            "direction",
            &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
        )?;
        let hidden = node.count("hidden_size")?.map_or(g.axis_size(state.0, 1), |size| Ok(size.into()))?;
        let message = "the recurrent weights have a size of {left} where {right} is needed";
        g.respell(state.0, &[backwards.len().into(), hidden.clone(), &hidden * gates], message)?;

        let names: Vec<_> = match node.attribute("activations", Kind::Strings)? {
            Some(given) if !given.strings.is_empty() => given.strings.iter().map(|name| text(name)).collect(),
            _ => defaults.repeat(2).into_iter().map(Into::into).collect(),
        };
        let needed = defaults.len() * backwards.len();
        ensure!(names.len() >= needed, "it names {} activations, and needs {needed}", names.len());
        let mut parameters = [node.floats("activation_alpha")?, node.floats("activation_beta")?]
            .map(|given| given.into_iter().flatten());
        let activations =
            names[..needed].iter().map(|name| Activation::named(name, |n| parameters[n].next()));
        let activations =
            activations.collect::<Result<Vec<_>>>()?.chunks(defaults.len()).map(<[_]>::to_vec).collect();

        let lengths = node.optional(4).map(|lengths| g.cast(lengths, DType::I64)).transpose()?;
        let lengths = lengths.map(|lengths| g.along(lengths, 1, 3)).transpose()?;
        Ok(Self { node, backwards, activations, hidden, lengths, batch_first: node.flag("layout", false)? })
    }

    /// Some adjacent gates of `[directions, rows, gates * hidden]`.
    fn gates(&self, g: &mut Builder, x: Value, first: usize, count: usize) -> Result<Value> {
        g.slice_axis(x, 2, &self.hidden * first, &self.hidden * count)
    }

    /// The biases of the inputs and of the state, which have so many gates each.
    fn biases(&self, g: &mut Builder, gates: usize) -> Result<[Value; 2]> {
        let shape = [self.backwards.len().into(), 1.into(), &self.hidden * (2 * gates)];
        let both = match self.node.optional(3) {
            Some(both) => g.reshape(both, &shape)?,
            None => g.full(g.dtype(self.node.input(0)?), &shape, 0)?,
        };
        Ok([self.gates(g, both, 0, gates)?, self.gates(g, both, gates, gates)?])
    }

    /// Each direction's function of this number.
    fn activate(&self, g: &mut Builder, number: usize, x: Value) -> Result<Value> {
        let y = self.activations[0][number].apply(g, x)?;
        match self.activations.get(1).map(|second| second[number]) {
            Some(second) if second != self.activations[0][number] => {
                let (direction, other) = (positions(g, x, 0)?, second.apply(g, x)?);
                let is_first = g.equal(direction, 0)?;
                g.select(is_first, y, other)
            }
            _ => Ok(y),
        }
    }

    /// As [`activate`](Self::activate), within the node's `clip`.
    fn gate(&self, g: &mut Builder, number: usize, x: Value) -> Result<Value> {
        let x = self.node.optional_float("clip")?.map_or(Ok(x), |limit| g.clamp(x, -limit, limit))?;
        self.activate(g, number, x)
    }

    /// `[steps, batch, width]` in the order in which a direction meets the steps, or back again.
    fn ordered(&self, g: &mut Builder, x: Value, backwards: bool) -> Result<Value> {
        match self.lengths {
            _ if !backwards => Ok(x),
            Some(lengths) => reverse_prefixes(g, x, 0, lengths),
            None => g.reverse(x, 0),
        }
    }

    /// The layer's outputs. `cell` takes a step's weighted inputs and the states, of which the first
    /// is the output, and gives the next states.
    fn run(
        &self,
        g: &mut Builder,
        (weights, bias): (Weights, Value),
        states: usize,
        cell: impl Fn(&mut Builder, Value, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let batch_second = |g: &mut Builder, x| if self.batch_first { g.move_axis(x, 0, 1) } else { Ok(x) };
        let x = batch_second(g, self.node.input(0)?)?;
        let [steps, batch, _] = &g.shape(x)[..] else { bail!("its input {} needs three axes", g.ty(x)) };
        let inputs =
            self.backwards.iter().map(|&back| self.ordered(g, x, back)).collect::<Result<Vec<_>>>()?;
        let inputs = g.stack(&inputs, 0)?;
        let inputs = g.merge_axes(inputs, 1..3)?;
        let inputs = weights.apply(g, inputs)?;
        let inputs = g.plus(inputs, bias)?;
        let inputs = g.reshape_axes(inputs, 1..2, &[steps.clone(), batch.clone()])?;

        let shape = [self.backwards.len().into(), batch.clone(), self.hidden.clone()];
        let initial = (5..5 + states).map(|number| match self.node.optional(number) {
            Some(given) => {
                let given = batch_second(g, given)?;
                g.respell(given, &shape, "an initial state has a size of {left} where {right} is needed")
            }
            None => g.full(g.dtype(x), &shape, 0),
        });
        let initial = initial.collect::<Result<Vec<_>>>()?;
        let mut results = each_step(g, steps.clone(), &initial, |g, time, states| {
            let input = at(g, inputs, 1, time)?;
            let mut next = cell(g, input, states)?;
            next.push(next[0]);
            if let Some(lengths) = self.lengths {
                let (is_running, zero) = (g.less(time, lengths)?, g.scalar(g.dtype(x), 0)?);
                for (next, &otherwise) in next.iter_mut().zip(states.iter().chain([&zero])) {
                    *next = g.select(is_running, *next, otherwise)?;
                }
            }
            Ok(next)
        })?;

        let (outputs, mut directions) = (results.remove(states), Vec::new());
        for (direction, &backwards) in self.backwards.iter().enumerate() {
            let output = at(g, outputs, 1, &direction.into())?;
            directions.push(self.ordered(g, output, backwards)?);
        }
        let y = g.stack(&directions, 1)?;
        let y = if self.batch_first { g.move_axis(y, 2, 0)? } else { y };
        let last = results.into_iter().map(|mut state| {
            // A sequence of no steps has no last state, and ONNX Runtime gives zeros for it.
            if let Some(lengths) = self.lengths {
                let has_steps = g.less(0, lengths)?;
                state = g.select(has_steps, state, 0)?;
            }
            batch_second(g, state)
        });
        [Ok(y)].into_iter().chain(last).collect()
    }
}

fn rnn(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let [weights, recurrent] = Weights::floats(node, g)?;
    let layer = Layer::new(node, g, recurrent, 1, &["Tanh"])?;
    let [first, second] = layer.biases(g, 1)?;
    let bias = g.plus(first, second)?;
    layer.run(g, (weights, bias), 1, |g, input, states| {
        let recalled = recurrent.apply(g, states[0])?;
        let sum = g.plus(recalled, input)?;
        Ok(vec![layer.gate(g, 0, sum)?])
    })
}

fn gru(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let [weights, recurrent] = Weights::floats(node, g)?;
    let layer = Layer::new(node, g, recurrent, 3, &["Sigmoid", "Tanh"])?;
    let [input_bias, state_bias] = layer.biases(g, 3)?;
    // Where the reset gate comes first, the candidate's product has to wait for it.
    let resets_last = node.flag("linear_before_reset", false)?;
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

fn lstm(node: &Node, g: &mut Builder, [weights, recurrent]: [Weights; 2]) -> Result<Vec<Value>> {
    const INPUT: usize = 0;
    const OUTPUT: usize = 1;
    const FORGET: usize = 2;
    const CANDIDATE: usize = 3;
    let layer = Layer::new(node, g, recurrent, 4, &["Sigmoid", "Tanh", "Tanh"])?;
    let [first, second] = layer.biases(g, 4)?;
    let bias = g.plus(first, second)?;
    let peepholes = node.optional(7).map(|peepholes| g.unsqueeze(peepholes, 1)).transpose()?;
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
        let keep =
            if node.flag("input_forget", false)? { g.minus(1, admit)? } else { gate(g, FORGET, states[1])? };
        let candidate = layer.gates(g, sums, CANDIDATE, 1)?;
        let candidate = layer.gate(g, 1, candidate)?;
        let admitted = g.times(admit, candidate)?;
        let cell = g.mul_add(keep, states[1], admitted)?;
        let (show, shown) = (gate(g, OUTPUT, cell)?, layer.activate(g, 2, cell)?);
        Ok(vec![g.times(show, shown)?, cell])
    })
}
