//! LSTMs: which input is which weight, and how a cell is run along a sequence.

mod floats;
mod litert;
mod micro;

use precast_graph::{Builder, Unary, Value, bail, ensure};
use precast_tensor::DType;

use super::Rule;
use super::linear::{Layer, by_rows};
use super::recurrent::{Sequence, Squash, join, variable};
use crate::Result;
use crate::node::{Input, Node};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", Rule::Many(bidirectional)),
    ("LSTM", Rule::Many(one_step)),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", Rule::Many(unidirectional)),
];

/// The gates, in the file's order.
const INPUT: usize = 0;
const FORGET: usize = 1;
const UPDATE: usize = 2;
const OUTPUT: usize = 3;

/// The weights of one gate.
struct Gate<'a> {
    number: usize,
    direct: &'a Input<'a>,
    /// Those for a second input.
    auxiliary: Option<&'a Input<'a>>,
    recurrent: &'a Input<'a>,
    /// Those for the cell.
    peephole: Option<&'a Input<'a>>,
    /// The factors after a layer normalisation, which comes before the bias.
    norm: Option<&'a Input<'a>>,
    bias: &'a Input<'a>,
}

/// One direction of an LSTM.
struct Lstm<'a> {
    node: &'a Node<'a>,
    input: &'a Input<'a>,
    auxiliary: Option<&'a Input<'a>>,
    /// Without the first, the input gate is 1 less the forget gate.
    gates: [Option<Gate<'a>>; 4],
    projection: Option<(&'a Input<'a>, Option<&'a Input<'a>>)>,
    hidden: &'a Input<'a>,
    cell: &'a Input<'a>,
    squash: Squash,
    cell_clip: Option<f32>,
    projection_clip: Option<f32>,
}

/// The arithmetic of an LSTM.
trait Cell {
    /// The inputs' share of a gate's sum, for all steps at once.
    fn share(&self, gate: &Gate, rows: Value, auxiliary: Option<Value>, g: &mut Builder) -> Result<Value>;

    /// How far a gate opens, given its share and the hidden state and the cell.
    fn open(&self, gate: &Gate, share: Value, state: [Value; 2], g: &mut Builder) -> Result<Value>;

    /// The next cell.
    fn remember(
        &self,
        input: Option<Value>,
        forget: Value,
        update: Value,
        old: Value,
        g: &mut Builder,
    ) -> Result<Value>;

    /// The next hidden state.
    fn emit(&self, output: Value, cell: Value, g: &mut Builder) -> Result<Value>;
}

/// Where the inputs of one direction lie among a node's.
struct Layout {
    weights: usize,
    states: usize,
    norms: Option<usize>,
    auxiliary: Option<usize>,
}

const ONE_WAY: Layout = Layout { weights: 1, states: 18, norms: Some(20), auxiliary: None };

impl<'a> Lstm<'a> {
    fn new(node: &'a Node, layout: &Layout, input: &'a Input, auxiliary: Option<&'a Input>) -> Result<Self> {
        let gate = |number: usize| -> Result<_> {
            let (first, own) =
                (layout.weights + number, |first: Option<usize>| node.optional(first? + number));
            if number == INPUT && node.optional(first).is_none() {
                return Ok(None);
            }
            Ok(Some(Gate {
                number,
                direct: node.input(first)?,
                auxiliary: own(layout.auxiliary),
                recurrent: node.input(first + 4)?,
                peephole: node.optional(layout.weights + 8 + number.min(2)).filter(|_| number != UPDATE),
                norm: own(layout.norms),
                bias: node.input(first + 11)?,
            }))
        };
        let clip = |field| node.options.number(field, 0f32).map(|clip| Some(clip).filter(|&clip| clip > 0.0));
        Ok(Self {
            node,
            input,
            auxiliary,
            gates: [gate(INPUT)?, gate(FORGET)?, gate(UPDATE)?, gate(OUTPUT)?],
            projection: node
                .optional(layout.weights + 15)
                .map(|weights| (weights, node.optional(layout.weights + 16))),
            hidden: variable(node, layout.states)?,
            cell: variable(node, layout.states + 1)?,
            squash: Squash::from_option(node, 0)?,
            cell_clip: clip(1)?,
            projection_clip: clip(2)?,
        })
    }

    /// Whether it has nothing that TFLite Micro lacks.
    fn is_plain(&self) -> bool {
        let is_plain = |gate: &Gate| gate.peephole.is_none() && gate.norm.is_none();
        self.projection.is_none() && self.gates.iter().all(|gate| gate.as_ref().is_some_and(is_plain))
    }

