//! Turns strings, sequences and optionals into the tensors of numbers that a program has for them, and back.

use std::sync::Arc;

use precast_tensor::{Container, DType, StringTable, Tensor, element_name};

use crate::{Declaration, Extent, Interface};

/// Why a value does not suit an input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    /// No compile of the model takes it.
    #[error("{0}")]
    Value(String),
    /// A sequence's length or the shapes in it are not those that were compiled for.
    #[error("{0}")]
    Sizes(String),
}

/// Converts the inputs and the outputs of one run.
///
/// A string that the model does not know gets a code beyond those of its table. That is the same in all inputs,
/// so that kernels can compare them, and an output that holds it gives the string back.
#[derive(Debug, Default)]
pub struct Marshaller {
    known: Arc<StringTable>,
    unknown: StringTable,
}

impl Marshaller {
    /// For a model with this table.
    pub fn new(known: Arc<StringTable>) -> Self {
        Self { known, unknown: StringTable::default() }
    }

    /// The [parts](Container) of an input.
    pub fn encode(&mut self, input: &Declaration, value: &Tensor) -> Result<Vec<Tensor>, Misfit> {
        let Container { optional, sequence, length } = input.container;
        let is_absent = optional && value.dtype() == DType::Absent;
        let least = input.shape.iter().map(|extent| if let Extent::Fixed(size) = extent { *size } else { 0 });
        let least: Vec<_> = least.collect();
        let mut parts = match value.elements().or(is_absent.then(Vec::new)).filter(|_| sequence) {
            None if is_absent => vec![padded(input, least, &[])?],
            None if sequence => return Err(Misfit::Value(misfit(input, &input.name, value, "type"))),
            None => vec![self.numbers(input, None, value)?],
            Some(elements) => {
                let mut parts = Vec::new();
                for (position, element) in elements.iter().enumerate() {
                    parts.push(self.numbers(input, Some(position), element)?);
                }
                match length {
                    None => stack(input, least, &parts)?,
                    Some(length) if length == parts.len() => parts,
                    Some(_) => return Err(Misfit::Sizes(misfit(input, &input.name, value, "length"))),
                }
            }
        };
        parts.extend(optional.then(|| tensor(DType::Bool, Vec::new(), vec![u8::from(!is_absent)])));
        Ok(parts)
    }

    /// One tensor of an input, checked, and with codes for its strings.
    fn numbers(
        &mut self,
        input: &Declaration,
        position: Option<usize>,
        value: &Tensor,
    ) -> Result<Tensor, Misfit> {
        let wrong = |what| {
            let name =
                position.map_or_else(|| input.name.clone(), |position| element_name(&input.name, position));
            misfit(input, &name, value, what)
        };
        if value.dtype() != input.dtype {
            return Err(Misfit::Value(wrong("type")));
        }
        // Elements that are each a part need not be alike, and the run checks each as it does any input.
        if input.container.length.is_none() && !input.allows(value.shape()) {
            return Err(if position.is_some() { Misfit::Sizes } else { Misfit::Value }(wrong("shape")));
        }
        let Some(strings) = value.strings() else { return Ok(value.clone()) };
        let mut codes = Vec::with_capacity(4 * value.len());
        for string in strings {
            let known = self.known.find(string);
            let code = known.unwrap_or_else(|| self.known.strings().len() + self.unknown.intern(string));
            codes.extend(i32::try_from(code).map_err(|_| too_large(input))?.to_le_bytes());
        }
        Ok(tensor(DType::I32, value.shape().into(), codes))
    }

    /// An output from its parts, unless they make no sense.
    pub fn decode(&self, output: &Declaration, mut parts: Vec<Tensor>) -> Option<Tensor> {
        let Container { optional, sequence, length } = output.container;
        if optional && *parts.pop()?.bytes().first()? == 0 {
            return Some(Tensor::absent());
        }
        if sequence && length.is_none() {
            parts = unstack(parts.first()?, parts.get(1)?)?;
        }
        for part in parts.iter_mut().filter(|_| output.dtype == DType::String) {
            let (known, unknown) = (self.known.strings(), self.unknown.strings());
            let mut strings = Vec::with_capacity(part.len());
            for &code in &*part.values::<i32>()? {
                strings
                    .push(&**known.get(code as usize).or_else(|| unknown.get(code as usize - known.len()))?);
            }
            *part = Tensor::from_strings(part.shape().into(), strings).ok()?;
        }
        if sequence { Tensor::sequence(&parts).ok() } else { parts.pop() }
    }
}

