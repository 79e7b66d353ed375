//! The thread pool, which shares the cores among all the runs of a process.
//!
//! | module | job |
//! |---|---|
//! | `client` | decides whether a stream's run is long enough for the pool |
//! | `scheduler` | finds a run a leader, and keeps the workers |
//! | `ledger` | divides the cores among the runs, and orders those that wait |
//! | `team` | shares one job at a time between a leader and its helpers |
//! | `job`, `deque` | which items a thread starts with, and how they are taken and stolen |

mod client;
mod deque;
mod job;
mod ledger;
mod scheduler;
mod sync;
mod team;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, PoisonError, Weak};

use precast_os::cpus::{self, Affinity};
use precast_os::fork::{self, PerProcess};

pub use client::{Client, Signature, is_cancelled};
pub use job::{Job, MAX_PARTS, Work};
pub use scheduler::Leader;

use scheduler::Scheduler;
use sync::Processors;

/// The workers for one set of CPUs. They are started as runs come to need them.
pub struct Pool {
    scheduler: Arc<Scheduler>,
    affinity: Affinity,
    cores: usize,
    max_width: usize,
    generation: u32,
}

impl Pool {
    /// The pool for the CPUs that this thread may use. All who ask with the same CPUs share it.
    pub fn shared() -> Arc<Self> {
        static POOLS: PerProcess<Mutex<Vec<Weak<Pool>>>> = PerProcess::new();
        let affinity = Affinity::of_this_thread();
        let mut pools = POOLS.get().lock().unwrap_or_else(PoisonError::into_inner);
        pools.retain(|pool| pool.strong_count() > 0);
        let known = pools.iter().filter_map(Weak::upgrade).find(|pool| pool.affinity == affinity);
        known.unwrap_or_else(|| {
            let (cores, cpus) = (affinity.usable_cores(), affinity.cpus().len());
            let pool = Self::new(affinity, cores, cpus);
            pools.push(Arc::downgrade(&pool));
            pool
        })
    }

    /// A pool of its own that acts as if there were so many cores.
    pub fn with_cores(cores: usize) -> Arc<Self> {
        Self::new(Affinity::of_this_thread(), cores, cores)
    }

    fn new(affinity: Affinity, cores: usize, max_width: usize) -> Arc<Self> {
        let scheduler = Scheduler::new(Processors::new(affinity.clone()), cores, max_width);
        Arc::new(Self { scheduler, affinity, cores, max_width, generation: fork::generation() })
    }

    /// How many threads it keeps busy, unless a run asks for more.
    pub fn cores(&self) -> usize {
        self.cores
    }

    /// The most threads that it gives a run.
    pub fn max_width(&self) -> usize {
        self.max_width
    }

    /// Whether the workers, and perhaps the holder of the lock, were left behind in the parent of a `fork`.
    fn is_lost(&self) -> bool {
        self.generation != fork::generation()
    }

    fn serves_this_thread(&self) -> bool {
        !self.is_lost() && cpus::current().is_none_or(|cpu| self.affinity.cpus().binary_search(&cpu).is_ok())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        match self.is_lost() {
            true => std::mem::forget(self.scheduler.clone()),
            false => self.scheduler.close(),
        }
    }
}
