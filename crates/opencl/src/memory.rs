//! Device, shared and pinned memory.

use std::ptr::{NonNull, null, null_mut};
use std::sync::Arc;

use precast_artifact::ALIGNMENT;
use precast_device::Scope;
use precast_gpu::{ApiError, Handle, Memory};

use crate::object::Object;
use crate::sys::*;
use crate::{Context, OpenCl};

/// A buffer that stays mapped, which is how OpenCL pins host memory. Copies take its address.
struct Mapping {
    host: Handle,
    buffer: Object,
    context: Arc<Context>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (cl, queue) = (self.context.adapter.cl, self.context.mapper.handle);
        // SAFETY: it was mapped at this address, and nothing uses it any more.
        unsafe {
            cl.clEnqueueUnmapMemObject(queue, self.buffer.handle, self.host, 0, null(), null_mut()).ok();
            cl.clFinish(queue).ok();
        }
    }
}

/// Shared virtual memory.
struct Shared {
    host: Handle,
    context: Arc<Context>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: it came from `clSVMAlloc`, and nothing uses it any more.
        unsafe { self.context.adapter.cl.clSVMFree(self.context.object.handle, self.host) }.ok();
    }
}

impl OpenCl {
    pub(crate) fn memory(&self, bytes: usize, scope: Scope) -> Result<Memory, ApiError> {
        let (cl, context) = (self.0.adapter.cl, self.0.object.handle);
        let buffer = |flags, host| {
            // SAFETY: `host` is null, or as long as the buffer and outlives it.
            unsafe {
                let buffer = cl.clCreateBuffer(context, CL_MEM_READ_WRITE | flags, bytes, host)?;
                Ok(Object::new(cl, buffer, Loader::clReleaseMemObject))
            }
        };
        match scope {
            Scope::Device => {
                let buffer = buffer(0, Handle::NULL)?;
                Ok(Memory { handle: Some(buffer.handle), host: None, owner: Box::new(buffer) })
            }
            Scope::Shared if self.0.adapter.shares_memory => {
                let flags = CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER;
                // SAFETY: the device has this kind of memory.
                let host = unsafe { cl.clSVMAlloc(context, flags, bytes, ALIGNMENT as u32) }?;
                let refused = || ApiError::new("clSVMAlloc", CL_MEM_OBJECT_ALLOCATION_FAILURE, RESULTS);
                let address = NonNull::new(host.0.cast()).ok_or_else(refused)?;
                let shared = Shared { host, context: self.0.clone() };
                let buffer = buffer(CL_MEM_USE_HOST_PTR, host)?;
                Ok(Memory {
                    handle: Some(buffer.handle),
                    host: Some(address),
                    owner: Box::new((buffer, shared)),
                })
            }
            Scope::Shared | Scope::Pinned => {
                let buffer = buffer(CL_MEM_ALLOC_HOST_PTR, Handle::NULL)?;
                let (queue, flags) = (self.0.mapper.handle, CL_MAP_READ | CL_MAP_WRITE);
                // SAFETY: the range is the whole buffer.
                let host = unsafe {
                    cl.clEnqueueMapBuffer(queue, buffer.handle, 1, flags, 0, bytes, 0, null(), null_mut())
                }?;
                let owner = Box::new(Mapping { host, buffer, context: self.0.clone() });
                Ok(Memory { handle: None, host: NonNull::new(host.0.cast()), owner })
            }
        }
    }
}
