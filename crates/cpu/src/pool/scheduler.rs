//! Gives each run a leader and a team, and keeps the worker threads.
//!
//! A caller that finds a core free leads its own run. Otherwise it sleeps, and a worker leads the run
//! when its turn comes. That worker then goes straight on to the next, so a core never stands idle
//! while a thread wakes up.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, process};

use super::job::Job;
use super::ledger::{Demand, Ledger, Task};
use super::sync::{AtomicBool, Condvar, JoinHandle, Mutex, MutexGuard, Processors, Spinner, now};
use super::team::{Padded, Team};

/// How often a leader looks at the ledger while other runs want the cores too.
const REVIEW_PERIOD: Duration = Duration::from_micros(500);

/// The least time between two reviews by any leaders, since one reads every team and waiting run.
const REVIEW_GAP: Duration = Duration::from_micros(50);

/// How often a sleeping caller asks whether its run has been cancelled.
const CANCELLATION_PERIOD: Duration = Duration::from_millis(20);

/// Does the next of a series of jobs, and says whether there may be more. Between two steps a run
/// may be put aside, and go on in another thread. It must not panic, or wait for another run.
pub type Run<'a> = dyn FnMut(&mut Leader<'_>) -> bool + Send + 'a;

/// How a run is to be scheduled.
#[derive(Clone, Copy)]
pub struct Terms {
    /// How many threads it may use.
    pub width: usize,
    /// The core time that it is thought to need.
    pub expected: Duration,
    /// Whether it waits for a core if none is free. Otherwise it runs alone beside the busy threads.
    pub may_queue: bool,
    /// Whether it is worth waking workers for, even if no other run follows.
    pub may_wake: bool,
}

/// The thread that takes a run through its jobs.
pub struct Leader<'a> {
    team: Option<(&'a Arc<Scheduler>, &'a Team, Spinner<'a>)>,
    width: usize,
    /// The most threads that a job has had.
    widest: usize,
}

impl Leader<'_> {
    /// Does all of `run` on this thread, with no regard for the pool.
    #[inline]
    pub fn run_alone(mut run: impl FnMut(&mut Leader<'_>) -> bool) {
        let mut leader = Leader { team: None, width: 1, widest: 1 };
        while run(&mut leader) {}
    }

    /// Does each item of `job` once, and returns when all are done.
    #[inline]
    pub fn run(&mut self, job: Job<'_>) {
        if self.width == 1 || matches!(job.counts, [1]) { job.run_alone() } else { self.share(job) }
    }

    fn share(&mut self, job: Job<'_>) {
        let Some((scheduler, team, spinner)) = &mut self.team else { return job.run_alone() };
        let threads @ 2.. = job.parallelism().min(self.width).min(team.size.load(Relaxed)) else {
            return job.run_alone();
        };
        self.widest = self.widest.max(threads);
        let recruit = || {
            let mut state = scheduler.lock();
            state.ledger.recruit(team, threads);
            scheduler.unlock(state);
        };
        // SAFETY: the ledger gives a team one leader, and `Scheduler::lead` lets nothing unwind.
        unsafe { team.run(job, threads, spinner, recruit) }
    }
}

/// A run in the scheduler's hands. Its caller stays in [`Scheduler::run`] until this is finished with.
struct Request {
    run: *mut Run<'static>,
    terms: Terms,
    /// The core time that it has had.
    used: Duration,
    /// Where its caller sleeps, once it has been queued.
    reply: Option<Arc<Reply>>,
}

// SAFETY: a run is `Send`, and only the holder of its request uses it.
unsafe impl Send for Request {}

impl Demand for Request {
    fn width(&self) -> usize {
        self.terms.width
    }

    fn length(&self) -> Duration {
        self.terms.expected.max(self.used)
    }
}

impl Request {
    fn answer(self, outcome: Outcome) {
        if let Some(reply) = self.reply {
            *reply.outcome.lock().unwrap_or_else(PoisonError::into_inner) = Some(outcome);
            reply.is_ready.notify_one();
        }
    }
}

enum Outcome {
    /// The run is over, and took this much core time.
    Finished(Duration),
    /// The caller must do the rest itself.
    Refused,
}

#[derive(Default)]
struct Reply {
    outcome: Mutex<Option<Outcome>>,
    is_ready: Condvar,
}

