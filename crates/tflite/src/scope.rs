//! Imports one subgraph: gives its tensors values, operator by operator.

use std::cell::Cell;
use std::collections::HashMap;

use precast_graph::import::within;
use precast_graph::{Builder, Value, bail, ensure};
use precast_tensor::Tensor;

use crate::coding::widened;
use crate::node::{BlockCoding, Input, Node, sizes};
use crate::operators::{self, Meaning, Rule, complex, custom};
use crate::schema::{File, Operator, Subgraph};
use crate::state::{Key, States};
use crate::{Result, flow};

/// How deep branches and loops may nest. A subgraph that runs itself reaches this.
const DEEPEST: usize = 16;

/// How many times over the file's operators may be imported, as the bodies of loops are built again.
const MOST_REBUILT: usize = 4;

/// How many may be imported beyond those, as subgraphs are used again.
const MOST_REPEATED: usize = 1 << 14;

/// Sparse constants may have so many elements for each byte of the file, and [`FEW_ELEMENTS`] more.
const MOST_SPARSITY: usize = 64;
const FEW_ELEMENTS: usize = 1 << 22;

/// What all of a model's subgraphs share.
pub struct Context<'a> {
    pub file: &'a File<'a>,
    /// The subgraph at which a run starts.
    pub main: usize,
    /// Whether an input has another shape than its own, so that declared shapes no longer hold.
    is_resized: bool,
    operators_left: Cell<usize>,
    sparse_elements_left: Cell<usize>,
}

impl<'a> Context<'a> {
    pub fn new(file: &'a File<'a>, main: usize, is_resized: bool) -> Self {
        let operators: usize = file.subgraphs.iter().map(|subgraph| subgraph.operators.len()).sum();
        Self {
            file,
            main,
            is_resized,
            operators_left: Cell::new(operators * MOST_REBUILT + MOST_REPEATED),
            sparse_elements_left: Cell::new(file.length * MOST_SPARSITY + FEW_ELEMENTS),
        }
    }
}

/// Takes `amount` from an allowance, if it has so much.
fn spend(allowance: &Cell<usize>, amount: usize) -> bool {
    allowance.get().checked_sub(amount).map(|left| allowance.set(left)).is_some()
}

/// A subgraph being imported.
#[derive(Clone)]
pub struct Scope<'a> {
    pub context: &'a Context<'a>,
    pub subgraph: &'a Subgraph<'a>,
    pub number: usize,
    depth: usize,
    /// The value of each tensor so far, or its real part.
    values: HashMap<usize, Value>,
    imaginary: HashMap<usize, Value>,
    /// The variable that each handle stands for.
    pub handles: HashMap<usize, Key>,
}

impl<'a> Scope<'a> {
    pub fn new(context: &'a Context<'a>, number: usize, depth: usize) -> Result<Self> {
        let Some(subgraph) = context.file.subgraphs.get(number) else {
            bail!("there is no subgraph {number}")
        };
        ensure!(depth <= DEEPEST, "subgraphs nest more than {DEEPEST} deep");
        let (values, imaginary, handles) = Default::default();
        Ok(Self { context, subgraph, number, depth, values, imaginary, handles })
    }

