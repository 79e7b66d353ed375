//! Linux's transparent huge pages.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::HUGE_PAGE_BYTES;

/// A huge page takes about 0.1 ms, and as many small ones under 1 ms. But it takes 6 ms where a
/// hypervisor has taken free memory back, and may take more where the system must first compact it.
const SLOW_PAGE: Duration = Duration::from_millis(2);

/// A few slow pages say little of the next, and are quick for the next process that loads a model.
const MOST_SLOW_PAGES: usize = 8;

/// The whole huge pages in some new memory. Asking for no more than those adds nothing to the resident size.
pub struct HugePages {
    addresses: Range<usize>,
    slow: AtomicUsize,
}

impl HugePages {
    /// Asks for them in `memory`, which starts on one.
    pub fn of(memory: &[u8]) -> Self {
        let start = memory.as_ptr().addr();
        let addresses = start..start + memory.len() / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        advise(&addresses, libc::MADV_HUGEPAGE);
        Self { addresses, slow: AtomicUsize::new(0) }
    }

    /// Faults in a piece of at most a huge page. Once too many have been slow, the rest get small pages.
    pub fn populate(&self, piece: &mut [u8]) {
        let (address, start) = (piece.as_ptr().addr(), thread_time());
        advise(&(address..address + piece.len()), libc::MADV_POPULATE_WRITE);
        if thread_time() - start > SLOW_PAGE && self.slow.fetch_add(1, Relaxed) + 1 == MOST_SLOW_PAGES {
            advise(&self.addresses, libc::MADV_NOHUGEPAGE);
        }
    }

    /// Lets the system join any small pages in its own time.
    pub fn finish(self) {
        advise(&self.addresses, libc::MADV_HUGEPAGE);
    }
}

/// The time that this thread has run, which a busy machine does not stretch.
fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the time is written to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Without the advice all works the same.
fn advise(addresses: &Range<usize>, advice: libc::c_int) {
    // SAFETY: none of the advice in this file changes what any memory holds.
    unsafe { libc::madvise(std::ptr::without_provenance_mut(addresses.start), addresses.len(), advice) };
}
