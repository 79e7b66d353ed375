//! Branches and loops. A body is built in place, where it can use any value from outside, and is
//! then cut out as a closed graph that takes those values as inputs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use precast_tensor::{DType, MAX_EXTENT, Range, Size};

use super::{Builder, no_result};
use crate::error::Result;
use crate::liveness::live_nodes;
use crate::{Error, Graph, If, Loop, Node, Op, SymbolSource, Type, Value, View, ensure};

/// A loop that may stop early has its stacks laid out ahead only if it has at most so many rounds.
const MAX_PLANNED_ROUNDS: i64 = 4096;

/// The live nodes of a body, still under the values that they had in the builder.
struct Body {
    first: Value,
    nodes: Vec<(Value, Node)>,
    outputs: Vec<Value>,
    types: Vec<Type>,
}

/// How a loop keeps one value from every round.
#[derive(Clone, Copy)]
enum Stack {
    /// In a stack of the loop's own.
    Planned,
    /// In two carried values, from this position on: the elements so far, and one round's shape.
    /// This serves where the number of rounds or that shape is not known ahead.
    Grown(usize),
}

impl Builder {
    fn cut<E>(&mut self, build: impl FnOnce(&mut Self) -> Result<Vec<Value>, E>) -> Result<Body, E> {
        let (first, origin, covers) = (self.nodes.len(), self.origin.clone(), self.covers.clone());
        let outputs = build(self);
        let types = outputs.iter().flatten().map(|&output| self.ty(output).clone()).collect();
        let nodes = self.nodes.split_off(first);
        (self.origin, self.covers) = (origin, covers);
        let outputs = outputs?;
        let live = live_nodes(&nodes, first, &outputs);
        let nodes = (first as u32..).map(Value).zip(nodes).filter(|(value, _)| live[value.index() - first]);
        Ok(Body { first: Value(first as u32), nodes: nodes.collect(), outputs, types })
    }

    /// The values from outside that some bodies use: those that they take as inputs, and those that
    /// they hold copies of because they are constants or cost nothing.
    fn captures(&self, bodies: &[&Body]) -> (Vec<Value>, BTreeSet<Value>) {
        let (mut taken, mut copied) = (BTreeSet::new(), BTreeSet::new());
        for body in bodies {
            let used = body.nodes.iter().flat_map(|(_, node)| &node.inputs).chain(&body.outputs);
            for &value in used.filter(|&&value| value < body.first) {
                let node = self.node(value);
                let is_free = |op: &Op| matches!(op, Op::Constant(_) | Op::Sizes(_) | Op::Iota);
                if is_free(&node.op)
                    || matches!(node.op, Op::View(View::Broadcast)) && is_free(&self.node(node.inputs[0]).op)
                {
                    copied.extend(node.inputs.iter().chain([&value]));
                } else {
                    taken.insert(value);
                }
            }
        }
        (taken.into_iter().collect(), copied)
    }

    /// The closed graph of a body, whose first `own` nodes are inputs already.
    fn close(&self, body: Body, own: usize, taken: &[Value], copied: &BTreeSet<Value>) -> Graph {
        let (mut graph, mut moved) = (Builder::copying(), HashMap::new());
        let mut inner = body.nodes.into_iter();
        let mut nodes: Vec<_> = inner.by_ref().take(own).collect();
        for (number, &value) in (own..).zip(taken) {
            let ty = self.ty(value).clone();
            nodes.push((value, Node { op: Op::Input(number), inputs: Vec::new(), ty, origin: "".into() }));
        }
        let copies = copied.iter().map(|&value| (value, self.node(value).clone()));
        for (value, node) in nodes.into_iter().chain(copies).chain(inner) {
            let inputs: Vec<_> = node.inputs.iter().map(|input| moved[input]).collect();
            graph.set_origin(node.origin);
            moved.insert(value, graph.add(node.op, &inputs, node.ty));
        }
        graph.into_graph(body.outputs.iter().map(|output| moved[output]).collect())
    }

