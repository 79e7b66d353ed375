//! Memory that other libraries use too, and the order of their work on it and the device's.

use std::sync::Arc;

use precast_artifact::ALIGNMENT;
use precast_device::{Buffer, DeviceError, ForeignStream, Result, Scope};

use crate::hardware::Hardware;
use crate::memory::{Allocation, Sharing};
use crate::{Api, Handle, Memory};

/// The serial number of all that is imported, so that what was recorded for an address serves it again.
const IMPORTED: u64 = u64::MAX;

/// Whoever it was exported to may have let go of it with work still queued.
impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(stream) = self.sharing.stream().filter(|_| self.serial != IMPORTED) {
            self.hardware.wait_for(stream);
        }
    }
}

impl<A: Api> Hardware<A> {
    /// # Safety
    /// As for [`Device::import`](precast_device::Device::import).
    pub unsafe fn import(
        self: &Arc<Self>,
        address: usize,
        bytes: usize,
        stream: ForeignStream,
    ) -> Result<Buffer> {
        // Nothing need lie behind an empty tensor.
        if bytes == 0 {
            return self.allocate(0, ALIGNMENT, Scope::Device);
        }
        let handle = |address| Handle(std::ptr::with_exposed_provenance_mut(address));
        if address.checked_add(bytes).is_none() || !self.api.shares(handle(address))? {
            return Err(DeviceError::foreign_address(address, &self.attributes));
        }
        // An allocation starts on a boundary, so that a buffer's offset shows how it is aligned.
        let offset = address % ALIGNMENT;
        let memory = Memory { handle: Some(handle(address - offset)), host: None, owner: Box::new(()) };
        let sharing = Sharing::default();
        sharing.add(stream);
        let allocation = Allocation { serial: IMPORTED, memory, sharing, hardware: self.clone() };
        // SAFETY: it has no host address.
        Ok(unsafe { Buffer::new(Arc::new(allocation), offset + bytes, None) }.slice(offset, bytes))
    }

    /// As for [`Device::may_outlast`](precast_device::Device::may_outlast).
    pub fn may_outlast(&self, buffer: &Buffer) -> bool {
        self.timeout.is_some() && self.binding(buffer).is_some_and(|binding| binding.serial == IMPORTED)
    }

    pub fn export(&self, buffer: &Buffer, stream: ForeignStream) -> Option<usize> {
        let binding = self.binding(buffer)?;
        let (allocation, address) = (buffer.allocation::<Allocation>()?, binding.address(0).pointer());
        if binding.serial != IMPORTED && !self.api.shares(binding.handle).ok()? {
            return None;
        }
        allocation.sharing.add(stream);
        Some(address.address() as usize)
    }
}

/// Each stream that others may be using any of `buffers` on, once, with its device.
pub fn foreign_streams<A: Api>(buffers: &[Buffer]) -> Vec<(Arc<Hardware<A>>, ForeignStream)> {
    let mut streams: Vec<(Arc<Hardware<A>>, _)> = Vec::new();
    for allocation in buffers.iter().filter_map(Buffer::allocation::<Allocation>) {
        if let Some(stream) = allocation.sharing.stream()
            && let Some(hardware) = allocation.hardware()
            && !streams.iter().any(|known| Arc::ptr_eq(&known.0, &hardware) && known.1 == stream)
        {
            streams.push((hardware, stream));
        }
    }
    streams
}
