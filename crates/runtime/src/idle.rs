//! The sessions that a model keeps between the calls that borrow them.
//!
//! A thread puts its session back in the slot that it last used, and looks there first. So busy threads
//! settle on slots of their own, and each gets the arena that is in its core's cache. Locks are only
//! tried: no caller waits for another, nor for a thread that a `fork` left behind.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Session;

const SLOTS: usize = 128;

/// What a session may hold without being counted. The runs of one that holds more are too long to
/// contend for the count.
const UNCOUNTED_BYTES: usize = 128 << 10;

/// Idle sessions hold at most this share of the device's memory, and at most this many bytes.
const SHARE_OF_DEVICE: usize = 16;
const MOST_BYTES: usize = 1 << 30;

thread_local! {
    static LAST_SLOT: Cell<usize> = const { Cell::new(0) };
}

/// A session and the bytes that it counts for, on a pair of cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
struct Slot(Mutex<Option<(Box<Session>, usize)>>);

pub(crate) struct IdleSessions {
    slots: Box<[Slot]>,
    counted_bytes: AtomicUsize,
    limit: usize,
}

impl IdleSessions {
    pub fn new(device_bytes: usize) -> Self {
        let limit = (device_bytes / SHARE_OF_DEVICE).min(MOST_BYTES).saturating_sub(SLOTS * UNCOUNTED_BYTES);
        Self { slots: (0..SLOTS).map(|_| Slot::default()).collect(), counted_bytes: 0.into(), limit }
    }

    pub fn take(&self) -> Option<Box<Session>> {
        let (session, bytes) = self.find_slot(|slot| slot.take())?;
        self.uncount(bytes);
        Some(session)
    }

    /// Keeps a session, or frees it if that would pass the limit. One is kept however large it is.
    pub fn put(&self, session: Box<Session>) {
        let bytes = session.memory_bytes().saturating_sub(UNCOUNTED_BYTES);
        let add = |counted| Some(counted + bytes).filter(|&total| counted == 0 || total <= self.limit);
        if bytes > 0 && self.counted_bytes.fetch_update(Relaxed, Relaxed, add).is_err() {
            return;
        }
        let mut entry = Some((session, bytes));
        if self.find_slot(|slot| slot.is_none().then(|| *slot = entry.take())).is_none() {
            self.uncount(bytes);
        }
    }

    fn uncount(&self, bytes: usize) {
        if bytes > 0 {
            self.counted_bytes.fetch_sub(bytes, Relaxed);
        }
    }

    /// What `attempt` gives for the first slot that it succeeds on, starting from this thread's last.
    fn find_slot<T>(
        &self,
        mut attempt: impl FnMut(&mut Option<(Box<Session>, usize)>) -> Option<T>,
    ) -> Option<T> {
        let first = LAST_SLOT.get();
        (first..first + SLOTS).map(|n| n % SLOTS).find_map(|n| {
            let found = attempt(&mut *self.slots[n].0.try_lock().ok()?)?;
            LAST_SLOT.set(n);
            Some(found)
        })
    }
}
