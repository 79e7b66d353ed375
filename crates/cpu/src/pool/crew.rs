//! The worker threads: how they are given a job, and when they spin, yield and sleep.

use std::cell::UnsafeCell;
use std::panic::{self, AssertUnwindSafe};
use std::process;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, mem, ptr};

use super::Job;
use super::lane::Lane;
use crate::os;

/// Kernels may use 256 KiB, and sanitizers multiply that.
const STACK_BYTES: usize = 2 << 20;

/// How often a waiting thread looks before it reads the clock: some microseconds' worth.
const SPINS: u32 = 256;

/// How long a waiting thread keeps its core from other processes. One that is given the core holds it
/// for milliseconds, which is far longer than most waits.
const SELFISH: Duration = Duration::from_micros(500);

/// How long a worker waits for the next job of a shift. Only serial work leaves such a gap.
const PATIENCE_ON_DUTY: Duration = Duration::from_millis(3);

/// How long it waits between shifts: enough for a caller that runs a model in a loop.
const PATIENCE_OFF_DUTY: Duration = Duration::from_micros(200);

#[repr(align(128))]
struct Padded<T>(T);

struct Shared {
    /// The caller's lane, then each worker's.
    lanes: Box<[Lane]>,
    /// Written only while no item is left or in hand, and read only by a thread with items in hand.
    job: Padded<UnsafeCell<*const Job<'static>>>,
    /// How many items the workers have ever finished. It wraps.
    finished: Padded<AtomicU32>,
    on_duty: Padded<AtomicBool>,
    dismissed: AtomicBool,
}

// SAFETY: `job` is guarded as its comment says, and what it points to is `Sync`.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

/// Spins briefly, and says whether `ready` came true.
fn spin_until(ready: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        ready() || {
            hint::spin_loop();
            false
        }
    })
}

impl Shared {
    /// Does items until every lane is empty, or `all` are done, and returns how many it did.
    fn work(&self, thread: usize, all: u32) -> u32 {
        let mut done = 0;
        for n in (thread..self.lanes.len()).chain(0..thread) {
            let lane = &self.lanes[n];
            while done < all
                && let Some(items) = if n == thread { lane.take() } else { lane.steal() }
            {
                done += items.end - items.start;
                // SAFETY: the caller stays in `Crew::run`, with the job alive, until these items are reported.
                unsafe { (**self.job.0.get())(thread, items) };
            }
        }
        done
    }

    fn serve(&self, thread: usize) {
        let lane = &self.lanes[thread];
        let mut idle_since = None;
        self.give_way(thread, Duration::ZERO);
        while !self.dismissed.load(Relaxed) {
            let done = self.work(thread, u32::MAX);
            if done > 0 {
                self.finished.0.fetch_add(done, Release);
                idle_since = None;
            }
            if spin_until(|| !lane.is_empty()) {
                continue;
            }
            let patience = if self.on_duty.0.load(Relaxed) { PATIENCE_ON_DUTY } else { PATIENCE_OFF_DUTY };
            let waited = idle_since.get_or_insert_with(Instant::now).elapsed();
            if waited < patience {
                self.give_way(thread, waited);
            } else {
                Self::sleep(lane);
                self.give_way(thread, Duration::ZERO);
                idle_since = None;
            }
        }
    }

    /// Notes which core a thread is on, and says whether another of the crew is there too.
    ///
    /// The scheduler often wakes a worker on its waker's core, and takes milliseconds to part them,
    /// so a worker that has company moves itself if it can.
    fn is_crowded(&self, thread: usize) -> bool {
        let cores = || self.lanes.iter().map(|lane| lane.core.load(Relaxed));
        let note_core = || {
            let here = os::current_core();
            self.lanes[thread].core.store(here, Relaxed);
            cores().filter(|&core| core == here).count() > 1
        };
        note_core() && (thread == 0 || !os::leave_cores(cores()) || note_core())
    }

