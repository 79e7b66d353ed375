//! Sequences and optionals: as files hold them, and as an artifact declares them.

use std::collections::BTreeMap;

use precast_artifact::{Declaration, Extent, Interface};
use precast_graph::{Marshalling, Port};
use precast_tensor::file::Stored;
use precast_tensor::{Container, DType, Tensor, element_name, split_element_name};

use crate::convert::convert;

/// `set`, with the tensors `x[0]`, `x[1]` and so on as one sequence wherever `ports` has such an `x`.
pub(crate) fn gather_sequences(set: Vec<Stored>, ports: &[Declaration]) -> Result<Vec<Stored>, String> {
    let (mut others, mut sequences) = (Vec::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
    let find = |name: &str| ports.iter().find(|port| port.name == name);
    for stored in set {
        let element =
            stored.name.as_deref().and_then(|name| split_element_name(name).filter(|_| find(name).is_none()));
        match element.and_then(|(name, position)| Some((find(name)?, position))) {
            Some((port, position)) if port.container.sequence => {
                if sequences.entry(&port.name).or_default().insert(position, stored.tensor).is_some() {
                    return Err(format!("{:?} is given twice", element_name(&port.name, position)));
                }
            }
            _ => others.push(stored),
        }
    }
    for (name, elements) in sequences {
        if let Some(gap) = (0..elements.len()).find(|position| !elements.contains_key(position)) {
            return Err(format!("{:?} is missing, though later elements are given", element_name(name, gap)));
        }
        let tensor = Tensor::sequence(&Vec::from_iter(elements.into_values()));
        let tensor = tensor.map_err(|_| format!("the elements of {name:?} must be tensors"))?;
        others.push(Stored { name: Some(name.clone()), position: None, tensor });
    }
    Ok(others)
}

/// `value` as what `container` holds, with its tensors [converted](convert) to `dtype`. A tensor stands for the
/// sequence of its rows. A `.pb` file cannot tell an optional from a sequence of one or none, so that does for one.
pub(crate) fn conform(value: &Tensor, dtype: DType, container: Container) -> Result<Tensor, String> {
    let elements = value.elements();
    match (elements.as_deref(), container) {
        (_, Container { optional: true, .. }) if value.dtype() == DType::Absent => Ok(value.clone()),
        (Some([]), Container { optional: true, sequence: false, .. }) => Ok(Tensor::absent()),
        (Some([held]), Container { optional: true, sequence: false, .. }) => convert(held, dtype),
        (_, Container { sequence: false, .. }) => convert(value, dtype),
        _ => {
            let elements = elements.or_else(|| rows(value)).ok_or("give a tensor for each element")?;
            let converted = elements.iter().map(|element| convert(element, dtype));
            Tensor::sequence(&converted.collect::<Result<Vec<_>, _>>()?).map_err(|error| error.to_string())
        }
    }
}

fn rows(tensor: &Tensor) -> Option<Vec<Tensor>> {
    let (&count, shape) = tensor.shape().split_first()?;
    // Nothing but their data bounds how many rows a file can claim.
    if tensor.dtype() == DType::Absent || count > tensor.len().max(1 << 20) {
        return None;
    }
    let (mut strings, bytes) = (tensor.strings(), tensor.bytes().len() / count.max(1));
    let row = |n| match &mut strings {
        Some(strings) => Tensor::from_strings(shape.into(), strings.take(tensor.len() / count)).ok(),
        None => {
            Tensor::from_bytes(tensor.dtype(), shape.into(), tensor.bytes().slice(n * bytes..(n + 1) * bytes))
                .ok()
        }
    };
    (0..count).map(row).collect()
}

/// What callers are shown of a program whose own ports are those of `parts`.
pub(crate) fn marshalled(parts: Interface, marshalling: &Marshalling) -> Interface {
    Interface {
        inputs: joined(&parts.inputs, &marshalling.inputs),
        outputs: joined(&parts.outputs, &marshalling.outputs),
        strings: marshalling.strings.clone(),
        ..parts
    }
}

/// The declarations of `ports`, and then those of any parts that are left over.
fn joined(mut parts: &[Declaration], ports: &[Port]) -> Vec<Declaration> {
    let mut joined = Vec::new();
    for Port { name, dtype, container } in ports {
        let own = parts.split_off(..container.parts()).expect("the program has every part");
        let shape = match (container.sequence, container.length) {
            (false, _) => own[0].shape.clone(),
            (true, None) => own[0].shape[1..].into(),
            (true, Some(length)) => common_shape(&own[..length]),
        };
        joined.push(Declaration {
            shape,
            container: *container,
            ..Declaration::scalar(name.clone(), *dtype)
        });
    }
    [&joined, parts].concat()
}

/// The shape of the first element, with `?` for each size that another does not share.
fn common_shape(elements: &[Declaration]) -> Vec<Extent> {
    let extent = |(axis, extent): (usize, &Extent)| {
        let is_shared = elements.iter().all(|other| other.shape.get(axis) == Some(extent));
        if is_shared { extent.clone() } else { Extent::Named("?".into()) }
    };
    elements.iter().take(1).flat_map(|first| first.shape.iter().enumerate()).map(extent).collect()
}
