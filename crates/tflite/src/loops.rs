//! `WHILE`. It is how converters write a recurrent layer, so its counters become sizes, and the lists
//! that it fills are not copied in every round.

use std::collections::HashSet;

use precast_graph::{Builder, Coordinate, Error, Op, Value, View, ensure, integers};
use precast_tensor::{DType, MAX_EXTENT, Size};

use crate::Result;
use crate::flow::{arguments, call, condition};
use crate::schema::Operator;
use crate::scope::Scope;
use crate::state::States;

/// What the rounds do with one of a loop's values.
#[derive(Clone, PartialEq)]
enum Role {
    /// Anything.
    Carried,
    /// They hand it on as it is.
    Invariant,
    /// Each adds `step`.
    Counter { start: Size, step: i64 },
    /// Each writes a part of it, and none reads it.
    List,
}

/// Why a loop's body was not built.
enum Stop {
    Failed(Error),
    /// The value of this number turned out to be no [`Role::List`].
    NotAList(usize),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct While<'s, 'a> {
    test: Scope<'a>,
    body: Scope<'a>,
    first: &'s [Value],
    roles: Vec<Role>,
}

pub fn repeat(
    scope: &mut Scope,
    operator: &Operator,
    states: &mut States,
    g: &mut Builder,
) -> Result<Vec<Value>> {
    let (test, body, first) =
        (scope.inner(operator, 0)?, scope.inner(operator, 1)?, &arguments(scope, operator, states, g)?);
    let counts = [&test.subgraph.inputs, &body.subgraph.inputs, &body.subgraph.outputs].map(Vec::len);
    ensure!(counts == [first.len(); 3], "its subgraphs do not take and give its {} values", first.len());
    let roles = (0..first.len()).map(|n| role(&body, n, first[n], g)).collect::<Result<_>>()?;
    let mut repeat = While { test, body, first, roles };
    let Some(trips) = repeat.trips(g)? else { return repeat.while_true(states, g) };
    loop {
        match repeat.counted(&trips, states, g) {
            Ok(results) => return Ok(results),
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::NotAList(n)) => repeat.roles[n] = Role::Carried,
        }
    }
}

/// The kind and the inputs of the operator that gives a tensor.
fn source<'a>(scope: &Scope<'a>, tensor: usize) -> Option<(&'a str, &'a Operator<'a>)> {
    let operator = scope.subgraph.operators.iter().find(|operator| operator.outputs.contains(&tensor))?;
    Some((scope.context.file.kind(operator), operator))
}

/// The only element of a wide integer, if it follows from constants and shapes.
fn as_size(value: Value, g: &mut Builder) -> Result<Option<Size>> {
    let is_integer = matches!(g.dtype(value), DType::I32 | DType::I64) && g.ty(value).elements().is(1);
    (is_integer && !g.depends_on_data(value)).then(|| g.size(value)).transpose()
}

/// The same for a constant of a subgraph.
fn as_number(scope: &Scope, tensor: usize) -> Option<i64> {
    let info = &scope.subgraph.tensors[tensor];
    let is_number =
        info.shape.iter().all(|&size| size == 1) && matches!(info.dtype(), Ok(DType::I32 | DType::I64));
    let constant = is_number.then(|| info.constant().ok()?)??;
    i32::try_from(integers(&constant)[0]).ok().map(i64::from)
}

/// The role that value `n` seems to have, from the last operator that it goes through.
fn role(body: &Scope, n: usize, first: Value, g: &mut Builder) -> Result<Role> {
    let (input, output) = (body.subgraph.inputs[n], body.subgraph.outputs[n]);
    let Some((kind, operator)) = source(body, output) else {
        return Ok(if input == output { Role::Invariant } else { Role::Carried });
    };
    Ok(match (kind, &operator.inputs[..]) {
        ("CONCATENATION" | "DYNAMIC_UPDATE_SLICE", [_, _, _]) => Role::List,
        ("ADD", &[Some(a), Some(b)]) if (a == input || b == input) && !operator.options.flag(0)? => {
            let step = as_number(body, if a == input { b } else { a }).filter(|&step| step > 0);
            step.zip(as_size(first, g)?).map_or(Role::Carried, |(step, start)| Role::Counter { start, step })
        }
        _ => Role::Carried,
    })
}

impl While<'_, '_> {
    /// How many rounds there are, if all that the test does is to hold counters below bounds.
    fn trips(&self, g: &mut Builder) -> Result<Option<Size>> {
        let test = self.test.subgraph;
        let role = |tensor| {
            test.inputs.iter().position(|&own| own == tensor).map(|n| (&self.roles[n], self.first[n]))
        };
        let (mut flags, mut trips) = (test.outputs.clone(), None::<Size>);
        for _ in &test.operators {
            let Some((kind, operator)) = flags.pop().and_then(|flag| source(&self.test, flag)) else {
                return Ok(None);
            };
            let [Some(a), Some(b)] = operator.inputs[..] else { return Ok(None) };
            let bound = match role(b) {
                _ if kind == "LOGICAL_AND" => {
                    flags.extend([a, b]);
                    continue;
                }
                Some((Role::Invariant, bound)) => as_size(bound, g)?,
                _ => as_number(&self.test, b).map(Size::from),
            };
            let ("LESS", Some((Role::Counter { start, step }, _)), Some(bound)) = (kind, role(a), bound)
            else {
                return Ok(None);
            };
            let own = (bound - start).greater(0).ceil_div(*step);
            trips = Some(trips.map_or(own.clone(), |trips| trips.lesser(own)));
        }
        trips.filter(|_| flags.is_empty()).map(|trips| g.extent(trips)).transpose()
    }