    fn fresh_extent(&mut self) -> Size {
        (&self.symbol(self.origin.to_string(), Range::Extent, SymbolSource::Node)).into()
    }

    /// The results of `arm(true)` where `condition` is not 0, and of `arm(false)` where it is.
    /// If the condition is known, only that arm is built.
    pub fn branch<E: From<Error>>(
        &mut self,
        condition: Size,
        mut arm: impl FnMut(&mut Self, bool) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        if let Some(known) = condition.fixed() {
            return arm(self, known != 0);
        }
        let (then, otherwise) = (self.cut(|g| arm(g, true))?, self.cut(|g| arm(g, false))?);
        ensure!(then.types.len() == otherwise.types.len(), "the branches have different numbers of results");
        let mut types = then.types.clone();
        for (ty, other) in types.iter_mut().zip(&otherwise.types) {
            ensure!(ty.dtype == other.dtype, "one branch gives {ty} and the other {other}");
            if ty.rank() != other.rank() {
                let taken = self.decide(&condition, "the choice of a branch");
                return arm(self, taken);
            }
            for (size, _) in ty.shape.iter_mut().zip(&other.shape).filter(|(a, b)| a != b) {
                *size = self.fresh_extent();
            }
        }
        let (taken, copied) = self.captures(&[&then, &otherwise]);
        let (then, otherwise) =
            (self.close(then, 0, &taken, &copied), self.close(otherwise, 0, &taken, &copied));
        let choice = self.add(Op::If(Arc::new(If { condition, then, otherwise })), &taken, no_result());
        Ok(self.results(choice, types))
    }

    fn results(&mut self, source: Value, types: Vec<Type>) -> Vec<Value> {
        types
            .into_iter()
            .enumerate()
            .map(|(number, ty)| self.add(Op::Result(number), &[source], ty))
            .collect()
    }

