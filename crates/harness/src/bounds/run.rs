//! Takes bounded tensors through a model's graph, its branches and its loops.

use precast_graph::{Graph, Loop, Model, Node, Op, SymbolSource, Type, View, integers};
use precast_tensor::{Size, Tensor};

use super::{Bounded, Latitude, apply};

/// The outputs of a model for all its inputs. It is `None` if the run fails, or if a rounding can
/// decide a size or how often a loop runs.
pub fn bounds(model: &Model, inputs: &[Tensor], latitude: Latitude) -> Option<Vec<Bounded>> {
    let mut run = Run { symbols: vec![0; model.symbols.len()], latitude };
    let seed = model.seed.map(|seed| Tensor::vector(vec![seed, 0]));
    let inputs: Vec<_> =
        inputs.iter().chain(&model.states).chain(&seed).cloned().map(Bounded::exact).collect();
    for (id, symbol) in model.symbols.iter().enumerate() {
        if let SymbolSource::Element { input, element } = symbol.source {
            run.symbols[id] = integers(&inputs[input].tensor)[element] as i64;
        }
    }
    run.bind_inputs(&model.graph, &inputs);
    run.graph(&model.graph, &inputs)
}

struct Run {
    symbols: Vec<i64>,
    latitude: Latitude,
}

impl Run {
    fn size(&self, size: &Size) -> Option<i64> {
        size.evaluate(&self.symbols)
    }

    fn sizes(&self, sizes: &[Size]) -> Option<Vec<Size>> {
        sizes.iter().map(|size| self.size(size).map(Size::from)).collect()
    }

    fn bind_shape(&mut self, ty: &Type, x: &Bounded) {
        for (size, &value) in ty.shape.iter().zip(x.tensor.shape()) {
            if let Some(symbol) = size.as_symbol() {
                self.symbols[symbol.id as usize] = value as i64;
            }
        }
    }

    fn bind_inputs(&mut self, graph: &Graph, inputs: &[Bounded]) {
        graph.inputs.iter().zip(inputs).for_each(|(&value, x)| self.bind_shape(&graph[value].ty, x));
    }

    fn graph(&mut self, graph: &Graph, inputs: &[Bounded]) -> Option<Vec<Bounded>> {
        let mut results: Vec<Vec<Bounded>> = Vec::new();
        for node in &graph.nodes {
            let operands: Vec<_> = node.inputs.iter().flat_map(|input| &results[input.index()]).collect();
            let result = self.node(node, &operands, inputs)?;
            results.push(result);
        }
        Some(graph.outputs.iter().flat_map(|output| &results[output.index()]).cloned().collect())
    }

    fn node(&mut self, node: &Node, operands: &[&Bounded], inputs: &[Bounded]) -> Option<Vec<Bounded>> {
        let owned = || operands.iter().copied().cloned().collect::<Vec<_>>();
        let op = match &node.op {
            &Op::Input(number) => return Some(vec![inputs[number].clone()]),
            Op::Bind(symbol) => {
                self.symbols[symbol.id as usize] = certain(operands[0])?;
                return Some(Vec::new());
            }
            Op::Check(check) => return (self.size(&check.left)? == self.size(&check.right)?).then(Vec::new),
            Op::If(choice) if self.size(&choice.condition)? != 0 => {
                return self.graph(&choice.then, &owned());
            }
            Op::If(choice) => return self.graph(&choice.otherwise, &owned()),
            Op::Loop(repeat) => return self.repeat(repeat, owned()),
            &Op::Result(number) => {
                self.bind_shape(&node.ty, operands[number]);
                return Some(vec![operands[number].clone()]);
            }
            Op::Sizes(sizes) => Op::Sizes(self.sizes(sizes)?),
            Op::Pad(before) => Op::Pad(self.sizes(before)?),
            Op::View(View::Slice(axes)) => {
                let axis = |(start, step): &_| Some((self.size(start)?.into(), self.size(step)?.into()));
                Op::View(View::Slice(axes.iter().map(axis).collect::<Option<_>>()?))
            }
            op => op.clone(),
        };
        let ty = Type { dtype: node.ty.dtype, shape: self.sizes(&node.ty.shape)? };
        Some(vec![self.apply(op, operands, ty)?])
    }

    fn apply(&self, op: Op, operands: &[&Bounded], ty: Type) -> Option<Bounded> {
        apply(&Node { op, inputs: Vec::new(), ty, origin: "".into() }, operands, self.latitude).ok()
    }

    fn repeat(&mut self, repeat: &Loop, mut inputs: Vec<Bounded>) -> Option<Vec<Bounded>> {
        let (body, carried, trips) = (&repeat.body, repeat.carried, self.size(&repeat.trips)?);
        let mut rounds = Vec::new();
        for round in 0.. {
            self.symbols[repeat.counter.id as usize] = round;
            self.bind_inputs(body, &inputs[..carried]);
            if round >= trips || repeat.conditional && certain(&inputs[0])? == 0 {
                break;
            }
            rounds.push(self.graph(body, &inputs)?);
            inputs[..carried].clone_from_slice(&rounds[round as usize][..carried]);
        }
        inputs.truncate(carried);
        for (number, &value) in body.outputs.iter().enumerate().skip(carried) {
            let shape = self.sizes(&[&[trips.into()], &body[value].ty.shape[..]].concat())?;
            let ty = Type { dtype: body[value].ty.dtype, shape };
            inputs.push(stacked(rounds.iter().map(|outputs| &outputs[number]).collect(), &ty)?);
        }
        Some(inputs)
    }
}

fn certain(scalar: &Bounded) -> Option<i64> {
    scalar.is_exact().then(|| integers(&scalar.tensor)[0] as i64)
}

/// The results of the rounds that ran, and zeros for the others.
fn stacked(parts: Vec<&Bounded>, ty: &Type) -> Option<Bounded> {
    let shape = ty.fixed_shape()?;
    let mut bytes = parts.iter().map(|part| &part.tensor.bytes()[..]).collect::<Vec<_>>().concat();
    bytes.resize(shape.iter().product::<usize>() * ty.dtype.bytes(), 0);
    let mut stack = Bounded::exact(Tensor::from_bytes(ty.dtype, shape, bytes.into()).ok()?);
    stack.is_scaled = parts.iter().any(|part| part.is_scaled);
    if !parts.iter().all(|part| part.is_exact()) {
        let mut intervals = parts.iter().map(|part| part.intervals()).collect::<Vec<_>>().concat();
        intervals.extend_from_slice(&stack.intervals()[intervals.len()..]);
        stack.intervals = Some(intervals.into());
    }
    Some(stack)
}
