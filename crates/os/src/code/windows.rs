//! Pages from `VirtualAlloc`, and a stack that grows a page at a time.

use std::arch::asm;
use std::io;
use std::ptr::{self, NonNull};

use windows_sys::Win32::System::Diagnostics::Debug::FlushInstructionCache;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_EXECUTE_READ, PAGE_READONLY, PAGE_READWRITE, VirtualAlloc,
    VirtualFree, VirtualProtect,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetCurrentThreadStackLimits};

use super::Protection;

/// The end of a stack, where Windows keeps its guard pages and room to handle an overflow.
const STACK_END_BYTES: usize = 64 << 10;

/// The size of a page, which is the same on every processor that Windows runs on.
pub fn page_bytes() -> usize {
    4096
}

pub fn allocate(bytes: usize) -> io::Result<NonNull<u8>> {
    // SAFETY: the system chooses an address that is free.
    let start = unsafe { VirtualAlloc(ptr::null(), bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) };
    NonNull::new(start.cast()).ok_or_else(io::Error::last_os_error)
}

pub unsafe fn protect(pages: *mut [u8], protection: Protection) -> io::Result<()> {
    let flags = match protection {
        Protection::Read => PAGE_READONLY,
        Protection::Write => return Ok(()),
        Protection::Execute => PAGE_EXECUTE_READ,
    };
    // SAFETY: the caller owns the pages.
    let is_done = unsafe {
        VirtualProtect(pages.cast(), pages.len(), flags, &mut 0) != 0
            && FlushInstructionCache(GetCurrentProcess(), pages.cast(), pages.len()) != 0
    };
    if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub unsafe fn free(pages: *mut [u8]) {
    // SAFETY: the caller owns the pages.
    unsafe { VirtualFree(pages.cast(), 0, MEM_RELEASE) };
}

/// Lets code that does not probe its frames use `bytes` more of this thread's stack, or what is left of it.
///
/// A stack grows only when the page just beyond it is touched, so a large frame would step over that
/// page and fault. This touches each in turn, which a thread needs once.
#[inline]
pub fn prepare_stack(bytes: usize) {
    let wanted = (&raw const bytes).addr().saturating_sub(bytes);
    if wanted < committed() {
        grow_stack(wanted);
    }
}

#[cold]
fn grow_stack(wanted: usize) {
    let (mut lowest, mut highest) = (0, 0);
    // SAFETY: it has room for both.
    unsafe { GetCurrentThreadStackLimits(&mut lowest, &mut highest) };
    let wanted = wanted.max(lowest + STACK_END_BYTES) / page_bytes();
    for page in (wanted..committed() / page_bytes()).rev() {
        // SAFETY: the page is in this thread's stack, and the one above it is committed.
        unsafe { ptr::with_exposed_provenance::<u8>(page * page_bytes()).read_volatile() };
    }
}

/// The lowest address of this thread's stack that is committed: `StackLimit` in its `NT_TIB`.
#[inline]
fn committed() -> usize {
    let limit;
    // SAFETY: the register leads to that structure in every thread.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, gs:[16]", out(reg) limit, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("ldr {}, [x18, 16]", out(reg) limit, options(nostack, readonly, preserves_flags));
    }
    limit
}
