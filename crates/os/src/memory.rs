//! Pages for data, and how much memory this process may have and has had.

#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "memory/linux.rs")]
#[cfg_attr(target_vendor = "apple", path = "memory/apple.rs")]
#[cfg_attr(windows, path = "memory/windows.rs")]
mod system;

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::code::system::{allocate, free};

/// Whether the system's peak includes a time that was to be forgotten.
static IS_PEAK_STALE: AtomicBool = AtomicBool::new(false);

/// Pages that start as zeros, cost nothing until they are used, and never move.
///
/// Unlike those of `memmap2` on Windows, they are at no time executable.
pub struct Pages(NonNull<[u8]>);

// SAFETY: it owns the pages, as a box would.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// So many bytes of them.
    pub fn new(bytes: usize) -> io::Result<Self> {
        // The system refuses a length of 0.
        Ok(Self(NonNull::slice_from_raw_parts(
            if bytes == 0 { NonNull::dangling() } else { allocate(bytes)? },
            bytes,
        )))
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it owns the pages.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: it owns the pages.
        unsafe { self.0.as_mut() }
    }
}

impl AsRef<[u8]> for Pages {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            // SAFETY: they came from `allocate`, and nothing borrows them.
            unsafe { free(self.0.as_ptr()) }
        }
    }
}

/// The machine's memory, or the limit of a control group or a job that this process is in, if that is less.
pub fn limit_bytes() -> usize {
    system::limit_bytes().unwrap_or(usize::MAX)
}

/// The most memory that the process has had resident, mapped files included. After [`forget_peak`], only Linux knows.
pub fn peak_bytes() -> Option<u64> {
    system::peak_bytes().filter(|_| !IS_PEAK_STALE.load(Relaxed))
}

/// Starts the peak again from what is resident now.
pub fn forget_peak() {
    if cfg!(any(target_os = "linux", target_os = "android")) {
        std::fs::write("/proc/self/clear_refs", "5").ok();
    } else {
        IS_PEAK_STALE.store(true, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_start_as_zeros_and_too_many_are_an_error() {
        for bytes in [0, 1, 100_001] {
            let mut pages = Pages::new(bytes).unwrap();
            assert_eq!(*pages, vec![0; bytes]);
            pages.fill(7);
            assert_eq!(*pages, vec![7; bytes]);
        }
        assert!(Pages::new(usize::MAX).is_err() && Pages::new(1 << 60).is_err());
    }

    #[test]
    fn the_peak_holds_what_was_written_and_is_within_the_limit() {
        let written = std::hint::black_box(vec![1u8; 32 << 20]).len() as u64;
        assert!((written..limit_bytes() as u64).contains(&peak_bytes().unwrap()));
        assert!(limit_bytes() < usize::MAX);
    }
}
