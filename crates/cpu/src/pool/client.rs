//! A stream's way into the pool. It remembers how long runs took, and keeps short ones out.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use precast_device::Cancellation;

use super::Pool;
use super::scheduler::{Leader, Terms};

/// A run shorter than this gains nothing from helpers, and would lose much by sleeping in a queue.
const SHORT: Duration = Duration::from_micros(20);

/// A run shorter than this is over before a sleeping worker can join it.
const WORTH_WAKING: Duration = Duration::from_micros(100);

/// How many short runs go untimed for each that is timed. Reading the clock would show in them.
const UNTIMED_RUNS: u8 = 7;

/// How many kinds of run are remembered.
const HISTORY: usize = 31;

thread_local! {
    /// Whether this thread is asking a cancellation, and so may be holding a core.
    static IS_ASKING: Cell<bool> = const { Cell::new(false) };
}

/// Asks a cancellation from inside a run. Its condition is the application's code: a run that it
/// starts stays out of the pool, where it could wait for its own core, and a panic cancels.
pub fn is_cancelled(cancellation: &Cancellation) -> bool {
    let was_asking = IS_ASKING.replace(true);
    let answer = panic::catch_unwind(AssertUnwindSafe(|| cancellation.is_cancelled()));
    IS_ASKING.set(was_asking);
    answer.unwrap_or_else(|_| {
        cancellation.cancel();
        true
    })
}

/// What tells runs apart.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Signature {
    /// The same for runs of the same steps.
    pub steps: u32,
    /// A hash of the sizes of those steps that threads can share.
    pub sizes: u64,
}

#[derive(Clone, Copy)]
struct Record {
    signature: Signature,
    core_time: Duration,
    untimed_left: u8,
}

pub struct Client {
    width: usize,
    /// The device's pool, and those of callers that were outside it.
    pools: Vec<Arc<Pool>>,
    last_team: usize,
    history: [Option<Record>; HISTORY],
}

impl Client {
    /// A client whose runs use at most `width` threads.
    pub fn new(pool: Arc<Pool>, width: usize) -> Self {
        Self { width, pools: vec![pool], last_team: 0, history: [None; HISTORY] }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Takes a [run](super::scheduler::Run) to its end, which is at its next step once it is cancelled.
    #[inline]
    pub fn run(
        &mut self,
        signature: Signature,
        cancellation: Option<&Cancellation>,
        mut run: impl FnMut(&mut Leader<'_>) -> bool + Send,
    ) {
        let slot = signature.steps as usize % HISTORY;
        let last = self.history[slot].as_mut().filter(|last| last.signature.steps == signature.steps);
        let is_same = last.as_ref().is_some_and(|last| last.signature == signature);
        let expected = last.as_ref().map(|last| last.core_time);
        let is_short = expected.is_some_and(|expected| expected < SHORT);
        let core_time = match last.filter(|_| is_same && is_short) {
            Some(Record { untimed_left: left @ 1.., .. }) => {
                *left -= 1;
                return Leader::run_alone(run);
            }
            Some(_) => {
                let start = Instant::now();
                Leader::run_alone(run);
                start.elapsed()
            }
            None if IS_ASKING.get() => return Leader::run_alone(run),
            // With other sizes a short run may be long, so it takes the cores that are free.
            None => {
                let (pool, expected) = (self.find_pool(), expected.unwrap_or_default());
                let pool = &self.pools[pool];
                let terms = Terms {
                    width: self.width.min(pool.max_width),
                    expected,
                    may_queue: !is_short,
                    may_wake: !is_same || expected >= WORTH_WAKING,
                };
                let ask = cancellation.map(|cancellation| move || is_cancelled(cancellation));
                pool.scheduler.run(&mut run, terms, &mut self.last_team, ask.as_ref().map(|ask| ask as _))
            }
        };
        self.history[slot] = Some(Record { signature, core_time, untimed_left: UNTIMED_RUNS });
    }

    /// Forgets how long a run took, because it stopped early.
    pub fn forget(&mut self, signature: Signature) {
        self.history[signature.steps as usize % HISTORY] = None;
    }

    #[cfg(test)]
    pub fn is_short(&self, signature: Signature) -> bool {
        self.history[signature.steps as usize % HISTORY].is_some_and(|last| last.core_time < SHORT)
    }

    /// The position of the pool for the calling thread. It is not the device's in the child of a
    /// `fork`, or on a CPU that the thread which opened the device could not use.
    fn find_pool(&mut self) -> usize {
        self.pools.iter().position(|pool| pool.serves_this_thread()).unwrap_or_else(|| {
            let pool = Pool::shared();
            self.pools.retain(|other| !Arc::ptr_eq(other, &pool));
            self.pools.push(pool);
            self.pools.len() - 1
        })
    }
}
