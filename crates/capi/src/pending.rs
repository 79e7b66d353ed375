//! Runs that have been submitted.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use precast::{Cancellation, PendingRun, Port};

use crate::boundary::{Failure, Status, bad_argument, free, guarded, needed};
use crate::ports::{Slot, check_count, cleared, deliver};

/// `precast_run`.
pub struct Run {
    /// Until its outputs have been taken. One thread waits at a time, while any may cancel.
    pending: Mutex<Option<PendingRun>>,
    cancellation: Cancellation,
    outputs: Arc<[Port]>,
    /// The names of the outputs that are fed back.
    fed: Vec<String>,
}

impl Run {
    pub fn new(pending: PendingRun, outputs: Arc<[Port]>, fed: Vec<String>) -> Self {
        Self { cancellation: pending.cancellation(), pending: Mutex::new(Some(pending)), outputs, fed }
    }

    fn pending(&self) -> MutexGuard<'_, Option<PendingRun>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_run_wait(
    run: Option<&Run>,
    timeout_ns: i64,
    outputs: *mut Slot,
    output_count: usize,
) -> Status {
    guarded(|| {
        // SAFETY: the caller's promise.
        let (slots, run) = (unsafe { cleared(outputs, output_count) }?, needed(run, "run")?);
        check_count(&run.outputs, slots.len(), "output")?;
        let (mut pending, timeout) =
            (run.pending(), timeout_ns.try_into().map_or(Duration::MAX, Duration::from_nanos));
        if pending.as_ref().is_some_and(|pending| !pending.wait_timeout(timeout)) {
            return Err(Failure(Status::Timeout, "the run has not ended yet".to_owned()));
        }
        let ended = pending.take().ok_or_else(|| bad_argument("the run has already been waited for"))?;
        deliver(&run.outputs, &run.fed, slots, || ended.wait_writable())
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_run_cancel(run: Option<&Run>) -> Status {
    guarded(|| needed(run, "run").map(|run| run.cancellation.cancel()))
}

#[unsafe(no_mangle)]
extern "C" fn precast_run_free(run: Option<Box<Run>>) {
    free(run);
}
