//! The inputs and outputs that are not plain tensors of numbers, as the [parts](Container) that the graph has for them.

use precast_graph::import::{Declared, Dimension, ImportOptions};
use precast_graph::{Builder, Error, Marshalling, Model, Need, Port, SymbolSource, Type, bail, ensure};
use precast_tensor::{Container, DType, Range, Size, Tensor, element_name};

use crate::error::Result;
use crate::item::{Item, stored};
use crate::sequence::{Layout, Sequence, Stack};
use crate::strings::Strings;

pub(crate) const SHAPES: &str = " (shapes)";
pub(crate) const PRESENCE: &str = " (present)";

/// An input that is fixed at `value`.
pub(crate) fn constant(input: &Declared, value: &Tensor, strings: &Strings, g: &mut Builder) -> Result<Item> {
    let dtype = input.dtype.unwrap_or(value.dtype());
    let mut tensor = |tensor: &Tensor| {
        ensure!(
            tensor.dtype() == dtype,
            "--const: it is {}{dtype}, not {}",
            input.container,
            value.describe()
        );
        Result::<_>::Ok(g.constant(strings.codes(tensor)))
    };
    let item = match (value.elements(), input.container.sequence) {
        _ if value.dtype() == DType::Absent && input.container.optional => return Ok(Item::Absent),
        (Some(elements), true) => {
            Item::Sequence(Sequence::List(elements.iter().map(tensor).collect::<Result<_>>()?))
        }
        (None, true) => bail!("--const: it is a sequence, not {}", value.describe()),
        (_, false) => Item::Tensor(tensor(value)?),
    };
    Ok(item.of_type(dtype))
}

/// The shape that the options give to an input, or to an element of one.
fn settled(options: &ImportOptions, name: &str) -> Option<Vec<Dimension>> {
    let exact = options.shapes.iter().rfind(|(other, _)| other == name);
    let exact = exact.map(|(_, shape)| shape.iter().copied().map(Dimension::Fixed).collect());
    exact
        .or_else(|| options.declared.iter().rfind(|(other, _)| other == name).map(|(_, shape)| shape.clone()))
}

/// The sizes of a tensor in a container. A name ties none of them to another, since elements may differ and an
/// optional may be empty.
fn sizes(name: &str, shape: &[Dimension], options: &ImportOptions, g: &mut Builder) -> Vec<Size> {
    let size = |(axis, dimension): (usize, &Dimension)| match dimension {
        Dimension::Fixed(size) => (*size).into(),
        Dimension::Named(size) => match options.dims.iter().rfind(|(other, _)| other == size) {
            Some(&(_, size)) => size.into(),
            None => extent(size.clone(), g),
        },
        Dimension::Open => extent(format!("{name}.{axis}"), g),
    };
    shape.iter().enumerate().map(size).collect()
}

fn extent(name: String, g: &mut Builder) -> Size {
    Size::from(&g.symbol(name, Range::Extent, SymbolSource::Shape))
}

/// A sequence or an optional as an input, with the codes of its strings. The options fix a sequence's length by
/// giving each element a shape, and an optional that they give any shape is present.
pub(crate) fn container(
    input: &Declared,
    dtype: DType,
    options: &ImportOptions,
    g: &mut Builder,
) -> Result<Item> {
    let (name, Container { optional, sequence, .. }) = (&input.name, input.container);
    let mut elements = Vec::new();
    while sequence && let Some(shape) = settled(options, &element_name(name, elements.len())) {
        let name = element_name(name, elements.len());
        let shape = sizes(&name, &shape, options, g);
        elements.push(g.input(&name, Type { dtype: stored(dtype), shape })?);
    }
    if !elements.is_empty() {
        return Ok(Item::Sequence(Sequence::List(elements.into())).of_type(dtype));
    }
    let settled = settled(options, name);
    let Some(shape) = settled.as_ref().or(input.shape.as_ref()) else {
        let what = if sequence { "the rank of its elements" } else { "its rank" };
        return Err(Error::NotKnown { what: what.into(), needs: vec![Need::Rank(name.clone())] });
    };
    let shape = sizes(name, shape, options, g);
    let item = if sequence {
        let (length, rank) = (extent(format!("{name}.length"), g), shape.len());
        let sizes = shape.iter().map(|size| size.fixed().map(Size::from)).collect();
        let layout = Layout { dtype: stored(dtype), sizes, has_one_rank: true };
        let data =
            g.input(name, Type { dtype: stored(dtype), shape: [vec![length.clone()], shape].concat() })?;
        let shapes = Type { dtype: DType::I64, shape: vec![length, rank.into()] };
        let shapes = g.input(&format!("{name}{SHAPES}"), shapes)?;
        Item::Sequence(Sequence::Stack(Stack { data, shapes, layout }))
    } else {
        Item::Tensor(g.input(name, Type { dtype: stored(dtype), shape })?)
    };
    if !optional || settled.is_some() {
        return Ok(item.of_type(dtype));
    }
    let is_present = g.input(&format!("{name}{PRESENCE}"), Type { dtype: DType::Bool, shape: Vec::new() })?;
    Ok(Item::Optional(g.size(is_present)?, item.of_type(dtype).into()))
}

