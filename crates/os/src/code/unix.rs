//! Pages from `mmap`.

use std::io;
use std::ptr::{self, NonNull};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

use super::{Protection, kernel};

/// The size of a page, which on Arm is often 16 KiB, and may be 64 KiB.
pub fn page_bytes() -> usize {
    rustix::param::page_size()
}

pub fn allocate(bytes: usize) -> io::Result<NonNull<u8>> {
    // SAFETY: the system chooses an address that is free.
    let start = unsafe {
        mmap_anonymous(ptr::null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
    }?;
    Ok(NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?)
}

pub unsafe fn protect(pages: *mut [u8], protection: Protection) -> io::Result<()> {
    // SAFETY: the caller owns the pages.
    unsafe {
        match protection {
            Protection::Read => Ok(mprotect(pages.cast(), pages.len(), MprotectFlags::READ)?),
            Protection::Write => Ok(()),
            Protection::Execute => kernel::make_executable(pages),
        }
    }
}

pub unsafe fn free(pages: *mut [u8]) {
    // SAFETY: the caller owns the pages.
    unsafe { munmap(pages.cast(), pages.len()) }.ok();
}

/// Lets code that does not probe its frames use `bytes` more of this thread's stack. Here any code can.
#[inline]
pub fn prepare_stack(_bytes: usize) {}
