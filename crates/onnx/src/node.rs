//! One node as an operator's definition sees it: its inputs as values, and typed attributes.

use std::borrow::Cow;
use std::collections::HashMap;

use precast_graph::{Builder, Value, bail, ensure, to_f64};
use precast_tensor::{DType, Size, Tensor};

use crate::error::{Result, invalid};
pub(crate) use crate::item::Item;
use crate::proto::{AttributeProto, NodeProto, text};
use crate::scope::Scope;
use crate::strings;

pub(crate) type Attributes<'a> = HashMap<&'a [u8], &'a AttributeProto>;

/// ONNX's numbers for the types of attributes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
    SparseTensor = 11,
}

pub(crate) struct Node<'a> {
    pub proto: &'a NodeProto,
    attributes: Attributes<'a>,
    pub items: Vec<Item>,
    /// Whether it was given strings, of which `items` has the codes.
    pub has_strings: bool,
    /// The version of the operator's domain that the model asks for.
    pub version: i64,
    pub scope: &'a Scope<'a>,
}

/// An axis that may count from the end, as one that counts from the start.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "there is no axis {axis} in a tensor of rank {rank}");
    Ok(axis.rem_euclid(rank) as usize)
}

/// As [`axis`], for several different axes.
pub(crate) fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes = given.iter().map(|&given| axis(given, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..axes.len()).all(|n| !axes[..n].contains(&axes[n])), "the axes {given:?} repeat one");
    Ok(axes)
}

impl<'a> Node<'a> {
    pub fn new(
        proto: &'a NodeProto,
        items: Vec<Item>,
        attributes: Attributes<'a>,
        version: i64,
        scope: &'a Scope<'a>,
    ) -> Self {
        Self { proto, attributes, items, has_strings: false, version, scope }
    }

    /// An input that must be a tensor.
    pub fn input(&self, number: usize) -> Result<Value> {
        self.optional(number)
            .ok_or_else(|| invalid(format!("its input {number} is missing or is not a tensor")))
    }

    /// An input that may be left out.
    pub fn optional(&self, number: usize) -> Option<Value> {
        match self.items.get(number) {
            Some(&Item::Tensor(value)) => Some(value),
            _ => None,
        }
    }

    /// All inputs, of which there must be one at least.
    pub fn inputs(&self) -> Result<Vec<Value>> {
        (0..self.items.len().max(1)).map(|number| self.input(number)).collect()
    }

    /// How many outputs the node lists, counting those with no name.
    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    /// Whether an output has a name.
    pub fn wants(&self, output: usize) -> bool {
        self.proto.output.get(output).is_some_and(|name| !name.is_empty())
    }

    /// An attribute, if it is there. The oldest files do not say what kind theirs are.
    pub fn attribute(&self, name: &str, kind: Kind) -> Result<Option<&'a AttributeProto>> {
        let attribute = self.attributes.get(name.as_bytes()).copied();
        let fits = attribute.is_none_or(|attribute| [0, kind as i32].contains(&attribute.r#type));
        ensure!(fits, "its attribute {name:?} must be of type {kind:?}");
        Ok(attribute)
    }

    /// What `read` gives for an attribute that must be there.
    pub fn required<T>(&self, name: &str, read: impl FnOnce(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, name)?.ok_or_else(|| invalid(format!("its attribute {name:?} is missing")))
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, Kind::Int)?.map(|attribute| attribute.i))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    /// An integer attribute from 1 to 2^31.
    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        let count = self.optional_int(name)?;
        let fits = count.is_none_or(|count| (1..=1 << 31).contains(&count));
        ensure!(fits, "its attribute {name:?} must be from 1 to 2^31");
        Ok(count.map(|count| count as usize))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// Fails if one of these integer attributes asks for what the definition does not do.
    pub fn refuse_flags(&self, names: &[&str]) -> Result<()> {
        for name in names {
            ensure!(!self.flag(name, false)?, "its attribute {name:?} is not supported");
        }
        Ok(())
    }

    /// Fails if one of the inputs from `first` on, which have these names, is there.
    pub fn refuse_inputs(&self, first: usize, names: &[&str]) -> Result<()> {
        for (number, name) in (first..).zip(names) {
            ensure!(self.optional(number).is_none(), "its input {name:?} is not supported");
        }
        Ok(())
    }

