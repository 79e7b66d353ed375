//! The inputs and outputs of a model that has strings, sequences or optionals among them.

use bytes::Bytes;
use precast_artifact::{Interface, Marshaller};
use precast_tensor::{DType, Tensor, listed};

use super::{Result, Session, WritableTensor};
use crate::io::Owner;
use crate::{Input, RunError};

fn value_of(input: &Input<'_>) -> Result<Tensor> {
    let refusal = |why: &str| RunError::Argument(format!("input {:?} {why}", input.name));
    let data = match input.owner {
        Owner::Tensor(bytes) => bytes.clone(),
        Owner::Host(bytes) => Bytes::copy_from_slice(bytes),
        Owner::Device(_) => return Err(refusal("is no plain tensor of numbers, so it must be on the host")),
    };
    Tensor::from_bytes(input.dtype, input.shape.into(), data).map_err(|error| refusal(&error.to_string()))
}

/// What is given for each of its inputs.
fn arrange<'a, 'b>(interface: &Interface, inputs: &'a [Input<'b>]) -> Result<Vec<Option<&'a Input<'b>>>> {
    let (declared, mut given) = (&interface.inputs, vec![None; interface.inputs.len()]);
    for (guess, input) in inputs.iter().enumerate() {
        let (guess, name) = (guess.min(declared.len()), input.name);
        let Some(n) = (guess..declared.len()).chain(0..guess).find(|&n| declared[n].name == name) else {
            let known = listed(declared.iter().map(|input| format!("{:?}", input.name)).collect(), 5, ", ");
            let unknown = format!("the model has no input {name:?}; its inputs are: {known}");
            return Err(RunError::Argument(interface.refuse_initialiser(name).unwrap_or(unknown)));
        };
        if given[n].replace(input).is_some() {
            return Err(RunError::Argument(format!("input {name:?} is given twice")));
        }
    }
    Ok(given)
}

impl Session {
    /// Gives the program the parts of each input. An optional that is left out is absent.
    pub(super) fn match_marshalled(&mut self, inputs: &[Input<'_>], mut marshaller: Marshaller) -> Result {
        let executable = self.executable.clone();
        let (declared, mut parts) = (&executable.interface.inputs, Vec::new());
        let given = arrange(&executable.interface, inputs)?;
        for (declared, given) in declared.iter().zip(&given).filter(|(declared, _)| !declared.is_plain()) {
            let value = match given {
                Some(input) => value_of(input)?,
                None if declared.container.optional => Tensor::absent(),
                None => {
                    return Err(RunError::Argument(format!(
                        "input {:?} ({declared}) is missing",
                        declared.name
                    )));
                }
            };
            parts.extend(marshaller.encode(declared, &value)?);
        }
        self.marshaller = marshaller;
        self.retained.extend(parts.iter().map(|part| part.bytes().clone()));

        let (mut ports, mut parts, mut all) = (executable.program.inputs.iter(), parts.iter(), Vec::new());
        for (declared, given) in declared.iter().zip(given) {
            for port in ports.by_ref().take(declared.container.parts()) {
                all.extend(match declared.is_plain() {
                    true => given.cloned(),
                    false => parts.next().map(|part| Input::new(&port.name, part)),
                });
            }
        }
        self.match_inputs(&all)
    }

    /// The model's outputs, but for those that are fed back.
    pub(super) fn take_marshalled(&mut self) -> Result<Vec<WritableTensor>> {
        let (executable, marshaller) = (self.executable.clone(), std::mem::take(&mut self.marshaller));
        let (mut ports, mut outputs) = (executable.program.outputs.iter().zip(&mut self.outputs), Vec::new());
        for declared in &executable.interface.outputs {
            let own = ports.by_ref().take(declared.container.parts());
            let mut parts: Vec<_> = own.filter_map(|(port, output)| output.take_tensor(port)).collect();
            // A tensor of numbers stays where it was computed.
            let is_present =
                !declared.container.optional || parts.last().is_some_and(|flag| flag.bytes() != [0]);
            if is_present && declared.dtype != DType::String && !declared.container.sequence {
                outputs.extend(parts.drain(..).next());
                continue;
            }
            let senseless = || RunError::Argument(format!("output {:?} is not a {declared}", declared.name));
            let value = marshaller.decode(declared, parts.into_iter().map(Tensor::from).collect());
            outputs.push(WritableTensor::compound(value.ok_or_else(senseless)?));
        }
        Ok(outputs)
    }
}
