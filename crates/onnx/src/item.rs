//! What a name of an ONNX graph stands for, which may be more than the graph IR has types for.

use precast_graph::{Builder, Value};
use precast_tensor::{DType, Size};

use crate::error::Result;
use crate::sequence::Sequence;

/// An optional that is known to hold something is that thing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Item {
    Tensor(Value),
    Sequence(Sequence),
    /// A tensor or a sequence of the [codes](crate::strings) of strings.
    Strings(Box<Item>),
    /// An optional that holds the item where the size is 1. Where that is 0, the item is a placeholder.
    Optional(Size, Box<Item>),
    /// An omitted input, or an optional that is known to be empty.
    Absent,
}

impl Item {
    /// This tensor or sequence as one of `dtype`, of which it has the codes if that is a string.
    pub fn of_type(self, dtype: DType) -> Self {
        if dtype == DType::String { Self::Strings(self.into()) } else { self }
    }

    /// What it holds, if it is an optional. A run in which that is nothing fails.
    pub fn present(self, g: &mut Builder) -> Result<Self> {
        let Self::Optional(is_present, held) = self else { return Ok(self) };
        g.require_equal(is_present, 1, "the optional is empty")?;
        Ok(*held)
    }
}

/// The type in which the graph has elements of `dtype`.
pub(crate) fn stored(dtype: DType) -> DType {
    if dtype == DType::String { DType::I32 } else { dtype }
}
