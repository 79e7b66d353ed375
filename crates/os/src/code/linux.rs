//! Linux and Android: executable pages, under a policy against them too.

use std::fs::File;
use std::io::{self, Write};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap, mprotect};

/// systemd's `MemoryDenyWriteExecute`, and SELinux without `execmem`, let no page become executable
/// once it has been writable. They allow a file's pages, so there a file in memory takes their place.
pub unsafe fn make_executable(pages: *mut [u8]) -> io::Result<()> {
    // SAFETY: the caller owns the pages.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        synchronise_caches(pages);
        if mprotect(pages.cast(), pages.len(), MprotectFlags::READ | MprotectFlags::EXEC).is_err() {
            let mut file = File::from(memfd_create(c"precast-kernels", MemfdFlags::CLOEXEC)?);
            file.write_all(&*pages)?;
            let (protection, flags) =
                (ProtFlags::READ | ProtFlags::EXEC, MapFlags::PRIVATE | MapFlags::FIXED);
            mmap(pages.cast(), pages.len(), protection, flags, file, 0)?;
        }
    }
    Ok(())
}

/// Arm's instruction caches do not see stores. Rust links no `__clear_cache` on Android.
#[cfg(target_arch = "aarch64")]
unsafe fn synchronise_caches(pages: *mut [u8]) {
    use std::arch::asm;

    let geometry: usize;
    // SAFETY: any program may read this register, and maintain the caches of its own pages.
    unsafe {
        asm!("mrs {}, ctr_el0", out(reg) geometry);
        // Each of its fields is the logarithm of a line's length in words.
        let lines =
            |field: u32| (pages.addr()..pages.addr() + pages.len()).step_by(4 << (geometry >> field & 15));
        lines(16).for_each(|line| asm!("dc cvau, {}", in(reg) line));
        asm!("dsb ish");
        lines(0).for_each(|line| asm!("ic ivau, {}", in(reg) line));
        asm!("dsb ish", "isb");
    }
}
