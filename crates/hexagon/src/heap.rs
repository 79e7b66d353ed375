//! Cuts allocations out of a few large regions, since a remote call can name only 255 buffers.

use std::collections::BTreeMap;
use std::process;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use precast_device::{Buffer, DeviceError, Result};

use crate::link::{Link, Region, Span};

/// Every allocation starts on a whole vector.
const LEAST_ALIGNMENT: usize = 128;

/// What is kept free at the end of a region, because HVX loads a whole vector to use part of one.
const SLACK_BYTES: usize = 4096;

/// The most that a device holds: offsets are signed 32-bit numbers.
pub const MEMORY_BYTES: usize = (2 << 30) - (1 << 20);

/// A region, and what is in use of it.
pub struct Chunk {
    region: Region,
    /// The end of each allocation, by its start.
    used: Mutex<BTreeMap<usize, usize>>,
}

impl Chunk {
    pub fn span(&self) -> Span {
        self.region.span
    }

    /// The first gap that is large enough.
    fn take(self: &Arc<Self>, bytes: usize, alignment: usize) -> Option<Allocation> {
        let (base, limit) = (self.span().start.addr().get(), self.span().bytes - SLACK_BYTES);
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let gaps = [&0].into_iter().chain(used.values()).zip(used.keys().chain([&limit]));
        let aligned =
            |(free, end): (&usize, &usize)| ((base + free).next_multiple_of(alignment) - base, *end);
        let (start, _) = gaps.map(aligned).find(|(start, end)| start + bytes <= *end)?;
        used.insert(start, start + bytes);
        Some(Allocation { chunk: self.clone(), start })
    }
}

/// What is behind a buffer.
pub struct Allocation {
    pub chunk: Arc<Chunk>,
    pub start: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.chunk.used.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.start);
    }
}

/// A device's memory.
pub struct Heap {
    pub link: Box<dyn Link>,
    /// A chunk lasts as long as something is allocated in it, and the first as long as the heap.
    chunks: Mutex<Vec<Weak<Chunk>>>,
    first: OnceLock<Arc<Chunk>>,
    process: u32,
}

impl Heap {
    pub fn new(link: Box<dyn Link>) -> Self {
        Self { link, chunks: Mutex::default(), first: OnceLock::new(), process: process::id() }
    }

    /// Fails in the child of a `fork`, whose regions are no copies: to write there would change the
    /// parent's tensors.
    pub fn check_process(&self) -> Result<()> {
        if self.process == process::id() {
            return Ok(());
        }
        let reason = "its memory belongs to the parent of this process; after a fork, load the model again";
        Err(DeviceError::Failed(reason.to_owned()))
    }

    pub fn allocate(&self, bytes: usize, alignment: usize) -> Result<Buffer> {
        self.check_process()?;
        if bytes.saturating_add(alignment) > MEMORY_BYTES {
            let reason = format!("a Hexagon DSP has 32-bit addresses, and holds at most {MEMORY_BYTES}");
            return Err(DeviceError::OutOfMemory { bytes, reason });
        }
        let (length, alignment) = (bytes.max(size_of::<u64>()), alignment.max(LEAST_ALIGNMENT));
        let mut chunks = self.chunks.lock().unwrap_or_else(PoisonError::into_inner);
        chunks.retain(|chunk| chunk.strong_count() > 0);
        let allocation = match chunks.iter().find_map(|chunk| chunk.upgrade()?.take(length, alignment)) {
            Some(allocation) => allocation,
            None => {
                let region = self.link.region(length + alignment + SLACK_BYTES)?;
                let chunk = Arc::new(Chunk { region, used: Mutex::default() });
                chunks.push(Arc::downgrade(&chunk));
                self.first.get_or_init(|| chunk.clone());
                chunk.take(length, alignment).expect("a new region is as large as was asked")
            }
        };
        // SAFETY: the allocation lies inside its region, which it keeps alive.
        unsafe {
            let address = allocation.chunk.span().start.add(allocation.start);
            Ok(Buffer::new(Arc::new(allocation), bytes, Some(address)))
        }
    }

    /// A new buffer that holds `data`.
    pub fn holding(&self, data: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(data.len(), 1)?;
        // SAFETY: the buffer is new, and as long.
        unsafe { span(&buffer).start.as_ptr().copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(buffer)
    }
}

/// Where the host sees a buffer of a heap, or a borrowed one.
pub fn span(buffer: &Buffer) -> Span {
    Span { start: buffer.host_address().unwrap_or(std::ptr::NonNull::dangling()), bytes: buffer.len() }
}