    /// Offers a waiting thread's core to others, if one of the crew needs it or the wait is long.
    fn give_way(&self, thread: usize, waited: Duration) {
        if self.is_crowded(thread) || waited > SELFISH {
            thread::yield_now();
        }
    }

    fn sleep(lane: &Lane) {
        lane.core.store(0, Relaxed);
        lane.asleep.store(true, Relaxed);
        // With the fence in `Crew::run`: either this thread sees the items, or that one sees it asleep.
        fence(SeqCst);
        if lane.is_empty() {
            thread::park();
        }
        lane.asleep.store(false, Relaxed);
    }
}

pub struct Crew {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// What `finished` was when the last job ended.
    finished: u32,
    generation: u32,
}

impl Crew {
    /// Starts `threads - 1` workers, or as many as the system allows.
    pub fn start(threads: usize) -> Self {
        let shared = Arc::new(Shared {
            lanes: (0..threads).map(|_| Lane::default()).collect(),
            job: Padded(UnsafeCell::new(&|_, _| ())),
            finished: Padded(AtomicU32::new(0)),
            on_duty: Padded(AtomicBool::new(true)),
            dismissed: AtomicBool::new(false),
        });
        shared.lanes[0].core.store(os::current_core(), Relaxed);
        let start = |thread| {
            let shared = shared.clone();
            let builder = thread::Builder::new().name(format!("precast-{thread}")).stack_size(STACK_BYTES);
            builder.spawn(move || shared.serve(thread)).ok()
        };
        let workers = (1..threads).map_while(start).collect();
        Self { shared, workers, finished: 0, generation: os::generation() }
    }

    /// Whether the workers were left behind in the parent of a `fork`.
    pub fn is_lost(&self) -> bool {
        self.generation != os::generation()
    }

    #[cfg(test)]
    pub fn is_asleep(&self) -> bool {
        self.shared.lanes[1..].iter().all(|lane| lane.asleep.load(Relaxed))
    }

    pub fn set_on_duty(&self, on_duty: bool) {
        self.shared.on_duty.0.store(on_duty, Relaxed);
        self.shared.lanes[0].core.store(os::current_core(), Relaxed);
    }

    pub fn run(&mut self, count: u32, job: &Job<'_>) {
        // To unwind would free what the job borrows while workers are still in it.
        if panic::catch_unwind(AssertUnwindSafe(|| self.run_to_end(count, job))).is_err() {
            process::abort();
        }
    }

    fn run_to_end(&mut self, count: u32, job: &Job<'_>) {
        let shared = &*self.shared;
        // SAFETY: the last job is over, so no thread has items in hand. This one will be over
        // before its borrows are, so they may pass for static.
        unsafe {
            *shared.job.0.get() = mem::transmute::<*const Job<'_>, *const Job<'static>>(ptr::from_ref(job))
        };

        let threads = (self.workers.len() + 1).min(count as usize);
        let boundary = |thread: usize| (u64::from(count) * thread as u64).div_ceil(threads as u64) as u32;
        for thread in (0..threads).rev() {
            shared.lanes[thread].fill(boundary(thread)..boundary(thread + 1));
        }
        fence(SeqCst);
        for (lane, worker) in shared.lanes[1..threads].iter().zip(&self.workers) {
            if lane.asleep.load(Relaxed) && lane.asleep.swap(false, Relaxed) {
                worker.thread().unpark();
            }
        }

        self.finished = self.finished.wrapping_add(count - shared.work(0, count));
        let mut waiting_since = None;
        while !spin_until(|| shared.finished.0.load(Acquire) == self.finished) {
            shared.give_way(0, waiting_since.get_or_insert_with(Instant::now).elapsed());
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        let workers = mem::take(&mut self.workers);
        if self.is_lost() {
            return mem::forget(workers);
        }
        self.shared.dismissed.store(true, Relaxed);
        workers.iter().for_each(|worker| worker.thread().unpark());
        workers.into_iter().for_each(|worker| drop(worker.join()));
    }
}
