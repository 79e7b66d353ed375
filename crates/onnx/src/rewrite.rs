//! Replaces tensors in a model's file, and keeps every other byte.
//!
//! The messages of [`crate::proto`] hold only the fields that importing reads, so encoding them again would lose the
//! rest. This walks the wire format instead. The result is in pieces, most of which are slices of the original.

use bytes::{Buf, Bytes};
use prost::{Message, decode_length_delimiter as varint, encode_length_delimiter as put_varint};

use crate::Error;
use crate::proto::{self, TensorProto};

/// The wire type of strings, bytes and messages.
const DELIMITED: usize = 2;
/// The number of that field in a `TensorProto`.
const RAW_DATA: usize = 9;

/// The messages on the way to a tensor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Model,
    Graph,
    Function,
    Node,
    Attribute,
    SparseTensor,
    Initialiser,
    OtherTensor,
}

impl Kind {
    fn of_field(self, number: usize) -> Option<Self> {
        Some(match (self, number) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Model, 25) => Self::Function,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::Graph, 15) | (Self::Attribute, 22) => Self::SparseTensor,
            (Self::Graph, 5) => Self::Initialiser,
            (Self::Attribute, 5) | (Self::SparseTensor, 1 | 2) => Self::OtherTensor,
            _ => return None,
        })
    }
}

/// Gives what takes a tensor's place, or nothing to keep it.
type Replace<'a> = &'a mut dyn FnMut(Kind, TensorProto) -> Result<Option<TensorProto>, Error>;

/// The model's file, with each of its tensors given to `replace`.
pub(crate) fn replace_tensors(model: &Bytes, replace: Replace) -> Result<Vec<Bytes>, Error> {
    // This bounds the depth of the recursion, and says what is wrong with a damaged file.
    proto::decode(model.clone())?;
    Ok(rewrite(Kind::Model, model.clone(), replace)?.unwrap_or_else(|| vec![model.clone()]))
}

/// Nothing, if the message stays as it is.
fn rewrite(kind: Kind, message: Bytes, replace: Replace) -> Result<Option<Vec<Bytes>>, Error> {
    let damaged = || Error::unreadable("an ONNX", "its fields are not ONNX's");
    if matches!(kind, Kind::Initialiser | Kind::OtherTensor) {
        return Ok(replace(kind, TensorProto::decode(message).map_err(|_| damaged())?)?.map(encode));
    }
    let (mut pieces, mut rest, mut kept_from) = (Vec::new(), message.clone(), 0);
    while rest.has_remaining() {
        let start = message.len() - rest.len();
        let (number, contents) = next_field(&mut rest).ok_or_else(damaged)?;
        if let Some(inner) = kind.of_field(number)
            && let Some(rewritten) = rewrite(inner, contents, replace)?
        {
            pieces.push(message.slice(kept_from..start));
            pieces.extend(field(number, rewritten));
            kept_from = message.len() - rest.len();
        }
    }
    Ok((!pieces.is_empty()).then(|| pieces.into_iter().chain([message.slice(kept_from..)]).collect()))
}

/// A field's number, and its contents unless it is a varint.
fn next_field(rest: &mut Bytes) -> Option<(usize, Bytes)> {
    let key = varint(&mut *rest).ok()?;
    let length = match key & 7 {
        0 => varint(&mut *rest).map(|_| 0).ok()?,
        1 => 8,
        DELIMITED => varint(&mut *rest).ok()?,
        5 => 4,
        _ => return None,
    };
    (length <= rest.len()).then(|| (key >> 3, rest.split_to(length)))
}

fn field(number: usize, contents: Vec<Bytes>) -> impl Iterator<Item = Bytes> {
    let mut head = Vec::new();
    for value in [number << 3 | DELIMITED, length(&contents)] {
        put_varint(value, &mut head).expect("a vector grows");
    }
    [head.into()].into_iter().chain(contents)
}

/// The tensor's message, with no copy of its raw data.
fn encode(mut tensor: TensorProto) -> Vec<Bytes> {
    let data = std::mem::take(&mut tensor.raw_data);
    let data = (!tensor.is_external()).then(|| field(RAW_DATA, vec![data]));
    [tensor.encode_to_vec().into()].into_iter().chain(data.into_iter().flatten()).collect()
}

pub(crate) fn length(pieces: &[Bytes]) -> usize {
    pieces.iter().map(Bytes::len).sum()
}