impl Interface {
    /// Whether some input or output is not a tensor of numbers.
    pub fn is_marshalled(&self) -> bool {
        !self.inputs.iter().chain(&self.outputs).all(Declaration::is_plain)
    }

    /// The program's inputs, from a value for each of the model's.
    pub fn parts_of(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Misfit> {
        let (mut marshaller, mut parts) = (Marshaller::new(Arc::new(self.strings[..].into())), Vec::new());
        for (input, value) in self.inputs.iter().zip(inputs) {
            parts.extend(if input.is_plain() {
                vec![value.clone()]
            } else {
                marshaller.encode(input, value)?
            });
        }
        Ok(parts)
    }
}

#[cold]
fn misfit(input: &Declaration, name: &str, value: &Tensor, what: &str) -> String {
    format!("input {name:?} has the wrong {what}: it is {}, and the model takes {input}", value.describe())
}

#[cold]
fn too_large(input: &Declaration) -> Misfit {
    Misfit::Value(format!("input {:?} needs more memory than there is", input.name))
}

fn tensor(dtype: DType, shape: Vec<usize>, data: Vec<u8>) -> Tensor {
    Tensor::from_bytes(dtype, shape, data.into()).expect("the data was made for the shape")
}

/// Calls `visit` with the range of bytes that each row of a tensor of `shape` has, when that tensor is padded to
/// `room` and begins at `start`.
fn for_each_row(
    shape: &[usize],
    room: &[usize],
    width: usize,
    start: usize,
    visit: &mut dyn FnMut(usize, usize),
) {
    if shape.contains(&0) {
        return;
    }
    if shape.len() <= 1 || shape[1..] == room[1..] {
        return visit(start, start + width * shape.iter().product::<usize>());
    }
    let stride = width * room[1..].iter().product::<usize>();
    (0..shape[0]).for_each(|n| for_each_row(&shape[1..], &room[1..], width, start + n * stride, visit));
}

/// A tensor of `shape` whose slices along the first axis begin with `elements`, and that is otherwise zero.
fn padded(input: &Declaration, shape: Vec<usize>, elements: &[Tensor]) -> Result<Tensor, Misfit> {
    let dtype = if input.dtype == DType::String { DType::I32 } else { input.dtype };
    let bytes = shape.iter().fold(dtype.bytes(), |bytes, &size| bytes.saturating_mul(size));
    let mut data = Vec::new();
    data.try_reserve_exact(bytes).map_err(|_| too_large(input))?;
    data.resize(bytes, 0);
    for (n, element) in elements.iter().enumerate() {
        let mut rest = &element.bytes()[..];
        for_each_row(element.shape(), &shape[1..], dtype.bytes(), bytes / shape[0] * n, &mut |start, end| {
            let row;
            (row, rest) = rest.split_at(end - start);
            data[start..end].copy_from_slice(row);
        });
    }
    Ok(tensor(dtype, shape, data))
}

/// The two parts of a sequence whose elements have the rank of `room`, which is the least that they are padded to.
fn stack(input: &Declaration, mut room: Vec<usize>, elements: &[Tensor]) -> Result<Vec<Tensor>, Misfit> {
    let mut shapes = Vec::new();
    for element in elements {
        for (room, &size) in room.iter_mut().zip(element.shape()) {
            *room = size.max(*room);
            shapes.extend((size as i64).to_le_bytes());
        }
    }
    let shapes = tensor(DType::I64, vec![elements.len(), room.len()], shapes);
    room.insert(0, elements.len());
    Ok(vec![padded(input, room, elements)?, shapes])
}

fn unstack(data: &Tensor, shapes: &Tensor) -> Option<Vec<Tensor>> {
    let ((&length, room), sizes) = (data.shape().split_first()?, shapes.values::<i64>()?);
    let mut elements = Vec::new();
    for n in 0..length {
        let sizes = sizes.get(n * room.len()..(n + 1) * room.len())?;
        let mut shape: Vec<_> = sizes.iter().map(|size| size.unsigned_abs() as usize).collect();
        if shape.iter().zip(room).any(|(size, room)| size > room) {
            return None;
        }
        let (mut bytes, first) = (Vec::new(), data.bytes().len() / length * n);
        for_each_row(&shape, room, data.dtype().bytes(), first, &mut |start, end| {
            bytes.extend_from_slice(&data.bytes()[start..end])
        });
        let own = shape.split_off(sizes.iter().take_while(|&&size| size == -1).count());
        elements.push(tensor(data.dtype(), own, bytes));
    }
    Some(elements)
}
