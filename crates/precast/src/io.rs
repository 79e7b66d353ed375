//! A model's inputs and outputs: as it declares them, and as a caller lends them to a run.

use std::slice;

use precast_artifact::{Declaration, Extent};
#[cfg(feature = "compiler")]
use precast_driver::{Declared, Dimension};

use crate::{DType, DeviceBuffer, Element, Tensor};

/// An input or output, as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<Dim>,
    /// Another name that runs accept for it, where a TFLite signature and the tensor have one each.
    pub alias: Option<String>,
    /// Whether it is a [sequence](Tensor::sequence). The type and the shape are then those of its elements.
    pub is_sequence: bool,
    /// Whether it may be [absent](Tensor::absent).
    pub is_optional: bool,
}

/// The declared size of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// The same in every run.
    Fixed(usize),
    /// Decided by each run's inputs: a name such as `batch`, or an expression over names.
    Symbolic(String),
    /// Any number of axes, of any sizes: the whole shape of a port whose rank is not declared.
    Axes,
}

impl Port {
    pub(crate) fn new(declared: &Declaration) -> Self {
        let dim = |extent: &Extent| match extent {
            Extent::Fixed(size) => Dim::Fixed(*size),
            Extent::Named(name) => Dim::Symbolic(name.clone()),
        };
        Self {
            name: declared.name.clone(),
            dtype: DType(declared.dtype),
            shape: declared.shape.iter().map(dim).collect(),
            alias: declared.alias.clone(),
            is_sequence: declared.container.sequence,
            is_optional: declared.container.optional,
        }
    }

    /// One that no compile has settled.
    #[cfg(feature = "compiler")]
    pub(crate) fn declared(declared: &Declared) -> Self {
        let Declared { name, alias, dtype, shape, container, .. } = declared;
        let dim = |(axis, dimension): (usize, &Dimension)| match dimension {
            Dimension::Fixed(size) => Dim::Fixed(*size),
            Dimension::Named(name) => Dim::Symbolic(name.clone()),
            Dimension::Open => Dim::Symbolic(format!("{name}.{axis}")),
        };
        Self {
            name: name.clone(),
            dtype: dtype.map_or(DType::F32, DType),
            shape: shape
                .as_ref()
                .map_or(vec![Dim::Axes], |shape| shape.iter().enumerate().map(dim).collect()),
            alias: alias.clone(),
            is_sequence: container.sequence,
            is_optional: container.optional,
        }
    }

    /// The position of the one of `ports` that has this name, or failing that, this alias.
    pub fn position(ports: &[Self], name: &str) -> Option<usize> {
        let by_alias = || ports.iter().position(|port| port.alias.as_deref() == Some(name));
        ports.iter().position(|port| port.name == name).or_else(by_alias)
    }
}

/// A dense row-major tensor, lent to a run as the input of some name. The CPU reads it in place.
#[derive(Clone, Debug)]
#[repr(transparent)]
pub struct Input<'a>(precast_runtime::Input<'a>);

impl<'a> Input<'a> {
    /// `tensor` as the input called `name`.
    pub fn new(name: &'a str, tensor: &'a Tensor) -> Self {
        Self(precast_runtime::Input::new(name, &tensor.0))
    }

    /// An input made of `values`.
    pub fn from_slice<T: Element>(name: &'a str, shape: &'a [usize], values: &'a [T]) -> Self {
        Self(precast_runtime::Input::from_slice(name, shape, values))
    }

    /// An input made of little-endian elements.
    pub fn from_bytes(name: &'a str, dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Self {
        Self(precast_runtime::Input::from_bytes(name, dtype.0, shape, bytes))
    }

    /// An input whose elements are at the start of a buffer on the model's device.
    #[allow(unsafe_code)]
    pub fn on_device(name: &'a str, dtype: DType, shape: &'a [usize], buffer: &'a DeviceBuffer) -> Self {
        let bytes = shape.iter().fold(dtype.bytes(), |bytes, &size| bytes.saturating_mul(size));
        let data = buffer.memory.slice(0, bytes.min(buffer.len()));
        // SAFETY: the borrow keeps anything from writing it.
        Self(unsafe { precast_runtime::Input::on_device(name, dtype.0, shape, &*buffer.device, data) })
    }

    #[cfg(feature = "compiler")]
    pub(crate) fn name(&self) -> &str {
        self.0.name()
    }

    #[allow(unsafe_code)]
    pub(crate) fn inner(all: &[Self]) -> &[precast_runtime::Input<'a>] {
        // SAFETY: this type is transparent.
        unsafe { slice::from_raw_parts(all.as_ptr().cast(), all.len()) }
    }
}

/// The caller's memory for an output, which [`Session::run_into`](crate::Session::run_into) writes
/// at its start.
#[derive(Debug)]
#[repr(transparent)]
pub struct Output<'a>(precast_runtime::Output<'a>);

impl<'a> Output<'a> {
    /// Memory for the output called `name`, whose elements must be of type `T`.
    pub fn from_slice<T: Element>(name: &'a str, destination: &'a mut [T]) -> Self {
        Self(precast_runtime::Output::from_slice(name, destination))
    }

    /// Memory for an output of any type.
    pub fn from_bytes(name: &'a str, destination: &'a mut [u8]) -> Self {
        Self(precast_runtime::Output::from_bytes(name, destination))
    }

    /// Memory on the model's device for an output of any type.
    #[allow(unsafe_code)]
    pub fn on_device(name: &'a str, destination: &'a mut DeviceBuffer) -> Self {
        // SAFETY: the borrow keeps anything else from touching it.
        Self(unsafe {
            precast_runtime::Output::on_device(name, &*destination.device, destination.memory.clone())
        })
    }

    #[allow(unsafe_code)]
    pub(crate) fn inner(all: &mut [Self]) -> &mut [precast_runtime::Output<'a>] {
        // SAFETY: this type is transparent.
        unsafe { slice::from_raw_parts_mut(all.as_mut_ptr().cast(), all.len()) }
    }
}
