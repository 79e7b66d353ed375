//! Apple's systems.

pub fn limit_bytes() -> Option<usize> {
    crate::sysctl::number("hw.memsize")
}

pub fn peak_bytes() -> Option<u64> {
    // SAFETY: the structure is made of integers, and is the space for the answer.
    unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        // Here it is in bytes, and not in Linux's kibibytes.
        (libc::getrusage(libc::RUSAGE_SELF, &mut usage) == 0).then_some(usage.ru_maxrss as u64)
    }
}
