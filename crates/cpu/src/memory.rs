//! Allocates host memory, with a refusal as an error.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Arc;

use bytes::Bytes;
use precast_artifact::ALIGNMENT;
use precast_device::{Buffer, DeviceError, Location, Result};
use precast_os::huge_pages::{HUGE_PAGE_BYTES, HugePages};
use precast_os::memory::Pages;

/// From this size on memory is mapped, so that pages which are never used cost nothing.
const LEAST_MAPPED_BYTES: usize = 64 << 10;

struct HeapBlock(NonNull<u8>, Layout);

// SAFETY: the block owns its memory, and does nothing with it but free it.
unsafe impl Send for HeapBlock {}
// SAFETY: as above.
unsafe impl Sync for HeapBlock {}

impl Drop for HeapBlock {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
    }
}

/// Zeroed memory.
pub fn allocate(bytes: usize, alignment: usize) -> Result<Buffer> {
    let layout =
        Layout::from_size_align(bytes.max(1), alignment.max(ALIGNMENT)).map(|layout| layout.pad_to_align());
    let buffer = match layout {
        Ok(layout) if layout.size() < LEAST_MAPPED_BYTES => from_heap(layout),
        Ok(layout) => from_mapping(layout),
        Err(_) => Err("that is more than can be addressed".to_owned()),
    };
    buffer.map(|buffer| buffer.slice(0, bytes)).map_err(|reason| DeviceError::OutOfMemory { bytes, reason })
}

fn from_heap(layout: Layout) -> Result<Buffer, String> {
    // SAFETY: the size is not 0.
    let address = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or("the heap is full")?;
    // SAFETY: the block owns these bytes, which are zero.
    Ok(unsafe { Buffer::new(Arc::new(HeapBlock(address, layout)), layout.size(), Some(address)) })
}

fn from_mapping(layout: Layout) -> Result<Buffer, String> {
    // Only whole huge pages are asked for, so that rounding adds nothing to the resident size.
    let huge = layout.size() / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    let alignment = if huge > 0 { layout.align().max(HUGE_PAGE_BYTES) } else { layout.align() };
    let mut map = Pages::new(layout.size() + alignment).map_err(|error| error.to_string())?;
    let skipped = map.as_ptr().addr().wrapping_neg() % alignment;
    if huge > 0 {
        HugePages::of(&map[skipped..][..huge]);
    }
    let address = NonNull::from(&mut map[skipped..]).cast();
    // SAFETY: the mapping owns these bytes, which are zero and do not move with it.
    Ok(unsafe { Buffer::new(Arc::new(map), layout.size(), Some(address)) })
}

/// A buffer that holds `data`, and is `data` itself where that is aligned.
pub fn constant(data: Bytes) -> Result<Buffer> {
    if !data.is_empty() && data.as_ptr().addr().is_multiple_of(ALIGNMENT) {
        let (address, len) = (NonNull::from(&data[..]).cast(), data.len());
        // SAFETY: `data` owns these bytes, which do not move with it.
        return Ok(unsafe { Buffer::new(Arc::new(data), len, Some(address)) });
    }
    let buffer = allocate(data.len(), ALIGNMENT)?;
    // SAFETY: the buffer is new and long enough.
    unsafe { address(&buffer).copy_from_nonoverlapping(data.as_ptr(), data.len()) };
    Ok(buffer)
}

/// The address of a buffer of the host's, and a dangling one for an empty slot.
#[inline]
pub fn address(buffer: &Buffer) -> *mut u8 {
    buffer.host_address().unwrap_or(NonNull::dangling()).as_ptr()
}

/// The address of a location among the slots of a list.
#[inline]
pub fn resolve(slots: &[Buffer], location: &Location) -> *mut u8 {
    address(&slots[location.slot]).wrapping_add(location.offset)
}
