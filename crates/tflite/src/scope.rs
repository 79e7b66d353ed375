//! Imports one subgraph: gives its tensors values, operator by operator.

use std::cell::Cell;
use std::collections::HashMap;

use precast_graph::import::within;
use precast_graph::{Builder, Value, bail, ensure};
use precast_tensor::DType;

use crate::Result;
use crate::node::{Input, Node, sizes};
use crate::operators::{self, Rule};
use crate::schema::{File, Operator, Subgraph};
use crate::state::{Key, States};

/// How deep branches and loops may nest. A subgraph that runs itself reaches this.
const DEEPEST: usize = 16;

/// How many operators may be imported beyond those in the file, as subgraphs are used again.
const MOST_REPEATED: usize = 1 << 14;

/// What all of a model's subgraphs share.
pub struct Context<'a> {
    pub file: &'a File<'a>,
    /// Whether an input has another shape than its own, so that declared shapes no longer hold.
    is_resized: bool,
    allowance: Cell<usize>,
}

impl<'a> Context<'a> {
    pub fn new(file: &'a File<'a>, is_resized: bool) -> Self {
        let operators: usize = file.subgraphs.iter().map(|subgraph| subgraph.operators.len()).sum();
        Self { file, is_resized, allowance: Cell::new(operators + MOST_REPEATED) }
    }
}

/// A subgraph being imported.
pub struct Scope<'a> {
    pub context: &'a Context<'a>,
    pub subgraph: &'a Subgraph<'a>,
    number: usize,
    depth: usize,
    values: HashMap<usize, Value>,
    /// The variable that each handle stands for.
    pub handles: HashMap<usize, Key>,
}

impl<'a> Scope<'a> {
    pub fn new(context: &'a Context<'a>, number: usize, depth: usize) -> Result<Self> {
        let Some(subgraph) = context.file.subgraphs.get(number) else {
            bail!("there is no subgraph {number}")
        };
        ensure!(depth <= DEEPEST, "subgraphs nest more than {DEEPEST} deep");
        Ok(Self { context, subgraph, number, depth, values: HashMap::new(), handles: HashMap::new() })
    }

    /// The scope of the subgraph that an option of `operator` names.
    pub fn inner(&self, operator: &Operator, field: usize) -> Result<Self> {
        Self::new(self.context, operator.options.number(field, 0u32)? as usize, self.depth + 1)
    }

    /// The subgraph's outputs for these inputs.
    pub fn run(&mut self, inputs: &[Value], states: &mut States, g: &mut Builder) -> Result<Vec<Value>> {
        let subgraph = self.subgraph;
        let (wanted, given) = (subgraph.inputs.len(), inputs.len());
        ensure!(wanted == given, "a subgraph of {wanted} inputs is given {given}");
        for (&tensor, &value) in subgraph.inputs.iter().zip(inputs) {
            self.define(tensor, value, g)?;
        }
        for (position, operator) in subgraph.operators.iter().enumerate() {
            let (kind, name) = (self.context.file.kind(operator), subgraph.name_of(operator));
            g.set_origin(name.into());
            g.part(self.number, |g| g.part(position, |g| self.apply(operator, states, g)))
                .map_err(|error| within(format_args!("{kind} {name:?}"), error))?;
        }
        subgraph.outputs.iter().map(|&tensor| self.value(tensor, states, g)).collect()
    }

    /// What a tensor holds at this point.
    pub fn value(&self, tensor: usize, states: &States, g: &mut Builder) -> Result<Value> {
        let info = &self.subgraph.tensors[tensor];
        if let Some(&value) = self.values.get(&tensor) {
            return Ok(value);
        }
        if info.is_variable {
            return states.read(&Key::Tensor(self.number, tensor));
        }
        let Some(constant) = info.constant()? else {
            bail!("nothing has given tensor {:?} a value", info.name)
        };
        Ok(g.constant(constant))
    }

    fn apply(&mut self, operator: &'a Operator, states: &mut States, g: &mut Builder) -> Result<()> {
        let allowance = &self.context.allowance;
        ensure!(allowance.get() > 0, "subgraphs are used too many times over");
        allowance.set(allowance.get() - 1);
        let mut results = match operators::find(self.context.file.kind(operator)) {
            Some(Rule::One(rule)) => vec![rule(&self.node(operator, states, g)?, g)?],
            Some(Rule::Many(rule)) => rule(&self.node(operator, states, g)?, g)?,
            Some(Rule::Flow(rule)) => {
                let results = rule(self, operator, states, g)?;
                return operator
                    .outputs
                    .iter()
                    .zip(results)
                    .try_for_each(|(&n, value)| self.define(n, value, g));
            }
            None => bail!("it is not supported"),
        };
        let tensors = &self.subgraph.tensors;
        let variables = operator.inputs.iter().flatten().filter(|&&tensor| tensors[tensor].is_variable);
        let count = operator.outputs.len();
        let fits = results.len() == count || results.len() == count + variables.clone().count();
        ensure!(fits, "it has the wrong number of outputs or of variables");
        for (&tensor, next) in variables.zip(results.split_off(count)) {
            states.write(&Key::Tensor(self.number, tensor), next, g)?;
        }
        operator.outputs.iter().zip(results).try_for_each(|(&tensor, value)| self.define(tensor, value, g))
    }

    fn node(&self, operator: &'a Operator, states: &States, g: &mut Builder) -> Result<Node<'a>> {
        let tensors = &self.subgraph.tensors;
        let mut input = |tensor: usize| {
            let value = self.value(tensor, states, g)?;
            let value = if g.dtype(value) == DType::I4 { g.cast(value, DType::I8)? } else { value };
            let Some(shape) = g.ty(value).fixed_shape() else {
                bail!("the shape of {:?} changes as the model runs", tensors[tensor].name);
            };
            Ok(Input { value, dtype: g.dtype(value), shape, info: &tensors[tensor] })
        };
        let inputs = operator.inputs.iter().map(|tensor| tensor.map(&mut input).transpose());
        let Some(&output) = operator.outputs.first() else { bail!("it has no output") };
        Ok(Node {
            inputs: inputs.collect::<Result<_>>()?,
            output: &tensors[output],
            output_count: operator.outputs.len(),
            options: operator.options,
            is_resized: self.context.is_resized,
        })
    }

    /// Gives a tensor its value, which must be what the file declares.
    fn define(&mut self, tensor: usize, mut value: Value, g: &mut Builder) -> Result<()> {
        let (info, ty) = (&self.subgraph.tensors[tensor], g.ty(value).clone());
        let declared = precast_graph::Type { dtype: info.dtype()?, shape: sizes(&info.shape) };
        precast_graph::check_limits(&declared.shape)?;
        let is_binding = !self.context.is_resized && !info.is_open && !info.shape.is_empty();
        let fits = ty.dtype == declared.dtype && (!is_binding || ty.elements() == declared.elements());
        ensure!(fits, "tensor {:?} is declared as {declared}, but would be {ty}", info.name);
        if is_binding {
            value = g.reshape(value, &declared.shape)?;
        }
        self.values.insert(tensor, value);
        Ok(())
    }
}
