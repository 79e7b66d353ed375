//! The model's inputs: their declared types, as the user's options settle them.

use std::collections::{BTreeSet, HashMap};

use precast_graph::{Builder, Error, Port, SymbolSource, Type, bail, ensure};
use precast_tensor::{Range, Size, split_element_name};

use crate::error::{Result, known_names, within};
use crate::item::{Item, stored};
use crate::proto::{GraphProto, text};
use crate::scope::Scope;
use crate::summary::{initialised_inputs, true_inputs};
use crate::{Declared, Dimension, ImportOptions, ports};

/// Makes true inputs of those whose initialisers the options replace.
pub(crate) fn drop_replaced_initialisers(graph: &mut GraphProto, options: &ImportOptions) {
    let named: BTreeSet<_> =
        options.fed.iter().chain(options.constants.iter().map(|(name, _)| name)).collect();
    let replaced = initialised_inputs(graph).filter(|input| named.contains(&text(&input.name).into_owned()));
    let replaced: BTreeSet<_> = replaced.map(|input| input.name.clone()).collect();
    graph.initializer.retain(|tensor| !replaced.contains(&tensor.name));
    graph.sparse_initializer.retain(|tensor| !replaced.contains(&tensor.values.name));
    graph.input.sort_by_key(|input| replaced.contains(&input.name));
}

/// Gives every input of the outermost graph a value in `scope`, and lists those that runs give.
pub(crate) fn declare<'a>(
    graph: &'a GraphProto,
    options: &ImportOptions,
    scope: &mut Scope<'a>,
    g: &mut Builder,
) -> Result<Vec<Port>> {
    let mut inputs: Vec<_> = true_inputs(graph).map(Declared::from).collect();
    for input in &mut inputs {
        input.shape = given(&options.declared, &input.name).cloned().or(input.shape.take());
    }
    let named = settled_sizes(&inputs, options)?;
    let mut listed = Vec::new();
    for (input, proto) in inputs.iter().zip(true_inputs(graph)) {
        let name = &input.name;
        let Some(own) = input.dtype else {
            bail!("input {name:?} has a type that is not supported, such as a map or a complex number");
        };
        let (dtype, place) = (stored(own), |error| within(format_args!("input {name:?}"), error));
        if let Some(value) = given(&options.constants, name) {
            let item = ports::constant(input, value, &scope.context.strings, g).map_err(place)?;
            scope.define(&proto.name, item)?;
            continue;
        }
        if !input.container.is_none() {
            let item = ports::container(input, own, options, g).map_err(place)?;
            listed.push(ports::describe(name, &item, None, g)?);
            scope.define(&proto.name, item)?;
            continue;
        }
        let value = match (given(&options.shapes, name), &input.shape) {
            (Some(shape), _) => {
                g.input(name, Type { dtype, shape: shape.iter().map(|&n| n.into()).collect() })
            }
            (.., Some(shape)) => {
                let size = |(axis, dimension): (usize, &Dimension)| match dimension {
                    Dimension::Fixed(size) => (*size).into(),
                    Dimension::Named(size) => {
                        named.get(size).cloned().unwrap_or_else(|| g.named_size(size, name))
                    }
                    Dimension::Open => {
                        (&g.symbol(format!("{name}.{axis}"), Range::Extent, SymbolSource::Shape)).into()
                    }
                };
                let shape = shape.iter().enumerate().map(size).collect();
                g.input(name, Type { dtype, shape })
            }
            _ => Err(Error::NotKnown {
                what: "its rank".into(),
                needs: vec![precast_graph::Need::Rank(name.clone())],
            }),
        };
        scope.define(&proto.name, Item::Tensor(value.map_err(place)?).of_type(own))?;
        listed.push(Port { name: name.clone(), dtype: own, container: input.container });
    }
    Ok(listed)
}

fn given<'a, T>(options: &'a [(String, T)], name: &str) -> Option<&'a T> {
    options.iter().rev().find(|(other, _)| other == name).map(|(_, value)| value)
}

/// The named sizes that the options fix, once they are seen to name only what the model has.
fn settled_sizes(inputs: &[Declared], options: &ImportOptions) -> Result<HashMap<String, Size>> {
    let dimensions = inputs.iter().flat_map(|input| input.shape.iter().flatten());
    let names: BTreeSet<_> =
        dimensions.filter_map(|d| if let Dimension::Named(name) = d { Some(name) } else { None }).collect();
    let mut settled = HashMap::new();
    for (name, size) in &options.dims {
        let known = || known_names(names.iter().map(|&name| name.clone()));
        ensure!(names.contains(name), "--dim {name}: the model has no size of that name; {}", known());
        settled.insert(name.clone(), Size::from(*size));
    }
    let shapes = options.shapes.iter().map(|(name, shape)| ("--shape", name, &shape[..]));
    let constants = options.constants.iter().map(|(name, tensor)| ("--const", name, tensor.shape()));
    for (flag, name, shape) in shapes.chain(constants) {
        let sequence = split_element_name(name).filter(|_| flag == "--shape").map(|(sequence, _)| sequence);
        let is_whole = |input: &&Declared| input.container.sequence && Some(&*input.name) == sequence;
        let Some(input) = inputs.iter().find(|input| input.name == *name).or(inputs.iter().find(is_whole))
        else {
            let known = known_names(inputs.iter().map(|input| input.name.clone()));
            bail!("{flag} {name}: the model has no input of that name; {known}");
        };
        let Some(declared) = input.shape.as_ref().filter(|_| input.container.is_none()) else { continue };
        ensure!(
            declared.len() == shape.len(),
            "{flag} {name}: it has {} axes, not {}",
            declared.len(),
            shape.len()
        );
        // A constant is no longer an input, and its sizes say nothing of those that it shared a name with.
        if flag == "--const" {
            continue;
        }
        for (dimension, &size) in declared.iter().zip(shape) {
            if let Dimension::Named(dimension) = dimension {
                let agrees = given(&options.dims, dimension).is_none_or(|&other| other == size);
                ensure!(agrees, "{flag} {name} makes {dimension:?} {size}, and --dim says otherwise");
                settled.entry(dimension.clone()).or_insert(size.into());
            }
        }
    }
    Ok(settled)
}
