//! What is left of one thread's share, which it takes from the front and others steal from the back.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::sync::AtomicU64;

const UNIT_BITS: u32 = 6;

/// The most units that a share is cut into.
pub const MAX_UNITS: u32 = (1 << UNIT_BITS) - 1;

/// The serial number of a job, and the range of units that is left of it.
///
/// Nobody fills a deque: one that still has the number of an earlier job is full. So starting a job
/// writes to no thread's cache line. A number has 52 bits, which last for 14 years at ten million
/// jobs a second.
#[derive(Default)]
pub struct Deque(AtomicU64);

fn pack(job: u64, units: Range<u32>) -> u64 {
    job << (2 * UNIT_BITS) | u64::from(units.start << UNIT_BITS | units.end)
}

/// What `word` has left of a job that began with `full`. Of a job that is over, that is nothing.
fn left(word: u64, job: u64, full: &Range<u32>) -> Option<Range<u32>> {
    let left = match word >> (2 * UNIT_BITS) {
        number if number < job => full.clone(),
        number if number == job => (word as u32 >> UNIT_BITS) & MAX_UNITS..word as u32 & MAX_UNITS,
        _ => return None,
    };
    (!left.is_empty()).then_some(left)
}

/// The part taken and the part kept. Taking a fraction makes few atomic operations of many small units,
/// and leaves single ones at the end, so that the threads finish together.
pub fn cut_front(Range { start, end }: Range<u32>) -> (Range<u32>, Range<u32>) {
    let middle = start + (end - start).div_ceil(8);
    (start..middle, middle..end)
}

impl Deque {
    pub fn is_empty(&self, job: u64) -> bool {
        left(self.0.load(Relaxed), job, &(0..1)).is_none()
    }

    pub fn take(&self, job: u64, full: &Range<u32>) -> Option<Range<u32>> {
        self.split(job, full, cut_front)
    }

    /// Takes from the back, which is the data that the deque's own thread would reach last.
    pub fn steal(&self, job: u64, full: &Range<u32>) -> Option<Range<u32>> {
        self.split(job, full, |Range { start, end }| {
            let middle = end - (end - start).div_ceil(4);
            (middle..end, start..middle)
        })
    }

    /// Cuts what is left into the part taken and the part kept.
    fn split(
        &self,
        job: u64,
        full: &Range<u32>,
        cut: impl Fn(Range<u32>) -> (Range<u32>, Range<u32>),
    ) -> Option<Range<u32>> {
        let mut word = self.0.load(Relaxed);
        loop {
            let (taken, kept) = cut(left(word, job, full)?);
            match self.0.compare_exchange(word, pack(job, kept), Relaxed, Relaxed) {
                Ok(_) => return Some(taken),
                Err(newer) => word = newer,
            }
        }
    }
}
