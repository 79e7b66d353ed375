//! Allocations, and how a device can get at any buffer that it is given.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use precast_artifact::ALIGNMENT;
use precast_device::{Buffer, Device, DeviceError, ForeignStream, Result, Scope};

use crate::hardware::Hardware;
use crate::{Address, Api, Handle, Memory};

/// A GPU of any API.
pub trait AnyHardware: Any + Send + Sync {
    fn device(self: Arc<Self>) -> Arc<dyn Device>;

    /// Waits for the work that another library's stream has now. A failure is that library's to report.
    fn wait_for(&self, stream: ForeignStream);
}

impl<A: Api> AnyHardware for Hardware<A> {
    fn device(self: Arc<Self>) -> Arc<dyn Device> {
        (self.as_device)(self)
    }

    fn wait_for(&self, stream: ForeignStream) {
        if let Ok(Some(fence)) = self.api.fence_of(stream) {
            self.api.wait(&fence, None).ok();
        }
    }
}

/// The stream on which others may be using an allocation, or 0.
#[derive(Default)]
pub struct Sharing(AtomicUsize);

impl Sharing {
    pub fn add(&self, stream: ForeignStream) {
        if self.0.compare_exchange(0, stream.raw(), Relaxed, Relaxed).is_err_and(|raw| raw != stream.raw()) {
            self.0.store(ForeignStream::ANY.raw(), Relaxed);
        }
    }

    pub fn stream(&self) -> Option<ForeignStream> {
        let raw = self.0.load(Relaxed);
        // SAFETY: it was one when it was added.
        (raw != 0).then(|| unsafe { ForeignStream::from_raw(raw) })
    }
}

pub struct Allocation {
    /// Drivers give a freed allocation's handle to the next, but this number is never used again.
    pub serial: u64,
    pub memory: Memory,
    pub sharing: Sharing,
    pub hardware: Arc<dyn AnyHardware>,
}

impl Allocation {
    /// Its device, if that is of this API.
    pub fn hardware<A: Api>(&self) -> Option<Arc<Hardware<A>>> {
        (self.hardware.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }
}

/// How a device copies to or from a buffer.
pub enum Route {
    /// By its own commands.
    Direct(Address),
    /// Through pinned memory of its own.
    Staged,
    /// Through the host, with the help of the device that has it.
    Relayed(Arc<dyn Device>),
}

/// A buffer as kernels are given it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Binding {
    pub serial: u64,
    pub handle: Handle,
    pub offset: usize,
}

impl Binding {
    pub fn address(&self, offset: usize) -> Address {
        Address::Device(self.handle, self.offset + offset)
    }
}

impl<A: Api> Hardware<A> {
    pub fn allocate(self: &Arc<Self>, bytes: usize, alignment: usize, scope: Scope) -> Result<Buffer> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        // Only the host sees addresses, and OpenCL may map a buffer at any.
        let slack = if scope == Scope::Device { 0 } else { alignment - 1 };
        let (limit, padded) = (self.properties.allocation_bytes, bytes.max(ALIGNMENT).saturating_add(slack));
        if padded > limit {
            let name = &self.attributes.name;
            let reason = format!("{}: one allocation on {name} can have {limit}", A::TOO_LARGE);
            return Err(DeviceError::OutOfMemory { bytes, reason });
        }
        let memory = self.api.allocate(padded.next_multiple_of(ALIGNMENT).min(limit), scope)?;
        let host = memory.host;
        let serial = SERIAL.fetch_add(1, Relaxed);
        let allocation = Allocation { serial, memory, sharing: Sharing::default(), hardware: self.clone() };
        // SAFETY: the memory is as long as that, and lives as long as `allocation`.
        let whole = unsafe { Buffer::new(Arc::new(allocation), padded, host) };
        Ok(whole.slice(host.map_or(0, |host| host.align_offset(alignment)), bytes))
    }

    fn owns(&self, allocation: &Allocation) -> bool {
        std::ptr::addr_eq(Arc::as_ptr(&allocation.hardware), self)
    }

    /// A buffer that its kernels can use where it is.
    pub fn binding(&self, buffer: &Buffer) -> Option<Binding> {
        let allocation = buffer.allocation::<Allocation>().filter(|allocation| self.owns(allocation))?;
        Some(Binding {
            serial: allocation.serial,
            handle: allocation.memory.handle?,
            offset: buffer.offset(),
        })
    }

    pub fn route(&self, buffer: &Buffer) -> Result<Route> {
        let host = buffer.host_address().map(NonNull::as_ptr);
        let Some(allocation) = buffer.allocation::<Allocation>() else {
            return host.map(|_| Route::Staged).ok_or_else(|| DeviceError::foreign("buffer"));
        };
        let is_peer = || allocation.hardware::<A>().is_some_and(|peer| self.api.reaches(&peer.api));
        Ok(match (allocation.memory.handle, host) {
            (None, Some(host)) if self.owns(allocation) => Route::Direct(Address::Host(Handle(host.cast()))),
            (Some(handle), _) if self.owns(allocation) => {
                Route::Direct(Address::Device(handle, buffer.offset()))
            }
            (_, Some(_)) => Route::Staged,
            (Some(handle), None) if is_peer() => Route::Direct(Address::Peer(handle, buffer.offset())),
            (_, None) => Route::Relayed(allocation.hardware.clone().device()),
        })
    }
}
