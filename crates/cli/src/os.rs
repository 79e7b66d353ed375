//! What the command asks of Linux.

use std::fs;

/// Makes a write beyond `ulimit -f` fail as on a full disk, where it would kill the process.
#[allow(unsafe_code)]
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// The most memory that the process has had resident, mapped files included.
pub fn peak_memory_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}

/// Starts the peak again from what is resident now, where the system allows it.
pub fn forget_peak_memory() {
    fs::write("/proc/self/clear_refs", "5").ok();
}