/// What a caller sees of an input or an output. `declared` is its type in the file, for where the item has no element.
pub(crate) fn describe(name: &str, item: &Item, declared: Option<DType>, g: &Builder) -> Result<Port> {
    let port = |dtype, container| Ok(Port { name: name.into(), dtype, container });
    match item {
        Item::Tensor(value) => port(g.dtype(*value), Container::default()),
        Item::Sequence(sequence) => {
            let length = if let Sequence::List(values) = sequence { Some(values.len()) } else { None };
            let dtype = sequence.layout(g)?.map(|layout| layout.dtype).or(declared).unwrap_or(DType::F32);
            port(dtype, Container { optional: false, sequence: true, length })
        }
        Item::Strings(codes) => port(DType::String, describe(name, codes, None, g)?.container),
        Item::Optional(_, held) => {
            let Port { dtype, container, .. } = describe(name, held, declared, g)?;
            port(dtype, Container { optional: true, ..container })
        }
        Item::Absent => bail!("nothing gives the tensor {name:?}"),
    }
}

/// Nothing, if all of these are tensors of numbers. Its table is left for [`unify_versions`] to fill.
pub(crate) fn marshalling(inputs: Vec<Port>, outputs: Vec<Port>) -> Option<Marshalling> {
    let is_plain = |port: &Port| port.dtype.is_number() && port.container.is_none();
    let is_needed = !inputs.iter().chain(&outputs).all(is_plain);
    is_needed.then(|| Marshalling { inputs, outputs, strings: Vec::new() })
}

/// Keeps the versions of a model that have the same parts as the first, and gives them the strings that any has met.
pub(crate) fn unify_versions(model: &mut Model, strings: &Strings) {
    model.fallbacks.retain(|version| version.marshalling == model.marshalling);
    let Some(Marshalling { inputs, outputs, strings: table }) = &mut model.marshalling else { return };
    if inputs.iter().chain(&*outputs).any(|port| port.dtype == DType::String) {
        *table = strings.to_vec();
    }
    model.fallbacks.iter_mut().for_each(|version| version.marshalling.clone_from(&model.marshalling));
}

/// `error`, asking for what a user can give in the place of what it needs of the parts of `inputs`.
pub(crate) fn in_users_terms(mut error: Error, inputs: &[Port]) -> Error {
    let Error::NotKnown { needs, .. } = &mut error else { return error };
    let whole = |part: &str| {
        let name = part.strip_suffix(SHAPES).or(part.strip_suffix(PRESENCE));
        let name = name.or(precast_tensor::split_element_name(part).map(|(sequence, _)| sequence));
        let find = |name| inputs.iter().find(|input| input.name == name);
        find(part).or(name.and_then(find)).filter(|input| !input.container.is_none())
    };
    let mut restated = Vec::new();
    for need in needs.drain(..) {
        let (Need::Values(part) | Need::Shape(part)) = &need else {
            restated.push(need);
            continue;
        };
        let need = match whole(part) {
            Some(Port { name, container: Container { sequence: true, length: None, .. }, .. }) => {
                Need::Shape(element_name(name, 0))
            }
            Some(input) if part.ends_with(PRESENCE) => Need::Shape(input.name.clone()),
            Some(input) if matches!(need, Need::Values(_)) => Need::Values(input.name.clone()),
            _ => need,
        };
        restated.extend((!restated.contains(&need)).then_some(need));
    }
    *needs = restated;
    error
}
