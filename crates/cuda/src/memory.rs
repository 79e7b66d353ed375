//! Device and pinned memory. The host and every card share one space of addresses.

use std::ptr::NonNull;
use std::sync::Arc;

use precast_device::Scope;
use precast_gpu::{ApiError, Handle, Memory};

use crate::context::{Context, Object};
use crate::sys::*;

impl Context {
    pub fn device_memory(self: &Arc<Self>, bytes: usize) -> Result<Object, ApiError> {
        // SAFETY: the two calls are a pair.
        unsafe { self.object(|cu, out| cu.cuMemAlloc_v2(out, bytes), Loader::cuMemFree_v2) }
    }

    fn pinned_memory(self: &Arc<Self>, bytes: usize) -> Result<Object, ApiError> {
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the two calls are a pair.
        unsafe { self.object(|cu, out| cu.cuMemHostAlloc(out, bytes, flags), Loader::cuMemFreeHost) }
    }

    /// Whether `address` is in this card's own memory, whoever allocated it.
    pub fn has_address(&self, address: Handle) -> Result<bool, ApiError> {
        let mut names = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
        let (mut kind, mut ordinal) = (0, 0);
        let mut values = [&raw mut kind, &raw mut ordinal];
        // SAFETY: both attributes are 32 bits long.
        self.enter(|cu| unsafe {
            cu.cuPointerGetAttributes(2, names.as_mut_ptr(), values.as_mut_ptr(), address)
        })?;
        Ok(kind == CU_MEMORYTYPE_DEVICE && ordinal == self.adapter.ordinal as u32)
    }

    /// Shared memory is pinned memory that kernels are bound to, across the bus. It is not managed
    /// memory, of which too much can hang a card.
    pub fn memory(self: &Arc<Self>, bytes: usize, scope: Scope) -> Result<Memory, ApiError> {
        let object =
            if scope == Scope::Device { self.device_memory(bytes) } else { self.pinned_memory(bytes) }?;
        Ok(Memory {
            handle: (scope != Scope::Pinned).then_some(object.handle),
            host: NonNull::new(object.handle.0.cast()).filter(|_| scope != Scope::Device),
            owner: Box::new(object),
        })
    }
}
