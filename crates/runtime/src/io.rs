//! The tensors that a caller lends to a run.

use std::marker::PhantomData;

use bytes::Bytes;
use precast_device::{Buffer, Device};
use precast_tensor::{DType, Element, Tensor};

/// A dense row-major input. The CPU reads it in place, unless it is misaligned for its type.
#[derive(Clone, Debug)]
pub struct Input<'a> {
    pub(crate) name: &'a str,
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    /// If borrowed, then for `'a`.
    pub(crate) data: Buffer,
    pub(crate) owner: Owner<'a>,
}

/// What keeps an input's memory, and so what a run that outlasts the borrow must do.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner<'a> {
    /// A tensor, whose data can be shared.
    Tensor(&'a Bytes),
    /// The caller, on the host.
    Host(&'a [u8]),
    /// The caller, on the device of this name.
    Device(&'a str),
}

impl<'a> Input<'a> {
    /// A tensor as the input called `name`.
    pub fn new(name: &'a str, tensor: &'a Tensor) -> Self {
        let owner = Owner::Tensor(tensor.bytes());
        Self { owner, ..Self::from_bytes(name, tensor.dtype(), tensor.shape(), tensor.bytes()) }
    }

    /// An input made of `values`.
    pub fn from_slice<T: Element>(name: &'a str, shape: &'a [usize], values: &'a [T]) -> Self {
        Self::from_bytes(name, T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// An input made of little-endian elements.
    pub fn from_bytes(name: &'a str, dtype: DType, shape: &'a [usize], data: &'a [u8]) -> Self {
        Self { name, dtype, shape, data: Buffer::borrowed(data), owner: Owner::Host(data) }
    }

    /// An input that is already on a device. A run on any other refuses it.
    ///
    /// # Safety
    /// `data` must be memory of `device` that nothing writes during the run.
    #[allow(unsafe_code)]
    pub unsafe fn on_device(
        name: &'a str,
        dtype: DType,
        shape: &'a [usize],
        device: &'a dyn Device,
        data: Buffer,
    ) -> Self {
        Self { name, dtype, shape, data, owner: Owner::Device(&device.attributes().name) }
    }

    /// The name of the device that it is on, unless that is the host.
    pub(crate) fn device(&self) -> Option<&'a str> {
        if let Owner::Device(name) = self.owner { Some(name) } else { None }
    }

    /// The name that it is given for.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// Its element type and its shape.
    pub fn ty(&self) -> (DType, &'a [usize]) {
        (self.dtype, self.shape)
    }

    /// Its elements, unless they are on a device.
    pub fn bytes(&self) -> Option<&'a [u8]> {
        match self.owner {
            Owner::Tensor(bytes) => Some(bytes),
            Owner::Host(bytes) => Some(bytes),
            Owner::Device(_) => None,
        }
    }
}

/// The caller's buffer for an output, which is written at its start. The CPU computes straight into it, unless it
/// is misaligned for its type or the output's size is known only during the run.
#[derive(Debug)]
pub struct Output<'a> {
    pub(crate) name: &'a str,
    /// The type that the caller expects, if it has said.
    pub(crate) dtype: Option<DType>,
    pub(crate) buffer: Buffer,
    /// The name of the device that `buffer` is on, unless that is the host.
    pub(crate) device: Option<&'a str>,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Output<'a> {
    /// A buffer for the output called `name`, whose elements must be of type `T`.
    pub fn from_slice<T: Element>(name: &'a str, buffer: &'a mut [T]) -> Self {
        Self { dtype: Some(T::DTYPE), ..Self::from_bytes(name, bytemuck::cast_slice_mut(buffer)) }
    }

    /// A buffer for an output of any type.
    pub fn from_bytes(name: &'a str, buffer: &'a mut [u8]) -> Self {
        Self { name, dtype: None, buffer: Buffer::borrowed_mut(buffer), device: None, borrow: PhantomData }
    }

    /// A buffer for an output that is to stay on a device. A run on any other refuses it.
    ///
    /// # Safety
    /// `buffer` must be writable memory of `device` that nothing else touches during the run.
    #[allow(unsafe_code)]
    pub unsafe fn on_device(name: &'a str, device: &'a dyn Device, buffer: Buffer) -> Self {
        Self { name, dtype: None, buffer, device: Some(&device.attributes().name), borrow: PhantomData }
    }
}