    /// The scope of one of the subgraphs that `operator` runs.
    pub fn inner(&self, operator: &Operator, position: usize) -> Result<Self> {
        let Some(&number) = flow::callees(self.context.file, operator)?.get(position) else {
            bail!("it names no subgraph")
        };
        Self::new(self.context, number, self.depth + 1)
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

    /// What a tensor of plain numbers holds at this point.
    pub fn value(&self, tensor: usize, states: &States, g: &mut Builder) -> Result<Value> {
        self.subgraph.tensors[tensor].dtype()?;
        Ok(self.parts(tensor, states, g)?.0)
    }

    /// What a tensor holds at this point, and its imaginary part if it has one.
    fn parts(&self, tensor: usize, states: &States, g: &mut Builder) -> Result<(Value, Option<Value>)> {
        let info = &self.subgraph.tensors[tensor];
        if let Some(&value) = self.values.get(&tensor) {
            return Ok((value, self.imaginary.get(&tensor).copied()));
        }
        if info.is_variable {
            return Ok((states.read(&Key::Tensor(self.number, tensor))?, None));
        }
        let value = g.constant(self.constant(tensor)?);
        if !info.is_complex() {
            return Ok((value, None));
        }
        Ok((g.at(value, info.shape.len(), 0)?, Some(g.at(value, info.shape.len(), 1)?)))
    }

    fn constant(&self, tensor: usize) -> Result<Tensor> {
        let info = &self.subgraph.tensors[tensor];
        let elements = info.shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        ensure!(
            info.sparsity.is_none() || spend(&self.context.sparse_elements_left, elements),
            "its sparse tensors have more than {MOST_SPARSITY} elements for each byte of the file"
        );
        let Some(constant) = info.constant()? else {
            bail!("nothing has given tensor {:?} a value", info.name)
        };
        Ok(constant)
    }

    fn apply(&mut self, operator: &'a Operator, states: &mut States, g: &mut Builder) -> Result<()> {
        ensure!(spend(&self.context.operators_left, 1), "subgraphs are used too many times over");
        let code = &self.context.file.operator_codes[operator.code];
        let (mut results, imaginary) = match operators::find(code, &self.context.file.functions) {
            Some(Meaning::Rule(Rule::Flow(rule))) => {
                let mut results = operator.outputs.iter().zip(rule(self, operator, states, g)?);
                return results.try_for_each(|(&tensor, value)| self.define(tensor, value, g));
            }
            Some(Meaning::Rule(rule)) => {
                complex::apply(&code.name, rule, self.node(operator, states, g)?, g)?
            }
            Some(Meaning::Function(function)) => {
                (custom::apply(function, &self.node(operator, states, g)?, g)?, Vec::new())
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
        for (&tensor, part) in operator.outputs.iter().zip(imaginary) {
            let part = self.as_declared(tensor, part, g)?;
            self.imaginary.insert(tensor, part);
        }
        operator.outputs.iter().zip(results).try_for_each(|(&tensor, value)| self.define(tensor, value, g))
    }

    fn node(&self, operator: &'a Operator, states: &States, g: &mut Builder) -> Result<Node<'a>> {
        let (tensors, code) = (&self.subgraph.tensors, &self.context.file.operator_codes[operator.code]);
        let mut input = |tensor: usize| {
            let (info, (value, imaginary)) = (&tensors[tensor], self.parts(tensor, states, g)?);
            let dtype = match g.dtype(value) {
                dtype if dtype.is_float() && !operators::only_moves(&code.name) => dtype.arithmetic(),
                dtype => widened(dtype),
            };
            let mut parameter = |tensor: usize| self.value(tensor, states, g);
            let blocks = info.blocks.map(|blocks| -> Result<_> {
                let zero_points = blocks.zero_points.map(&mut parameter).transpose()?;
                Ok(BlockCoding { scales: parameter(blocks.scales)?, zero_points, size: blocks.size })
            });
            let blocks = blocks.transpose()?;
            Ok(Input { value: g.cast(value, dtype)?, imaginary, dtype, shape: g.shape(value), blocks, info })
        };
        let inputs = operator.inputs.iter().map(|tensor| tensor.map(&mut input).transpose());
        let Some(&output) = operator.outputs.first() else { bail!("it has no output") };
        let infos = |numbers: &[usize]| numbers.iter().map(|&tensor| &tensors[tensor]).collect();
        Ok(Node {
            inputs: inputs.collect::<Result<_>>()?,
            output: &tensors[output],
            outputs: infos(&operator.outputs),
            intermediates: infos(&operator.intermediates),
            options: operator.options,
            custom_options: operator.custom_options,
            version: code.version,
            is_resized: self.context.is_resized,
        })
    }

    fn define(&mut self, tensor: usize, value: Value, g: &mut Builder) -> Result<()> {
        let value = self.as_declared(tensor, value, g)?;
        self.values.insert(tensor, value);
        Ok(())
    }

    /// A tensor's value, which must be what the file declares. A declared shape gives way to a symbolic one,
    /// and in a body, to whatever the body is given.
    fn as_declared(&self, tensor: usize, mut value: Value, g: &mut Builder) -> Result<Value> {
        let info = &self.subgraph.tensors[tensor];
        let declared = precast_graph::Type { dtype: info.part_dtype()?, shape: sizes(&info.shape) };
        precast_graph::check_limits(&declared.shape)?;
        if g.dtype(value) == declared.dtype.arithmetic() {
            value = g.cast(value, declared.dtype)?;
        }
        let ty = g.ty(value);
        let agrees = ty.elements() == declared.elements();
        let is_binding = !self.context.is_resized
            && info.has_shape()
            && ty.fixed_shape().is_some()
            && (agrees || self.depth == 0);
        let fits = ty.dtype == declared.dtype && (agrees || !is_binding);
        ensure!(fits, "tensor {:?} is declared as {declared}, but would be {ty}", info.name);
        if is_binding { g.reshape(value, &declared.shape) } else { Ok(value) }
    }
}