impl Reply {
    /// Sleeps until there is an outcome, or for at most `limit`. It may return early with none.
    fn wait(&self, limit: Option<Duration>) -> Option<Outcome> {
        let outcome = self.outcome.lock().unwrap_or_else(PoisonError::into_inner);
        let mut outcome = match limit {
            _ if outcome.is_some() => outcome,
            Some(limit) => {
                self.is_ready.wait_timeout(outcome, limit).unwrap_or_else(PoisonError::into_inner).0
            }
            None => self.is_ready.wait(outcome).unwrap_or_else(PoisonError::into_inner),
        };
        outcome.take()
    }
}

struct State {
    ledger: Ledger<Request>,
    next_review: Instant,
    workers: Vec<JoinHandle<()>>,
    /// How many workers are neither busy nor being woken.
    sleeping: usize,
    /// How many sleeping workers should get up. Any of them will do.
    wakeups: usize,
    is_closed: bool,
}

pub struct Scheduler {
    state: Mutex<State>,
    has_wakeups: Condvar,
    /// A copy of [`Ledger::is_contended`], which leaders read at every step.
    is_contended: Padded<AtomicBool>,
    processors: Processors,
}

impl Scheduler {
    /// A scheduler that keeps at most `cores` threads busy, for runs that are at most `max_width` wide.
    pub fn new(processors: Processors, cores: usize, max_width: usize) -> Arc<Self> {
        let state = State {
            ledger: Ledger::new(cores, max_width),
            next_review: now(),
            workers: Vec::new(),
            sleeping: 0,
            wakeups: 0,
            is_closed: false,
        };
        let is_contended = Padded(AtomicBool::new(false));
        Arc::new(Self { state: Mutex::new(state), has_wakeups: Condvar::new(), is_contended, processors })
    }

    /// Takes `run` to its end, and returns the core time that it took. `last_team` is the caller's
    /// note of the team that it had before. A run that `is_cancelled` ends at its next step, and so
    /// does not wait its turn.
    pub fn run(
        self: &Arc<Self>,
        run: &mut Run<'_>,
        terms: Terms,
        last_team: &mut usize,
        is_cancelled: Option<&dyn Fn() -> bool>,
    ) -> Duration {
        // SAFETY: this does not return while anything holds the request, so the borrow may pass for static.
        let pointer = unsafe { mem::transmute::<*mut Run<'_>, *mut Run<'static>>(run) };
        let request = Request { run: pointer, terms, used: Duration::ZERO, reply: None };
        match abort_on_panic(|| self.schedule(request, last_team, is_cancelled)) {
            Outcome::Finished(used) => used,
            Outcome::Refused => {
                let start = now();
                Leader::run_alone(run);
                now() - start
            }
        }
    }

    fn schedule(
        self: &Arc<Self>,
        mut request: Request,
        last_team: &mut usize,
        is_cancelled: Option<&dyn Fn() -> bool>,
    ) -> Outcome {
        let (start, terms) = (now(), request.terms);
        let (mut state, mut place) = (self.lock(), None);
        state.ledger.make_room_for(terms.width);
        if state.ledger.admit_caller() {
            let (team, is_warm) = state.ledger.take_team(terms.width, *last_team, start);
            *last_team = team.id;
            if state.ledger.is_contended() {
                state.review(start);
            }
            self.unlock(state);
            let width = if terms.may_wake || is_warm { terms.width } else { 1 };
            (state, place) = self.lead(&team, &mut request, width, self.processors.enter_as_caller());
            state.ledger.release_caller();
            if place.is_none() {
                self.unlock(state);
                return Outcome::Finished(request.used);
            }
        } else if !terms.may_queue {
            return Outcome::Refused;
        }
        let reply = request.reply.insert(Arc::default()).clone();
        state.ledger.enqueue(request, place);
        self.unlock(state);
        loop {
            if let Some(outcome) = reply.wait(is_cancelled.map(|_| CANCELLATION_PERIOD)) {
                return outcome;
            }
            let is_own =
                |request: &Request| request.reply.as_ref().is_some_and(|own| Arc::ptr_eq(own, &reply));
            if is_cancelled.is_some_and(|is_cancelled| is_cancelled()) && self.lock().ledger.withdraw(is_own)
            {
                return Outcome::Refused;
            }
        }
    }