    /// Those of `values` that have this role.
    fn pick(&self, values: &[Value], role: &Role) -> Vec<Value> {
        values.iter().zip(&self.roles).filter(|(_, own)| *own == role).map(|(&value, _)| value).collect()
    }

    /// Every value after so many rounds, where those that are carried are these. Lists are as they first were.
    fn after(&self, rounds: &Size, carried: &[Value], g: &mut Builder) -> Result<Vec<Value>> {
        let mut carried = carried.iter();
        let value = |(role, &first): (&Role, &Value)| match role {
            Role::Carried => Ok(*carried.next().expect("a value for each that is carried")),
            Role::Counter { start, step } => {
                let count = g.scalar(g.dtype(first), rounds * *step + start)?;
                g.reshape(count, &g.shape(first))
            }
            Role::Invariant | Role::List => Ok(first),
        };
        self.roles.iter().zip(self.first).map(value).collect()
    }

    fn round(&self, values: &[Value], states: &mut States, g: &mut Builder) -> Result<Vec<Value>> {
        call(self.body.clone(), values, values.len(), states, g)
    }

    /// A loop that asks the test before each round.
    fn while_true(mut self, states: &mut States, g: &mut Builder) -> Result<Vec<Value>> {
        self.roles.iter_mut().filter(|role| **role != Role::Invariant).for_each(|role| *role = Role::Carried);
        // What the loop carries: whether to go on, the operator's own values, and the states.
        let tested = |values: &[Value], states: &mut States, g: &mut Builder| -> Result<_> {
            let flag = call(self.test.clone(), values, 1, states, g)?[0];
            Ok([vec![condition(flag, g)?], self.pick(values, &Role::Carried), states.values()].concat())
        };
        let first = tested(self.first, states, g)?;
        let results = g.repeat(MAX_EXTENT.into(), true, &first, |g, rounds, carried| {
            let mut states = states.clone();
            let values = self.after(rounds, states.take_from(&carried[1..]), g)?;
            tested(&self.round(&values, &mut states, g)?, &mut states, g)
        })?;
        self.after(&0.into(), states.take_from(&results[1..]), g)
    }

    /// A loop of so many rounds. What those write to a list is stacked, and is written after the last.
    fn counted(&self, trips: &Size, states: &mut States, g: &mut Builder) -> Result<Vec<Value>, Stop> {
        let first = [self.pick(self.first, &Role::Carried), states.values()].concat();
        let lists: Vec<_> = (0..self.roles.len()).filter(|&n| self.roles[n] == Role::List).collect();
        let mut writes = Vec::new();
        let results = g.repeat(trips.clone(), false, &first, |g, rounds, carried| {
            // This changes no value, but proves that what the counters index is in range.
            let rounds = trips.fixed().map_or(rounds.clone(), |trips| rounds.lesser((trips - 1).max(0)));
            let mut states = states.clone();
            let mut values = self.after(&rounds, states.take_from(carried), g)?;
            for &n in &lists {
                // Nothing is simplified through a result, and this one goes if the list is never read.
                values[n] = g.add(Op::Result(n), &[values[n]], g.ty(values[n]).clone());
            }
            let next = self.round(&values, &mut states, g)?;
            let mut outputs = [self.pick(&next, &Role::Carried), states.values()].concat();
            writes.clear();
            for &n in &lists {
                let write = g.node(next[n]);
                let (Op::Scatter(at, None), true) = (&write.op, write.inputs.first() == Some(&values[n]))
                else {
                    return Err(Stop::NotAList(n));
                };
                writes.push((n, at.clone(), write.inputs.len() - 1));
                outputs.push(write.inputs[1]);
                outputs.extend(write.inputs[2..].iter().map(|&index| unbroadcast(index, g)));
            }
            match lists.iter().find(|&&n| is_read(values[n], &outputs, g)) {
                Some(&n) => Err(Stop::NotAList(n)),
                None => Ok(outputs),
            }
        })?;
        let (carried, mut stacks) = results.split_at(first.len());
        let mut values = self.after(trips, states.take_from(carried), g)?;
        for (n, at, count) in writes {
            let stacked = |at| if let Coordinate::Axis(axis) = at { Coordinate::Axis(axis + 1) } else { at };
            let at: Vec<_> = at.into_iter().map(stacked).collect();
            values[n] = g.scatter(values[n], stacks[0], &at, &stacks[1..count], None)?;
            stacks = &stacks[count..];
        }
        Ok(values)
    }
}

fn unbroadcast(x: Value, g: &Builder) -> Value {
    if g.node(x).op == Op::View(View::Broadcast) { g.node(x).inputs[0] } else { x }
}

/// Whether any of `outputs`, or any size, depends on the elements of `x`.
fn is_read(x: Value, outputs: &[Value], g: &Builder) -> bool {
    let mut readers = HashSet::from([x]);
    for value in (x.0..g.node_count() as u32).map(Value) {
        if g.node(value).inputs.iter().any(|input| readers.contains(input)) {
            readers.insert(value);
        }
    }
    let has_effect = |&value: &Value| matches!(g.node(value).op, Op::Bind(_) | Op::If(_) | Op::Loop(_));
    outputs.iter().any(|output| readers.contains(output)) || readers.iter().any(has_effect)
}
