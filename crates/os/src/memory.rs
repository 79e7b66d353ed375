//! How much memory this process may have, and has had.

#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "memory/linux.rs")]
#[cfg_attr(target_vendor = "apple", path = "memory/apple.rs")]
#[cfg_attr(windows, path = "memory/windows.rs")]
mod system;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Whether the system's peak includes a time that was to be forgotten.
static IS_PEAK_STALE: AtomicBool = AtomicBool::new(false);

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
    fn the_peak_holds_what_was_written_and_is_within_the_limit() {
        let written = std::hint::black_box(vec![1u8; 32 << 20]).len() as u64;
        assert!((written..limit_bytes() as u64).contains(&peak_bytes().unwrap()));
        assert!(limit_bytes() < usize::MAX);
    }
}