    /// The `axis` attribute, counted from the start.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis(self.int("axis", default)?, rank)
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, Kind::Float)?.map(|attribute| attribute.f))
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f32> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, Kind::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.attribute(name, Kind::Floats)?.map(|attribute| attribute.floats.clone()))
    }

    pub fn string(&self, name: &str) -> Result<Option<Cow<'a, str>>> {
        Ok(self.attribute(name, Kind::String)?.map(|attribute| text(&attribute.s)))
    }

    pub fn strings(&self, name: &str) -> Result<Option<Vec<Cow<'a, str>>>> {
        let attribute = self.attribute(name, Kind::Strings)?;
        Ok(attribute.map(|attribute| attribute.strings.iter().map(|string| text(string)).collect()))
    }

    /// A list of strings as a tensor of rank 1, unless there are none.
    pub fn string_vector(&self, name: &str) -> Result<Option<Tensor>> {
        let list = self.attribute(name, Kind::Strings)?.map(|attribute| &attribute.strings);
        list.filter(|list| !list.is_empty()).map(|list| strings::tensor(vec![list.len()], list)).transpose()
    }

    /// A string as a tensor of rank 0.
    pub fn string_scalar(&self, name: &str) -> Result<Option<Tensor>> {
        let attribute = self.attribute(name, Kind::String)?;
        attribute.map(|attribute| strings::tensor(Vec::new(), std::slice::from_ref(&attribute.s))).transpose()
    }

    /// `tensor` with codes in the place of its strings, if it has any.
    pub fn codes(&self, tensor: &Tensor) -> Tensor {
        self.scope.context.strings.codes(tensor)
    }

    /// What the node looks for in its input, as [`codes`](Self::codes). Both must be strings, or neither.
    pub fn keys(&self, keys: &Tensor) -> Result<Tensor> {
        let kind = |is_text| if is_text { "strings" } else { "numbers" };
        let (sought, given) = (kind(keys.dtype() == DType::String), kind(self.has_strings));
        ensure!(sought == given, "it looks for {sought}, and is given {given}");
        Ok(self.codes(keys))
    }

    /// A list of floats that must be there, as a constant.
    pub fn float_vector(&self, name: &str, g: &mut Builder) -> Result<Value> {
        Ok(g.constant(Tensor::vector(self.required(name, Self::floats)?)))
    }

    /// What a string attribute stands for. The first of `choices` is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(given) = self.string(name)?.filter(|given| !given.is_empty()) else {
            return Ok(choices[0].1);
        };
        match choices.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(&given)) {
            Some(&(_, choice)) => Ok(choice),
            None => {
                let known: Vec<_> = choices.iter().map(|(spelling, _)| spelling).collect();
                bail!("its attribute {name:?} is {given:?}, and must be one of {known:?}")
            }
        }
    }

    /// An attribute that names an element type.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        let number = self.optional_int(name)?.filter(|&number| number != 0);
        number
            .map(|number| precast_tensor::proto::dtype(number.try_into().unwrap_or(-1)).map_err(invalid))
            .transpose()
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let proto = self.attribute(name, Kind::Tensor)?.and_then(|attribute| attribute.t.as_ref());
        proto.map(|proto| self.scope.context.tensors.dense(proto)).transpose()
    }

    /// As [`tensor`](Self::tensor), but it may be of strings.
    pub fn any_tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let proto = self.attribute(name, Kind::Tensor)?.and_then(|attribute| attribute.t.as_ref());
        proto.map(|proto| self.scope.context.tensors.any(proto)).transpose()
    }

    /// The outputs of the graph in an attribute, when it is given `inputs`.
    pub fn body(&self, name: &str, inputs: Vec<Item>, g: &mut Builder) -> Result<Vec<Item>> {
        let body = self
            .required(name, |node, name| Ok(node.attribute(name, Kind::Graph)?.and_then(|a| a.g.as_ref())))?;
        let (origin, position) = (g.origin(), self.proto.attribute.iter().position(|own| own.name == name));
        let outputs = g.part(position.unwrap_or(0), |g| self.scope.import_body(body, inputs, g));
        g.set_origin(origin);
        outputs
    }

    /// Integers that are an attribute in older versions and an input in newer ones.
    pub fn sizes(&self, name: &str, input: usize, g: &mut Builder) -> Result<Option<Vec<Size>>> {
        match self.optional(input) {
            Some(value) => g.sizes(value).map(Some),
            None => Ok(self.ints(name)?.map(|ints| ints.into_iter().map(Size::from).collect())),
        }
    }

    /// As [`sizes`](Self::sizes), for integers that must be known because they decide axes.
    pub fn fixed_ints(&self, name: &str, input: usize, g: &Builder) -> Result<Option<Vec<i64>>> {
        match self.optional(input) {
            Some(value) => {
                let tensor = g.fixed(value, &format!("its input {name:?}"))?;
                Ok(Some(to_f64(&tensor).into_iter().map(|value| value as i64).collect()))
            }
            None => self.ints(name),
        }
    }
}
