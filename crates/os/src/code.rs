//! Memory for machine code, which is never writable and executable at once.

#[cfg(any(target_os = "linux", target_os = "android"))]
#[path = "code/linux.rs"]
mod kernel;
#[cfg(target_vendor = "apple")]
#[path = "code/apple.rs"]
mod kernel;
#[cfg_attr(unix, path = "code/unix.rs")]
#[cfg_attr(windows, path = "code/windows.rs")]
pub(crate) mod system;

use std::ops::Range;
use std::ptr::NonNull;
use std::{io, slice};

pub use system::{page_bytes, prepare_stack};

/// Whether this system's own libraries are ELF, so that its loader, debuggers and profilers read kernels.
pub const LOADS_ELF: bool = cfg!(any(target_os = "linux", target_os = "android"));

/// What may be done with a page, besides reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// Nothing.
    Read,
    /// Writing.
    Write,
    /// Running it.
    Execute,
}

/// Pages of this process's own, which are freed with this.
pub struct Pages {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it owns the pages, and gives out only their address.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// Pages with these protections, in order, once `fill` has written over their zeros. It sees them
    /// at their final address. Its error is the inner one.
    pub fn new<E>(
        protections: &[Protection],
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> io::Result<Result<Self, E>> {
        let page = page_bytes();
        let bytes = protections.len().checked_mul(page).ok_or(io::ErrorKind::OutOfMemory)?;
        let pages = Self { start: system::allocate(bytes)?, bytes };
        // SAFETY: they are new, zero and writable.
        if let Err(error) = fill(unsafe { slice::from_raw_parts_mut(pages.start.as_ptr(), bytes) }) {
            return Ok(Err(error));
        }
        let mut range = 0..0;
        for run in protections.chunk_by(PartialEq::eq) {
            range = range.end..range.end + run.len() * page;
            // SAFETY: these are whole pages of ours, which nothing borrows.
            unsafe { system::protect(pages.part(range.clone()), run[0]) }?;
        }
        Ok(Ok(pages))
    }

    /// The address of the first page.
    pub fn start(&self) -> *const u8 {
        self.start.as_ptr()
    }

    fn part(&self, range: Range<usize>) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.start.as_ptr().wrapping_add(range.start), range.len())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is all that was allocated, and whoever runs code in it keeps it.
        unsafe { system::free(self.part(0..self.bytes)) }
    }
}
