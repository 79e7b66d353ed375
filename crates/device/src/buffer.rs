//! Handles to memory, on a device or on the host.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

/// Where an allocation lies, and so who can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The device's own memory, which the host may be able to reach only by copies.
    Device,
    /// Memory that both kernels and the host address directly.
    Shared,
    /// Host memory that the device copies to and from at full speed.
    Pinned,
}

/// A range of an allocation, or of borrowed host memory. Clones and slices keep an allocation alive.
#[derive(Clone, Default)]
pub struct Buffer {
    allocation: Option<Arc<dyn Any + Send + Sync>>,
    offset: usize,
    len: usize,
    host: Option<NonNull<u8>>,
}

// SAFETY: a buffer only carries an address. Every use of it is `unsafe`, and answers for races.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// The whole of a device's allocation, which is freed when `allocation` is dropped.
    ///
    /// # Safety
    /// `host`, if given, must address `len` initialised bytes for as long as `allocation` lives.
    pub unsafe fn new(allocation: Arc<dyn Any + Send + Sync>, len: usize, host: Option<NonNull<u8>>) -> Self {
        Self { allocation: Some(allocation), offset: 0, len, host }
    }

    /// Host memory to be read. It must outlast the work that names it.
    pub fn borrowed(bytes: &[u8]) -> Self {
        Self { allocation: None, offset: 0, len: bytes.len(), host: Some(NonNull::from(bytes).cast()) }
    }

    /// Host memory to be written. It must outlast the work that names it, and be left alone till then.
    pub fn borrowed_mut(bytes: &mut [u8]) -> Self {
        Self { allocation: None, offset: 0, len: bytes.len(), host: Some(NonNull::from(bytes).cast()) }
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The `len` bytes from `offset` on.
    ///
    /// # Panics
    /// If they reach past the end.
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "a slice reaches past the end of its buffer");
        let host = self.host.and_then(|host| NonNull::new(host.as_ptr().wrapping_add(offset)));
        Self { allocation: self.allocation.clone(), offset: self.offset + offset, len, host }
    }

    /// The address of the first byte, if the host can reach it.
    #[inline]
    pub fn host_address(&self) -> Option<NonNull<u8>> {
        self.host
    }

    /// Whether this is host memory that no device allocated.
    #[inline]
    pub fn is_borrowed(&self) -> bool {
        self.allocation.is_none()
    }

    /// The allocation, if it is of the type that the calling device makes.
    pub fn allocation<T: Any>(&self) -> Option<&T> {
        self.allocation.as_ref()?.downcast_ref()
    }

    /// The distance from the start of the allocation.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} bytes)", self.len)
    }
}
