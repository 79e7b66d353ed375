//! All that the scheduler and the teams use of threads and of time. The model checker has its own.

pub use std::cell::Cell;
pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};
pub use std::sync::{Condvar, Mutex, MutexGuard};
pub use std::thread::JoinHandle;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{hint, thread};

use precast_os::cpus::{self, Affinity};

/// Kernels may use 256 KiB, and sanitizers multiply that.
const STACK_BYTES: usize = 2 << 20;

/// How often a waiting thread looks before it reads the clock: some microseconds' worth.
const SPINS: u32 = 256;

/// How long a waiting thread keeps its CPU from other processes. One that is given the CPU holds it
/// for milliseconds, which is far longer than most waits.
const YIELD_AFTER: Duration = Duration::from_micros(500);

pub fn now() -> Instant {
    Instant::now()
}

/// The CPUs that a pool runs on.
pub struct Processors {
    affinity: Affinity,
    /// How many busy threads were last seen on each CPU, by its number.
    occupancy: Box<[AtomicU32]>,
}

impl Processors {
    pub fn new(affinity: Affinity) -> Self {
        let count = affinity.cpus().last().map_or(0, |last| last + 1);
        Self { affinity, occupancy: (0..count).map(|_| AtomicU32::new(0)).collect() }
    }

    /// Starts a worker that may use all of the CPUs, whichever its starter is pinned to.
    pub fn spawn(&self, number: usize, work: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
        let builder = thread::Builder::new().name(format!("precast-{number}")).stack_size(STACK_BYTES);
        let affinity = self.affinity.clone();
        let start = move || {
            affinity.apply(number);
            work()
        };
        builder.spawn(start).ok()
    }

    /// Notes a busy thread that belongs to the application, and so is never moved.
    pub fn enter_as_caller(&self) -> Spinner<'_> {
        self.enter(false)
    }

    pub fn enter_as_worker(&self) -> Spinner<'_> {
        self.enter(true)
    }

    fn enter(&self, may_move: bool) -> Spinner<'_> {
        let mut spinner = Spinner { processors: self, cpu: None, may_move };
        spinner.is_crowded();
        spinner
    }
}

/// A busy thread's place on a CPU, and its way of waiting there.
pub struct Spinner<'a> {
    processors: &'a Processors,
    /// The count that this thread is in.
    cpu: Option<&'a AtomicU32>,
    may_move: bool,
}

impl<'a> Spinner<'a> {
    /// Waits without sleeping for at most `limit`, and says whether `ready` came true. The CPU is
    /// offered to others if another busy thread is on it, or the wait is long.
    #[inline]
    pub fn spin_until(&mut self, ready: impl Fn() -> bool, limit: impl Fn() -> Duration) -> bool {
        let mut start = None;
        loop {
            for _ in 0..SPINS {
                if ready() {
                    return true;
                }
                hint::spin_loop();
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            if waited >= limit() {
                return false;
            } else if self.is_crowded() || waited > YIELD_AFTER {
                thread::yield_now();
            }
        }
    }

    /// Whether another busy thread is on this CPU.
    ///
    /// The system often wakes a worker on its waker's CPU, and takes milliseconds to part them, so
    /// a worker that has company first moves itself if it can.
    fn is_crowded(&mut self) -> bool {
        let occupancy = &self.processors.occupancy;
        let is_free = |cpu: usize| occupancy.get(cpu).is_some_and(|threads| threads.load(Relaxed) == 0);
        self.has_company() && !(self.may_move && cpus::move_to(is_free) && !self.has_company())
    }

    fn has_company(&mut self) -> bool {
        self.count_in(cpus::current().and_then(|cpu| self.processors.occupancy.get(cpu)));
        self.cpu.is_some_and(|threads| threads.load(Relaxed) > 1)
    }

    fn count_in(&mut self, cpu: Option<&'a AtomicU32>) {
        if self.cpu.map(AtomicU32::as_ptr) != cpu.map(AtomicU32::as_ptr) {
            if let Some(threads) = std::mem::replace(&mut self.cpu, cpu) {
                threads.fetch_sub(1, Relaxed);
            }
            if let Some(threads) = cpu {
                threads.fetch_add(1, Relaxed);
            }
        }
    }
}

impl Drop for Spinner<'_> {
    fn drop(&mut self) {
        self.count_in(None);
    }
}