    /// Leads a run until it ends, or until it should give way and take the returned place in the
    /// queue. Then gives up the team, and returns with the lock held.
    fn lead<'a>(
        self: &'a Arc<Self>,
        team: &Team,
        request: &mut Request,
        width: usize,
        spinner: Spinner<'_>,
    ) -> (MutexGuard<'a, State>, Option<usize>) {
        let mut leader = Leader { team: Some((self, team, spinner)), width, widest: 1 };
        let (start, used_before) = (now(), request.used);
        let mut next_review = start + REVIEW_PERIOD;
        loop {
            // SAFETY: the run outlasts its request, which this thread holds.
            let has_more = unsafe { (*request.run)(&mut leader) };
            if has_more && !self.is_contended.0.load(Relaxed) {
                continue;
            }
            let time = now();
            if has_more && time < next_review {
                continue;
            }
            next_review = time + REVIEW_PERIOD;
            request.used = used_before + (time - start) * leader.widest as u32;
            let mut state = self.lock();
            let is_reviewed = has_more && state.review(time);
            let passing = if is_reviewed { state.ledger.let_pass(request.length(), time - start) } else { 0 };
            if !has_more || passing > 0 {
                state.ledger.release_team(team, time);
                return (state, has_more.then_some(passing));
            }
            self.unlock(state);
        }
    }

    /// The life of a worker thread, which starts as one that has been woken.
    fn work(self: &Arc<Self>) {
        let (mut state, mut last_team, mut finished) = (self.lock(), 0, None::<Request>);
        state.ledger.worker_woke();
        loop {
            let task = state.ledger.next_task(last_team, now());
            state.sleeping += usize::from(task.is_none());
            self.unlock(state);
            // Only now, so that a caller which comes straight back finds this core free if it is.
            if let Some(request) = finished.take() {
                let used = request.used;
                request.answer(Outcome::Finished(used));
            }
            match task {
                Some(Task::Lead(team, mut request)) => {
                    let (width, place);
                    (width, last_team) = (request.terms.width, team.id);
                    (state, place) = self.lead(&team, &mut request, width, self.processors.enter_as_worker());
                    match place {
                        Some(_) => state.ledger.enqueue(request, place),
                        None => finished = Some(request),
                    }
                }
                Some(Task::Help(team, seat)) => {
                    // SAFETY: the ledger gives a seat to one worker, until that one vacates it.
                    let seen = unsafe { team.help(seat, &mut self.processors.enter_as_worker()) };
                    state = self.lock();
                    state.ledger.vacate(&team, seat);
                    if team.has_missed(seat, seen) {
                        state.ledger.recruit(&team, seat + 1);
                    }
                }
                None => {
                    state = self.lock();
                    while state.wakeups == 0 {
                        if state.is_closed {
                            state.sleeping -= 1;
                            return;
                        }
                        state = self.has_wakeups.wait(state).unwrap_or_else(PoisonError::into_inner);
                    }
                    state.wakeups -= 1;
                    state.ledger.worker_woke();
                }
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets go of the lock, and wakes or starts the workers that the ledger now has tasks and cores for.
    fn unlock(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let wanted = state.ledger.workers_to_wake();
        let woken = wanted.min(state.sleeping);
        (state.sleeping, state.wakeups) = (state.sleeping - woken, state.wakeups + woken);
        for _ in woken..wanted {
            let scheduler = self.clone();
            match self.processors.spawn(state.workers.len() + 1, move || abort_on_panic(|| scheduler.work()))
            {
                Some(worker) => state.workers.push(worker),
                None => state.ledger.worker_failed().for_each(|request| request.answer(Outcome::Refused)),
            }
        }
        let is_contended = state.ledger.is_contended();
        if self.is_contended.0.load(Relaxed) != is_contended {
            self.is_contended.0.store(is_contended, Relaxed);
        }
        drop(state);
        (0..woken).for_each(|_| self.has_wakeups.notify_one());
    }

    /// Ends the workers. No run may be in flight.
    pub fn close(&self) {
        let mut state = self.lock();
        state.is_closed = true;
        state.ledger.disband(|_| true);
        let workers = mem::take(&mut state.workers);
        drop(state);
        self.has_wakeups.notify_all();
        workers.into_iter().for_each(|worker| drop(worker.join()));
    }

    #[cfg(test)]
    pub fn load(&self) -> Load {
        let state = self.lock();
        let (busy, waiting) = state.ledger.load();
        Load { busy, waiting, workers: state.workers.len() }
    }
}

/// How many threads are busy, how many runs wait, and how many workers have been started.
#[cfg(test)]
pub struct Load {
    pub busy: usize,
    pub waiting: usize,
    pub workers: usize,
}

impl State {
    /// Divides the cores again, unless that was done a moment ago. Says whether it did.
    fn review(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next_review;
        if is_due {
            self.next_review = now + REVIEW_GAP;
            self.ledger.expire_reservations(now);
        }
        is_due
    }
}

/// To unwind would free what a job borrows while other threads are still in it.
fn abort_on_panic<T>(work: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| process::abort())
}
