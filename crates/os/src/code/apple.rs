//! Apple's systems, of which only macOS runs code that is not signed.

use std::ffi::c_void;
use std::io;

use rustix::mm::{MprotectFlags, mprotect};

unsafe extern "C" {
    fn sys_icache_invalidate(start: *mut c_void, bytes: usize);
}

pub unsafe fn make_executable(pages: *mut [u8]) -> io::Result<()> {
    // The others may grant the request, and then kill the process that runs the code.
    if cfg!(not(target_os = "macos")) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it runs only signed code"));
    }
    // SAFETY: the caller owns the pages.
    unsafe {
        mprotect(pages.cast(), pages.len(), MprotectFlags::READ | MprotectFlags::EXEC)?;
        sys_icache_invalidate(pages.cast(), pages.len());
    }
    Ok(())
}