    /// Runs `round(counter, carried)` up to `trips` times, and if `conditional`, only while the first
    /// carried value is true. A round gives the next carried values, then values to stack. The results
    /// are the last carried values, then the stacks, whose first axis counts the rounds that ran.
    ///
    /// `round` is built again whenever it shows that a size taken as steady is not.
    pub fn repeat<E: From<Error>>(
        &mut self,
        trips: Size,
        conditional: bool,
        initial: &[Value],
        mut round: impl FnMut(&mut Self, &Size, &[Value]) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let trips = self.extent(trips.greater(0).lesser(MAX_EXTENT))?;
        let counter = self.symbol(format!("rounds of {}", self.origin), Range::Extent, SymbolSource::Node);
        let (own, rounds) = (initial.len(), Size::from(&counter));
        let (mut initial, mut stacks) = (initial.to_vec(), Vec::new());
        let mut carried: Vec<_> = initial.iter().map(|&value| self.ty(value).clone()).collect();
        let plannable = !conditional || trips.known_at_most(MAX_PLANNED_ROUNDS);
        let mut kept = Vec::new();
        let body = loop {
            let body = self.cut(|g| -> Result<_, E> {
                let input = |(number, ty): (usize, &Type)| {
                    g.push(Node {
                        op: Op::Input(number),
                        inputs: Vec::new(),
                        ty: ty.clone(),
                        origin: "".into(),
                    })
                };
                let inputs: Vec<_> = carried.iter().enumerate().map(input).collect();
                let outputs = g.part(&rounds, |g| round(g, &rounds, &inputs[..own]))?;
                ensure!(
                    outputs.len() >= own,
                    "the body gives {} values, and {own} are carried",
                    outputs.len()
                );
                kept = outputs[own..].iter().map(|&value| g.ty(value).clone()).collect();
                stacks.resize(kept.len(), Stack::Planned);
                Ok(g.arrange_outputs(&inputs, &outputs, &stacks)?)
            })?;
            let mut steady = true;
            for ((ty, next), &first) in carried.iter_mut().zip(&body.types).zip(&initial) {
                let alike = (ty.dtype, ty.rank()) == (next.dtype, next.rank());
                ensure!(alike, "a carried value is {ty} before a round and {next} after it");
                for axis in 0..ty.rank() {
                    if ty.shape[axis] != next.shape[axis] && ty.shape[axis] == self.ty(first).shape[axis] {
                        (ty.shape[axis], steady) = (self.fresh_extent(), false);
                    }
                }
            }
            for (stack, ty) in stacks.iter_mut().zip(&kept) {
                let varies = ty.shape.iter().any(|size| self.is_bound_since(size, counter.id));
                if matches!(stack, Stack::Planned) && (varies || !plannable) {
                    (*stack, steady) = (Stack::Grown(initial.len()), false);
                    initial.push(self.full(ty.dtype, &[0.into()], 0)?);
                    initial.push(self.full(DType::I64, &[ty.rank().into()], 0)?);
                    carried.push(Type { dtype: ty.dtype, shape: vec![self.fresh_extent()] });
                    carried.push(Type { dtype: DType::I64, shape: vec![ty.rank().into()] });
                }
            }
            if steady {
                break body;
            }
        };

        let count = carried.len();
        let stacked = |ty: &Type| Type { shape: [std::slice::from_ref(&trips), &ty.shape].concat(), ..*ty };
        carried.extend(body.types[count..].iter().map(stacked));
        let (taken, copied) = self.captures(&[&body]);
        let body = self.close(body, count, &taken, &copied);
        let repeat = Loop { trips, counter: counter.clone(), carried: count, conditional, body };
        let repeat = self.add(Op::Loop(Arc::new(repeat)), &[initial, taken].concat(), no_result());
        let results = self.results(repeat, carried);

        let (mut outputs, mut next_planned) = (results[..own].to_vec(), count);
        for (stack, ty) in stacks.into_iter().zip(kept) {
            outputs.push(match stack {
                Stack::Planned => {
                    let stack = results[next_planned];
                    next_planned += 1;
                    if conditional { self.stride_axis(stack, 0, 0, 1, &rounds)? } else { stack }
                }
                Stack::Grown(position) => {
                    let mut shape = vec![rounds.clone()];
                    for (axis, size) in ty.shape.into_iter().enumerate() {
                        let last = self.slice_axis(results[position + 1], 0, axis, 1)?;
                        let varies = self.is_bound_since(&size, counter.id);
                        shape.push(if varies { self.bind(last, Range::Extent)? } else { size });
                    }
                    self.reshape(results[position], &shape)?
                }
            });
        }
        Ok(outputs)
    }

    /// A body's outputs: the round's carried values, the grown stacks, and the planned ones.
    fn arrange_outputs(&mut self, inputs: &[Value], given: &[Value], stacks: &[Stack]) -> Result<Vec<Value>> {
        let (carried, kept) = given.split_at(given.len() - stacks.len());
        let mut outputs = [carried, &inputs[carried.len()..]].concat();
        for (&value, &stack) in kept.iter().zip(stacks) {
            match stack {
                Stack::Planned => outputs.push(value),
                Stack::Grown(position) => {
                    let flat = self.along(value, 0, 1)?;
                    outputs[position] = self.concat(&[inputs[position], flat], 0)?;
                    outputs[position + 1] = self.vector(&self.shape(value));
                }
            }
        }
        Ok(outputs)
    }

    /// Whether `size` mentions a symbol that a node binds, from symbol number `first` on.
    pub(super) fn is_bound_since(&self, size: &Size, first: u32) -> bool {
        let (symbols, mut found) = (self.symbols.as_deref().unwrap_or_default(), false);
        size.for_each_symbol(&mut |s| {
            found |= s.id >= first && symbols[s.id as usize].source == SymbolSource::Node
        });
        found
    }
}
