//! An output in host memory that only its holder can reach.
#![allow(unsafe_code)]

use bytes::Bytes;
use precast_device::PooledBuffer;
use precast_tensor::{DType, Tensor};

/// A dense row-major output that may still be written, for handing to C or NumPy. A [`Tensor`] may
/// not be, since its clones share its data. When it is dropped, its memory serves a later run.
pub struct WritableTensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Data,
}

enum Data {
    Numbers(Elements),
    /// That of strings, a sequence or an empty optional, which writing could only spoil.
    Compound(Bytes),
}

/// The start of a pooled buffer of pinned memory, which no work names any more, and its length.
pub(super) struct Elements(pub PooledBuffer, pub usize);

impl Elements {
    fn start(&self) -> *mut u8 {
        self.0.host_address().expect("the host can reach pinned memory").as_ptr()
    }
}

impl AsRef<[u8]> for Elements {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the buffer keeps the memory alive, and from anyone who would write it.
        let whole = unsafe { std::slice::from_raw_parts(self.start(), self.0.len()) };
        &whole[..self.1]
    }
}

impl WritableTensor {
    pub(super) fn new(dtype: DType, shape: Vec<usize>, elements: Elements) -> Self {
        Self { dtype, shape, data: Data::Numbers(elements) }
    }

    pub(super) fn compound(tensor: Tensor) -> Self {
        Self {
            dtype: tensor.dtype(),
            shape: tensor.shape().into(),
            data: Data::Compound(tensor.bytes().clone()),
        }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Numbers(elements) => elements.as_ref(),
            Data::Compound(bytes) => bytes,
        }
    }

    /// The elements' bytes, to be changed. There are none unless the elements are numbers.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let Data::Numbers(elements) = &self.data else { return &mut [] };
        // SAFETY: the buffer is at least as long, and is reached only through this tensor.
        unsafe { std::slice::from_raw_parts_mut(elements.start(), elements.1) }
    }

    /// The address of the elements, which stays good when this is moved, until it is dropped or
    /// made a [`Tensor`].
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        match &self.data {
            Data::Numbers(elements) => elements.start(),
            Data::Compound(_) => std::ptr::dangling_mut(),
        }
    }
}

impl From<WritableTensor> for Tensor {
    fn from(WritableTensor { dtype, shape, data }: WritableTensor) -> Self {
        let bytes = match data {
            Data::Numbers(elements) => Bytes::from_owner(elements),
            Data::Compound(bytes) => bytes,
        };
        Self::from_bytes(dtype, shape, bytes).expect("the length was found from the shape")
    }
}
