//! The ONNX functions in which a user gives the meanings of operators, for a model of any format.

use std::collections::BTreeMap;

use bytes::Bytes;
use precast_graph::{Builder, Value, bail};
use prost::Message;

use crate::Error;
use crate::error::{Result, invalid};
use crate::external::has_external_data;
use crate::node::{Item, Kind};
use crate::proto::{AttributeProto, FunctionProto, ModelProto, NodeProto, text};
use crate::scope::{Context, Scope};

/// The functions of some files, held as those of a model with no graph.
#[derive(Default)]
pub struct Functions(ModelProto);

/// One function, among those that it may call.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    proto: &'a FunctionProto,
    all: &'a ModelProto,
}

/// The value of an attribute in a format that has looser types than ONNX. The function says which it is to be.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// An integer, or a flag.
    Int(i64),
    /// A float.
    Float(f64),
    /// A string.
    Text(Bytes),
    /// A list of the others.
    List(Vec<Argument>),
}

impl Functions {
    /// Each file is one serialised function, or a model that holds some.
    pub fn read(files: &[Bytes]) -> Result<Self, Error> {
        let functions = files.iter().map(|file| read_file(file.clone()));
        let functions = functions.collect::<Result<Vec<_>, _>>()?.concat();
        Ok(Self(ModelProto { functions, ..ModelProto::default() }))
    }

    pub(crate) fn into_protos(self) -> Vec<FunctionProto> {
        self.0.functions
    }

    /// The last function of this name, in any domain.
    pub fn named(&self, name: &str) -> Option<Function<'_>> {
        let proto = self.0.functions.iter().rfind(|proto| proto.name == name && proto.overload.is_empty())?;
        Some(Function { proto, all: &self.0 })
    }
}

/// The first field of a model is a number and that of a function is a name, so neither reads as the other.
fn read_file(bytes: Bytes) -> Result<Vec<FunctionProto>, Error> {
    let refuse = |why: &str| Err(Error::Unreadable(why.into()));
    let functions = match (ModelProto::decode(bytes.clone()), FunctionProto::decode(bytes)) {
        (Ok(ModelProto { mut functions, opset_import, .. }), _) if !functions.is_empty() => {
            functions.iter_mut().for_each(|function| function.opset_import.extend_from_slice(&opset_import));
            functions
        }
        (_, Ok(function)) if !function.name.is_empty() && !function.output.is_empty() => vec![function],
        (Ok(_), _) => return refuse("it holds no function; a model's own graph does not count as one"),
        _ => return refuse("it is neither a serialised FunctionProto nor an ONNX model, or it is damaged"),
    };
    match functions.iter().any(has_external_data) {
        true => refuse("its functions keep tensors in other files; save them in this one"),
        false => Ok(functions),
    }
}

impl Function<'_> {
    /// Its results for these inputs. `argument` is asked for each attribute that it refers to, and may lack
    /// only those that have defaults.
    pub fn call(
        self,
        inputs: impl Iterator<Item = Option<Value>>,
        argument: impl Fn(&str) -> Result<Option<Argument>>,
        g: &mut Builder,
    ) -> Result<Vec<Value>> {
        let (mut wanted, mut given) = (BTreeMap::new(), Vec::new());
        find_references(&self.proto.node, &mut wanted);
        for (name, kind) in wanted {
            let shown = text(name);
            match argument(&shown)? {
                Some(argument) => match argument.to_attribute(kind) {
                    Some(attribute) => given.push((&name[..], attribute)),
                    None => bail!("its option {shown:?} is not of the type that its function takes"),
                },
                None if self.proto.attribute_proto.iter().any(|default| default.name == name) => {}
                None => bail!("its option {shown:?} is missing, and has no default in its function"),
            }
        }
        let context = Context::new(self.all, &|_| Err("a function has no external data".into()), &[]);
        let (scope, origin) = (Scope::outermost(&context, &[]), g.origin());
        let inputs = inputs.map(|input| input.map_or(Item::Absent, Item::Tensor)).collect();
        let attributes = given.iter().map(|(name, attribute)| (*name, attribute)).collect();
        let results = scope.call(self.proto, inputs, attributes, &format!("{origin}/"), g)?;
        g.set_origin(origin);
        let tensor = |result| match result {
            Item::Tensor(value) => Ok(value),
            _ => Err(invalid("an output of its function is not a tensor")),
        };
        results.into_iter().map(tensor).collect()
    }
}

/// Adds the name and the type of each attribute of the function that `nodes` refer to.
fn find_references<'a>(nodes: &'a [NodeProto], found: &mut BTreeMap<&'a Bytes, i32>) {
    for node in nodes {
        let references = node.attribute.iter().filter(|attribute| !attribute.ref_attr_name.is_empty());
        found.extend(references.map(|attribute| (&attribute.ref_attr_name, attribute.r#type)));
        node.bodies().for_each(|body| find_references(&body.node, found));
    }
}

impl Argument {
    /// The attribute of ONNX's type `kind` that has this value, if there is one.
    fn to_attribute(&self, kind: i32) -> Option<AttributeProto> {
        let mut attribute = AttributeProto { r#type: kind, ..AttributeProto::default() };
        match kind {
            _ if kind == Kind::Float as i32 => attribute.f = self.float()?,
            _ if kind == Kind::Int as i32 => attribute.i = self.int()?,
            _ if kind == Kind::String as i32 => attribute.s = self.text()?,
            _ if kind == Kind::Floats as i32 => attribute.floats = self.list(Self::float)?,
            _ if kind == Kind::Ints as i32 => attribute.ints = self.list(Self::int)?,
            _ if kind == Kind::Strings as i32 => attribute.strings = self.list(Self::text)?,
            _ => return None,
        }
        Some(attribute)
    }

    fn float(&self) -> Option<f32> {
        match *self {
            Self::Int(number) => Some(number as f32),
            Self::Float(number) => Some(number as f32),
            _ => None,
        }
    }

    fn int(&self) -> Option<i64> {
        match *self {
            Self::Int(number) => Some(number),
            Self::Float(number) => (number as i64 as f64 == number).then_some(number as i64),
            _ => None,
        }
    }

    fn text(&self) -> Option<Bytes> {
        if let Self::Text(text) = self { Some(text.clone()) } else { None }
    }

    fn list<T>(&self, element: fn(&Self) -> Option<T>) -> Option<Vec<T>> {
        if let Self::List(elements) = self { elements.iter().map(element).collect() } else { None }
    }
}
