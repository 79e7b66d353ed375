//! ONNX's `.pb`: a tensor, a sequence or an optional, with nothing to say which.

use std::io::Write;

use bytes::Bytes;
use prost::Message;

use super::{Problem, Stored, contents, mistaken_for};
use crate::proto::TensorProto;
use crate::{DType, Tensor};

/// ONNX's numbers for what a container holds.
const TENSORS: i32 = 1;
const SEQUENCES: i32 = 3;

/// `SequenceProto` and `OptionalProto`, whose fields have the same numbers. So an optional tensor reads as a
/// sequence of one or none.
#[derive(Clone, PartialEq, Message)]
struct ContainerProto {
    #[prost(bytes = "bytes", optional, tag = "1")]
    name: Option<Bytes>,
    #[prost(int32, optional, tag = "2")]
    elem_type: Option<i32>,
    /// Each is a `TensorProto`.
    #[prost(bytes = "bytes", repeated, tag = "3")]
    tensors: Vec<Bytes>,
    /// A `SequenceProto`.
    #[prost(bytes = "bytes", optional, tag = "5")]
    sequence: Option<Bytes>,
}

impl ContainerProto {
    /// It counts as one only if no byte is left unexplained.
    fn recognise(bytes: &Bytes) -> Option<Self> {
        Self::decode(bytes.clone()).ok().filter(|proto| proto.encoded_len() == bytes.len())
    }

    fn value(&self) -> Option<Tensor> {
        match (self.elem_type?, &self.sequence) {
            (TENSORS, None) => self.elements(),
            (SEQUENCES, Some(sequence)) => Self::recognise(sequence)?.elements(),
            (0 | SEQUENCES, None) if self.tensors.is_empty() => Some(Tensor::absent()),
            _ => None,
        }
    }

    fn elements(&self) -> Option<Tensor> {
        let element = |bytes: &Bytes| TensorProto::decode(bytes.clone()).ok()?.to_tensor().ok();
        Tensor::sequence(&self.tensors.iter().map(element).collect::<Option<Vec<_>>>()?).ok()
    }
}

pub fn read(bytes: Bytes) -> Result<Stored, Problem> {
    let stored = |name: &[u8], tensor| {
        let name = (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned());
        Stored { name, position: None, tensor }
    };
    // A protobuf has no magic number, so only a message that names a type counts as one.
    let proto = TensorProto::decode(bytes.clone()).ok().filter(|proto| proto.data_type != 0);
    let problem = match proto.as_ref().map(|proto| (&proto.name, proto.to_tensor())) {
        Some((name, Ok(tensor))) => return Ok(stored(name, tensor)),
        Some((_, Err(error))) => error.to_string(),
        None => mistaken_for(&bytes)
            .unwrap_or(
                "it is damaged, or is not a .npy, .npz, .safetensors or ONNX .pb tensor; \
                 `numpy.save` writes an array as .npy",
            )
            .to_owned(),
    };
    let container = ContainerProto::recognise(&bytes);
    let value = container.and_then(|proto| Some((proto.value()?, proto.name.unwrap_or_default())));
    value.map(|(value, name)| stored(&name, value)).ok_or_else(|| contents(problem))
}

pub fn write(file: &mut impl Write, name: &str, tensor: &Tensor) -> Result<(), Problem> {
    let encode = |name, tensor| TensorProto::new(name, tensor).encode_to_vec();
    let elem_type = match tensor.dtype() {
        DType::Sequence => TENSORS,
        DType::Absent => 0,
        _ => return Ok(file.write_all(&encode(name, tensor))?),
    };
    let elements = tensor.elements().unwrap_or_default();
    let container = ContainerProto {
        name: Some(Bytes::copy_from_slice(name.as_bytes())),
        elem_type: Some(elem_type),
        tensors: elements.iter().map(|element| encode("", element).into()).collect(),
        sequence: None,
    };
    Ok(file.write_all(&container.encode_to_vec())?)
}
