//! Device, shared and pinned memory, all of which kernels and copies take by address.

use std::ptr::NonNull;
use std::sync::Arc;

use precast_artifact::ALIGNMENT;
use precast_device::Scope;
use precast_gpu::bindings::one;
use precast_gpu::{ApiError, Handle, Memory};

use crate::LevelZero;
use crate::object::Object;

struct Allocation {
    address: Handle,
    context: Arc<Object>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this does not wait for the device, but a submission holds all the memory that it uses.
        unsafe { self.context.ze.zeMemFree(self.context.handle, self.address) }.ok();
    }
}

impl LevelZero {
    pub(crate) fn memory(&self, bytes: usize, scope: Scope) -> Result<Memory, ApiError> {
        let (ze, context, device) = (self.context.ze, self.context.handle, self.adapter.device);
        let (near, far) = (&Default::default(), &Default::default());
        // SAFETY: the device is of the context's driver.
        let address = one(|out| unsafe {
            match scope {
                Scope::Device => ze.zeMemAllocDevice(context, far, bytes, ALIGNMENT, device, out),
                Scope::Shared => ze.zeMemAllocShared(context, far, near, bytes, ALIGNMENT, device, out),
                Scope::Pinned => ze.zeMemAllocHost(context, near, bytes, ALIGNMENT, out),
            }
        })?;
        Ok(Memory {
            handle: Some(address),
            host: NonNull::new(address.0.cast()).filter(|_| scope != Scope::Device),
            owner: Box::new(Allocation { address, context: self.context.clone() }),
        })
    }
}
