//! The tensors that survive between runs: recurrent layers' variables, and named resources.

use std::collections::{BTreeMap, HashMap};

use precast_graph::{Builder, Graph, Op, Type, Value, bail, check_limits, ensure, integer_tensor};
use precast_tensor::{DType, Size, Tensor};

use crate::Result;
use crate::node::sizes;
use crate::schema::{File, Operator, TensorInfo};
use crate::scope::{Context, Scope};

/// The most elements of state in a model. Their first values are not in the file, but are stored.
const MOST_ELEMENTS: usize = 1 << 26;

/// What tells one state from another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// A variable tensor, by its subgraph and its index there.
    Tensor(usize, usize),
    /// A resource, by its container and its name.
    Resource(Vec<u8>, Vec<u8>),
}

impl Key {
    /// The resource that a `VAR_HANDLE` names.
    pub fn of_handle(operator: &Operator) -> Result<Self> {
        Ok(Key::Resource(operator.options.list(0)?, operator.options.list(1)?))
    }
}

#[derive(Clone)]
struct State {
    name: String,
    first: Tensor,
    now: Value,
}

/// Every state of a model, and what it holds at one point of a run.
#[derive(Clone)]
pub struct States(BTreeMap<Key, State>);

impl States {
    /// Makes each state an input of the model, after those that it has.
    pub fn declare(context: &Context, g: &mut Builder) -> Result<Self> {
        let mut states = Self::initialised(context)?;
        for state in states.0.values_mut() {
            state.now = g.hidden_input(Type::from(&state.first))?;
        }
        Ok(states)
    }

    /// The states as the subgraphs that are called once leave them. Those run now, and not in a session.
    fn initialised(context: &Context) -> Result<Self> {
        let (file, mut g, mut elements) = (context.file, Builder::importing(), 0);
        let mut states = Self(BTreeMap::new());
        for (key, info) in variables(file)? {
            check_limits(&sizes(&info.shape))?;
            elements += info.shape.iter().product::<usize>();
            ensure!(elements <= MOST_ELEMENTS, "its variables have more than 2^26 elements");
            let dtype = info.dtype()?;
            let is_centred = dtype == DType::I8 && matches!(key, Key::Tensor(..));
            let zero = info.zero_points.first().filter(|_| is_centred).map_or(0, |&zero| zero.into());
            let first = integer_tensor(dtype, info.shape.clone(), std::iter::repeat(zero));
            states.0.insert(key, State { name: info.name.clone(), now: g.constant(first.clone()), first });
        }
        let main = Scope::new(context, context.main, 0)?;
        for operator in main.subgraph.operators.iter().filter(|operator| file.kind(operator) == "CALL_ONCE") {
            main.inner(operator, 0)?.run(&[], &mut states, &mut g)?;
        }
        let model = g.into_model(states.clone().finish().0);
        check_is_brief(&model.graph)?;
        for (state, first) in states.0.values_mut().zip(precast_graph::interpret(&model, &[])?) {
            state.first = first;
        }
        Ok(states)
    }

    pub fn read(&self, key: &Key) -> Result<Value> {
        let Some(state) = self.0.get(key) else { bail!("it uses a variable that is not declared") };
        Ok(state.now)
    }

    pub fn write(&mut self, key: &Key, value: Value, g: &mut Builder) -> Result<()> {
        let (ty, given) = (g.ty(self.read(key)?).clone(), g.ty(value));
        let fits =
            ty.dtype == given.dtype && given.elements().fixed().is_none_or(|count| ty.elements().is(count));
        ensure!(fits, "a variable of {ty} cannot hold {given}");
        let now = g.reshape(value, &ty.shape)?;
        self.0.entry(key.clone()).and_modify(|state| state.now = now);
        Ok(())
    }

    /// What each state holds, for a branch or a loop to carry.
    pub fn values(&self) -> Vec<Value> {
        self.0.values().map(|state| state.now).collect()
    }

    /// Takes what each state holds from the end of `values`, and gives the rest.
    pub fn take_from<'v>(&mut self, values: &'v [Value]) -> &'v [Value] {
        let (rest, own) = values.split_at(values.len() - self.0.len());
        self.0.values_mut().zip(own).for_each(|(state, &value)| state.now = value);
        rest
    }

    /// The outputs that hold the states after a run, and their first values.
    pub fn finish(self) -> (Vec<(String, Value)>, Vec<Tensor>) {
        self.0.into_values().map(|State { name, first, now }| ((name, now), first)).unzip()
    }
}

/// Fails unless the work of giving the states their first values is small, since it is interpreted.
fn check_is_brief(graph: &Graph) -> Result<()> {
    let computed = || graph.nodes.iter().filter(|node| !matches!(node.op, Op::Constant(_)));
    let has_bodies = computed().any(|node| matches!(node.op, Op::If(_) | Op::Loop(_)));
    ensure!(!has_bodies, "a subgraph that CALL_ONCE runs has a loop or a branch, which is not supported");
    let elements: Size = computed().map(|node| node.ty.elements()).sum();
    ensure!(
        elements.known_at_most(MOST_ELEMENTS),
        "the subgraphs that CALL_ONCE runs compute more than 2^26 elements"
    );
    Ok(())
}

/// Each state, with a tensor of its type.
fn variables<'a>(file: &'a File) -> Result<BTreeMap<Key, &'a TensorInfo>> {
    let mut found = BTreeMap::new();
    for (number, subgraph) in file.subgraphs.iter().enumerate() {
        let variables = subgraph.tensors.iter().enumerate().filter(|(_, info)| info.is_variable);
        found.extend(variables.map(|(tensor, info)| (Key::Tensor(number, tensor), info)));
        let mut handles = HashMap::new();
        for operator in &subgraph.operators {
            match (file.kind(operator), &operator.inputs[..], &operator.outputs[..]) {
                ("VAR_HANDLE", _, &[handle]) => drop(handles.insert(handle, Key::of_handle(operator)?)),
                ("READ_VARIABLE", &[Some(handle)], &[tensor])
                | ("ASSIGN_VARIABLE", &[Some(handle), Some(tensor)], _) => {
                    if let Some(key) = handles.get(&handle) {
                        found.entry(key.clone()).or_insert(&subgraph.tensors[tensor]);
                    }
                }
                _ => {}
            }
        }
    }
    Ok(found)
}
