//! Which random numbers each run draws.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::RunError;

/// The seed and the count of the runs of a model, which all its sessions share. It has no lock, since
/// the child of a `fork` could find one held.
#[derive(Debug, Default)]
pub struct RandomSequence {
    seed: AtomicU64,
    is_seeded: AtomicBool,
    runs: AtomicU64,
}

impl RandomSequence {
    /// Makes the next run the first of this seed's.
    pub fn set_seed(&self, seed: u64) {
        self.seed.store(seed, Relaxed);
        self.runs.store(0, Relaxed);
        self.is_seeded.store(true, Release);
    }

    /// The seed and the number of a run that is beginning. With no seed set, each run gets one from the
    /// system, so that copies of a process have nothing in common.
    pub(crate) fn advance(&self) -> Result<[u64; 2], RunError> {
        let seed = match self.is_seeded.load(Acquire) {
            true => self.seed.load(Relaxed),
            false => getrandom::u64().map_err(|error| {
                RunError::Argument(format!("the system gives no random numbers ({error}); set a seed"))
            })?,
        };
        Ok([seed, self.runs.fetch_add(1, Relaxed)])
    }
}
