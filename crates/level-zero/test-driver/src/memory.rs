//! Allocations, each backed by shared memory of the OpenCL device.

use precast_device::Scope;
use precast_gpu::{Api, Handle, Memory};
use precast_level_zero::sys::*;

use crate::devices::Device;
use crate::state::{Failure, Outcome, State, require};

/// Device memory has addresses from here on, which no process can map, and each its own 4 GiB.
const DEVICE_ADDRESSES: usize = 1 << 63;

/// What new memory holds, so that a program that counts on zeros is found out.
const POISON: u8 = 0xcd;

pub struct Allocation {
    pub backing: Memory,
    bytes: usize,
    /// The device whose own memory it is, unless the host has it too.
    home: Option<&'static Device>,
}

/// A range of an allocation.
#[derive(Clone, Copy)]
pub struct Span {
    pub allocation: Handle,
    pub offset: usize,
    pub bytes: usize,
}

impl Span {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.allocation == other.allocation
            && self.offset < other.offset + other.bytes
            && other.offset < self.offset + self.bytes
    }
}

impl State {
    fn allocate(
        &mut self,
        context: Handle,
        bytes: usize,
        alignment: usize,
        home: Option<&'static Device>,
    ) -> Outcome<Handle> {
        self.zeContextGetStatus(context)?;
        let engine = self.engine()?;
        if !(1..=engine.properties.allocation_bytes.min(4 << 30)).contains(&bytes) {
            return Err(Failure::Result(ZE_RESULT_ERROR_UNSUPPORTED_SIZE));
        } else if alignment > precast_artifact::ALIGNMENT {
            return Err(Failure::Result(ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT));
        }
        let backing = engine.cl.allocate(bytes, Scope::Shared).ok().filter(|memory| memory.handle.is_some());
        let backing = backing.ok_or(Failure::Result(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY))?;
        let host = backing.host.expect("the host reaches shared memory").as_ptr();
        // SAFETY: it is new, and as long as that.
        unsafe { host.write_bytes(POISON, bytes) };
        let allocation = self.create(context, Allocation { backing, bytes, home });
        let own = Handle::NULL.offset(DEVICE_ADDRESSES | allocation.0.addr() << 24);
        let address = if home.is_some() { own } else { Handle(host.cast()) };
        self.addresses.insert(address.0.addr(), allocation);
        Ok(address)
    }

    /// The `bytes` at an address, or with none all the rest, which `user` must be able to reach.
    pub fn span(
        &mut self,
        address: Handle,
        bytes: Option<usize>,
        context: Handle,
        user: &Device,
    ) -> Outcome<Span> {
        let unknown =
            || Failure::Violation("use after free, or of memory that no driver allocated".to_owned());
        let (&start, &allocation) =
            self.addresses.range(..=address.0.addr()).next_back().ok_or_else(unknown)?;
        let (offset, &mut Allocation { bytes: whole, home, .. }) =
            (address.0.addr() - start, self.get(allocation)?);
        let rest = whole.checked_sub(offset).filter(|&rest| rest > 0).ok_or_else(unknown)?;
        require(bytes.is_none_or(|bytes| bytes <= rest), "a range goes past the end of its allocation")?;
        require(self.parent(allocation) == context, "the memory is another context's")?;
        require(home.is_none_or(|home| user.reaches(home)), "the memory is out of the device's reach")?;
        Ok(Span { allocation, offset, bytes: bytes.unwrap_or(rest) })
    }

    /// Where the bytes of a span really are.
    pub fn bytes_of(&mut self, span: &Span) -> Outcome<*mut u8> {
        let host = self.get::<Allocation>(span.allocation)?.backing.host;
        Ok(host.expect("the host reaches shared memory").as_ptr().wrapping_add(span.offset))
    }

    pub fn zeMemAllocDevice(
        &mut self,
        context: Handle,
        _: &ze_device_mem_alloc_desc_t,
        bytes: usize,
        alignment: usize,
        device: Handle,
        out: &mut Handle,
    ) -> Outcome {
        let home = self.device_in(context, device)?;
        self.allocate(context, bytes, alignment, Some(home)).map(|address| *out = address)
    }

    pub fn zeMemAllocShared(
        &mut self,
        context: Handle,
        _: &ze_device_mem_alloc_desc_t,
        host: &ze_host_mem_alloc_desc_t,
        bytes: usize,
        alignment: usize,
        device: Handle,
        out: &mut Handle,
    ) -> Outcome {
        self.device_in(context, device)?;
        self.zeMemAllocHost(context, host, bytes, alignment, out)
    }

    pub fn zeMemAllocHost(
        &mut self,
        context: Handle,
        _: &ze_host_mem_alloc_desc_t,
        bytes: usize,
        alignment: usize,
        out: &mut Handle,
    ) -> Outcome {
        self.allocate(context, bytes, alignment, None).map(|address| *out = address)
    }

    pub fn zeMemFree(&mut self, context: Handle, address: Handle) -> Outcome {
        let allocation = self.addresses.get(&address.0.addr()).copied().unwrap_or(Handle::NULL);
        require(self.parent(allocation) == context, "the context has no allocation that starts there")?;
        self.destroy::<Allocation>(allocation)?;
        self.addresses.remove(&address.0.addr());
        Ok(())
    }
}
