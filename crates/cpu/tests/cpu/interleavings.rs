//! The pool's own source under loom, which tries the interleavings of a few threads and the values
//! that the memory model lets each load see. It fails on a deadlock and on an unordered access.
#![allow(dead_code)]

#[path = "../../src/pool/deque.rs"]
mod deque;
#[path = "../../src/pool/job.rs"]
mod job;
#[path = "../../src/pool/ledger.rs"]
mod ledger;
#[path = "../../src/pool/scheduler.rs"]
mod scheduler;
mod sync;
#[path = "../../src/pool/team.rs"]
mod team;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use job::Job;
use scheduler::{Leader, Scheduler, Terms};
use sync::{AtomicBool, CLOCK, Cell, Processors, Spinner};
use team::Team;

const LONG: Duration = Duration::from_secs(1000);

/// Tries every interleaving with at most so many preemptions, or with `LOOM_MAX_PREEMPTIONS`.
fn check(preemptions: usize, tick: Duration, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || {
        CLOCK.set((Duration::ZERO, tick));
        model()
    });
}

/// Plain memory, of which each job adds one to the first words.
struct Words([Cell<u32>; 3]);

// SAFETY: loom fails the test if two threads are not ordered.
unsafe impl Sync for Words {}

impl Words {
    fn new() -> Self {
        Self([0; 3].map(Cell::new))
    }

    fn add(&self, items: Range<u32>) {
        items.map(|item| &self.0[item as usize]).for_each(|word| word.set(word.get() + 1));
    }

    fn get(&self) -> [u32; 3] {
        self.0.each_ref().map(Cell::get)
    }
}

fn terms(width: usize, expected: Duration) -> Terms {
    Terms { width, expected, may_queue: true, may_wake: true }
}

/// A run of so many jobs, each of two items.
fn run(scheduler: &Arc<Scheduler>, terms: Terms, jobs: u32) {
    let (words, mut left) = (Words::new(), jobs);
    let mut step = |leader: &mut Leader| {
        leader.run(Job { work: &|_, _, items| words.add(items), first: 0, counts: &[2] });
        left -= 1;
        left > 0
    };
    scheduler.run(&mut step, terms, &mut 0, None);
    assert_eq!(words.get(), [jobs, jobs, 0]);
}

/// Makes each run from a thread of its own, and closes the pool.
fn callers(cores: usize, max_workers: usize, runs: [(Terms, u32); 2]) {
    let scheduler = Scheduler::new(Processors { max_workers }, cores, cores);
    let (shared, [first, second]) = (scheduler.clone(), runs);
    let other = Processors { max_workers: 1 }.spawn(1, move || run(&shared, second.0, second.1)).unwrap();
    run(&scheduler, first.0, first.1);
    other.join().unwrap();
    scheduler.close();
    assert_eq!(scheduler.load().busy, 0);
}

#[test]
fn a_late_helper_takes_nothing_from_the_next_job() {
    // The second job has a new seat, or else the first item that is in the leader's deque.
    [3, 2].into_iter().for_each(two_jobs);
}

fn two_jobs(second_threads: usize) {
    check(1, Duration::ZERO, move || {
        let (team, processors) = (Arc::new(Team::new(0, 3)), &Processors { max_workers: 1 });
        team.size.store(3, Relaxed);
        let shared = team.clone();
        // SAFETY: the seat is this thread's alone.
        let helper = processors.spawn(1, move || _ = unsafe { shared.help(1, &mut Spinner::default()) });
        let words = Words::new();
        for (count, threads, expected) in [(2, 2, [1, 1, 0]), (3, second_threads, [2, 2, 1])] {
            let job = Job { work: &|_, _, items| words.add(items), first: 0, counts: &[count] };
            // SAFETY: this is the only leader, and the job has an item for each thread.
            unsafe { team.run(job, threads, &mut Spinner::default(), || ()) };
            assert_eq!(words.get(), expected);
        }
        helper.unwrap().join().unwrap();
    });
}

#[test]
fn a_helper_that_is_leaving_comes_back_for_a_job() {
    check(1, Duration::ZERO, || {
        let scheduler = Scheduler::new(Processors { max_workers: 1 }, 2, 2);
        run(&scheduler, terms(2, LONG), 1);
        // The leader's item ends only after the other, so the job needs its helper.
        let is_done = AtomicBool::new(false);
        let work = |_, _, items: Range<u32>| match items.start {
            0 => _ = Spinner::default().spin_until(|| is_done.load(Acquire), || Duration::MAX),
            _ => is_done.store(true, Release),
        };
        let mut step = |leader: &mut Leader| {
            leader.run(Job { work: &work, first: 0, counts: &[2] });
            false
        };
        scheduler.run(&mut step, terms(2, LONG), &mut 0, None);
        scheduler.close();
    });
}

#[test]
fn a_waiting_run_is_led_by_a_worker_or_else_by_its_caller() {
    for max_workers in [1, 0] {
        check(3, Duration::ZERO, move || callers(1, max_workers, [(terms(1, LONG), 1); 2]));
    }
}

#[test]
fn a_helper_leaves_to_lead_a_waiting_run() {
    check(1, Duration::ZERO, || callers(2, 2, [(terms(2, LONG), 1); 2]));
}

#[test]
fn a_run_that_gives_way_goes_on_in_another_thread() {
    let tick = Duration::from_millis(1);
    check(2, tick, move || callers(1, 1, [(terms(1, LONG), 3), (terms(1, Duration::ZERO), 1)]));
}
