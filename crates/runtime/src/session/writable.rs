//! An output in host memory that only its holder can reach.
#![allow(unsafe_code)]

use bytes::Bytes;
use precast_device::PooledBuffer;
use precast_tensor::{DType, Tensor};

/// A dense row-major output that may still be written, for handing to C or NumPy. A [`Tensor`] may
/// not be, since its clones share its data. When it is dropped, its memory serves a later run.
pub struct WritableTensor {
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
    pub(super) elements: Elements,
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
        self.elements.as_ref()
    }

    /// The elements' bytes, to be changed.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the buffer is at least as long, and is reached only through this tensor.
        unsafe { std::slice::from_raw_parts_mut(self.elements.start(), self.elements.1) }
    }

    /// The address of the elements, which stays good when this is moved, until it is dropped or
    /// made a [`Tensor`].
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.elements.start()
    }
}

impl From<WritableTensor> for Tensor {
    fn from(WritableTensor { dtype, shape, elements }: WritableTensor) -> Self {
        Self::from_bytes(dtype, shape, Bytes::from_owner(elements))
            .expect("the length was found from the shape")
    }
}