    /// The hidden state after each step, and the last hidden state and cell.
    fn run(&self, sequence: Sequence, is_in_micro: bool, g: &mut Builder) -> Result<Vec<Value>> {
        let is_tanh = matches!(self.squash, Squash::Tanh);
        let arithmetic: &dyn Cell = match (self.input.dtype, self.cell.dtype) {
            (DType::F32, DType::F32) => &floats::Floats(self),
            (DType::I8 | DType::I16, DType::I16) if is_tanh && is_in_micro && self.is_plain() => {
                &micro::Codes(self)
            }
            (DType::I8, DType::I16) if is_tanh => &litert::Codes::new(self)?,
            (input, cell) => {
                bail!("an LSTM of this kind with an input of {input} and a cell of {cell} is not supported")
            }
        };
        let rows = sequence.rows(self.input.value, g)?;
        let auxiliary = self.auxiliary.map(|input| sequence.rows(input.value, g)).transpose()?;
        let share = |gate: &Gate| sequence.split(arithmetic.share(gate, rows, auxiliary, g)?, g);
        let shares = self.gates.iter().flatten().map(share).collect::<Result<Vec<_>>>()?;
        sequence.run(&shares, &[self.hidden.value, self.cell.value], g, |shares, state, g| {
            let mut gates = self.gates.iter().flatten().zip(shares);
            let mut open = |cell: Value, g: &mut Builder| {
                let (gate, &share) = gates.next().expect("an LSTM has all gates but the first");
                arithmetic.open(gate, share, [state[0], cell], g)
            };
            let input = self.gates[INPUT].as_ref().map(|_| open(state[1], g)).transpose()?;
            let cell = arithmetic.remember(input, open(state[1], g)?, open(state[1], g)?, state[1], g)?;
            Ok(vec![arithmetic.emit(open(cell, g)?, cell, g)?, cell])
        })
    }
}

fn unidirectional(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let input = node.input(0)?;
    Lstm::new(node, &ONE_WAY, input, None)?.run(Sequence::of(input, node.options.flag(3)?)?, true, g)
}

fn bidirectional(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (input, second, is_time_major) =
        (node.input(0)?, node.optional(39), node.options.number(4, 1u8)? != 0);
    // A second input that has no weights of its own is what the backward direction reads.
    let (backward_input, auxiliary) =
        if node.optional(41).is_some() { (input, second) } else { (second.unwrap_or(input), None) };
    let [forward, backward] = [(0, input), (1, backward_input)].map(|(n, input)| {
        let layout =
            Layout { weights: 1 + 17 * n, states: 35 + 2 * n, norms: None, auxiliary: Some(40 + 4 * n) };
        let sequence = Sequence { is_backward: n == 1, ..Sequence::of(input, is_time_major)? };
        Lstm::new(node, &layout, input, auxiliary)?.run(sequence, false, g)
    });
    join(forward?, backward?, node.options.flag(3)?, g)
}

fn one_step(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    if node.options.flag(3)? {
        return basic(node, g);
    }
    let input = node.input(0)?;
    Lstm::new(node, &ONE_WAY, input, None)?.run(Sequence::of(input, true)?, false, g)
}

/// The oldest form has one matrix for all gates, and gives what it computes on the way too.
fn basic(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (input, hidden, cell) = (node.input(0)?, node.input(1)?, node.input(4)?);
    let ([_, units], joined) = (cell.dims()?, g.concat(&[input.floats()?, hidden.value], 1)?);
    let sums = Layer::new(input, node.input(2)?, node.optional(3), 0).sums(joined, g, by_rows)?;
    ensure!(g.axis_size(sums, 1)? == &units * 4, "its weights are not for four gates");
    let [input, update, forget, output] =
        [(0, Unary::Sigmoid), (1, Unary::Tanh), (2, Unary::Sigmoid), (3, Unary::Sigmoid)].map(
            |(n, function)| {
                g.slice_axis(sums, 1, &units * n, &units).and_then(|sums| g.unary(function, sums))
            },
        );
    let fresh = g.times(input?, update?)?;
    let next_cell = g.mul_add(cell.value, forget?, fresh)?;
    let squashed = g.unary(Unary::Tanh, next_cell)?;
    let next_hidden = g.times(squashed, output?)?;
    let variables =
        [(hidden, next_hidden), (cell, next_cell)].into_iter().filter(|(input, _)| input.info.is_variable);
    Ok([next_hidden, next_cell, joined, sums].into_iter().chain(variables.map(|(_, next)| next)).collect())
}
