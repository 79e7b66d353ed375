//! Stands in for the pool's `sync` module, with threads and memory that loom controls.

pub use loom::cell::Cell;
pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};
pub use loom::sync::{Condvar, Mutex, MutexGuard};
pub use loom::thread::JoinHandle;

use std::marker::PhantomData;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

thread_local! {
    /// The time, and how far each reading moves it. All of a model's threads are one real thread.
    pub static CLOCK: std::cell::Cell<(Duration, Duration)> = Default::default();
}

pub fn now() -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let (time, tick) = CLOCK.get();
    CLOCK.set((time + tick, tick));
    *ORIGIN + time
}

pub struct Processors {
    /// How many workers the system lets the pool start.
    pub max_workers: usize,
}

impl Processors {
    pub fn spawn(&self, number: usize, work: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
        let builder = loom::thread::Builder::new().stack_size(1 << 14);
        (number <= self.max_workers).then(|| builder.spawn(work).unwrap())
    }

    pub fn enter_as_caller(&self) -> Spinner<'_> {
        Spinner::default()
    }

    pub fn enter_as_worker(&self) -> Spinner<'_> {
        Spinner::default()
    }
}

#[derive(Default)]
pub struct Spinner<'a>(PhantomData<&'a ()>);

impl Spinner<'_> {
    /// A wait with a limit ends after one look, so the interleavings include those where time runs out.
    pub fn spin_until(&mut self, ready: impl Fn() -> bool, limit: impl Fn() -> Duration) -> bool {
        while !ready() {
            if limit() < Duration::MAX {
                return false;
            }
            loom::thread::yield_now();
        }
        true
    }
}
