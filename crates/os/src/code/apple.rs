//! Apple's systems, of which only macOS runs code that is not signed.

use std::ffi::c_void;
use std::io;

use rustix::mm::{MprotectFlags, mprotect};

unsafe extern "C" {
    fn sys_icache_invalidate(start: *mut c_void, bytes: usize);
}

pub unsafe fn make_executable(pages: *mut [u8]) -> io::Result<()> {
    // The system would grant the request, and then kill the process that ran the code.
    if let Some(reason) = signing_rule() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
    }
    // SAFETY: the caller owns the pages.
    unsafe {
        mprotect(pages.cast(), pages.len(), MprotectFlags::READ | MprotectFlags::EXEC)?;
        sys_icache_invalidate(pages.cast(), pages.len());
    }
    Ok(())
}

/// Why this process may run only signed code, if that is so.
#[cfg(target_os = "macos")]
fn signing_rule() -> Option<&'static str> {
    unsafe extern "C" {
        fn csops(process: i32, operation: u32, answer: *mut u32, bytes: usize) -> i32;
    }
    const CS_OPS_STATUS: u32 = 0;
    const CS_KILL: u32 = 0x200;
    const CS_ENFORCEMENT: u32 = 0x1000;
    const CS_RUNTIME: u32 = 0x1_0000;

    let (mut flags, fatal) = (0, CS_RUNTIME | CS_ENFORCEMENT | CS_KILL);
    // SAFETY: there is room for the answer. If there is none, the flags stay clear.
    unsafe { csops(std::process::id() as i32, CS_OPS_STATUS, &mut flags, size_of_val(&flags)) };
    (flags & fatal == fatal).then_some(
        "it has the hardened runtime, without the entitlement com.apple.security.cs.allow-unsigned-executable-memory",
    )
}

#[cfg(not(target_os = "macos"))]
fn signing_rule() -> Option<&'static str> {
    Some("it may run only signed code")
}
