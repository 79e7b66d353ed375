//! One thread's run of items, which it takes from the front and others steal from the back.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// Cores fetch cache lines in pairs, so a lane has two to itself.
#[derive(Default)]
#[repr(align(128))]
pub struct Lane {
    /// The items left: the first in the low half, and the end in the high half.
    ///
    /// A job needs no serial number here. A thread looks at the job only after it has taken items,
    /// so if it mistakes a new run for an equal old one, it still does the right work.
    items: AtomicU64,
    /// Whether the lane's worker must be woken to see new items.
    pub asleep: AtomicBool,
    /// The core that the lane's thread was last seen on, or 0 while it sleeps.
    pub core: AtomicU32,
}

fn pack(items: Range<u32>) -> u64 {
    u64::from(items.start) | u64::from(items.end) << 32
}

fn unpack(word: u64) -> Range<u32> {
    word as u32..(word >> 32) as u32
}

impl Lane {
    /// Fills an empty lane, and shows the job to whoever takes from it.
    pub fn fill(&self, items: Range<u32>) {
        self.items.store(pack(items), Release);
    }

    pub fn is_empty(&self) -> bool {
        unpack(self.items.load(Relaxed)).is_empty()
    }

    /// Takes from the front. Taking a fraction makes few atomic operations of many small items,
    /// and leaves single ones at the end, so that the threads finish together.
    pub fn take(&self) -> Option<Range<u32>> {
        self.split(|Range { start, end }| {
            let middle = start + (end - start).div_ceil(8);
            (start..middle, middle..end)
        })
    }

    /// Takes from the back, which is the data that the lane's own thread would reach last.
    pub fn steal(&self) -> Option<Range<u32>> {
        self.split(|Range { start, end }| {
            let middle = end - (end - start).div_ceil(4);
            (middle..end, start..middle)
        })
    }

    /// Cuts what is left into the part taken and the part kept.
    fn split(&self, cut: impl Fn(Range<u32>) -> (Range<u32>, Range<u32>)) -> Option<Range<u32>> {
        let keep = |word| Some(unpack(word)).filter(|left| !left.is_empty()).map(|left| pack(cut(left).1));
        self.items.fetch_update(Acquire, Relaxed, keep).ok().map(|word| cut(unpack(word)).0)
    }
}
