//! Tests of the pool with real threads. None depends on how fast anything is.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex, mpsc};
use std::thread::{self, Scope};
use std::time::Duration;

use precast_device::Cancellation;

use super::job::Share;
use super::scheduler::Terms;
use super::*;

const LONG: Duration = Duration::from_secs(1000);

fn until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_micros(50));
    }
}

fn run(pool: &Pool, width: usize, expected: Duration, mut run: impl FnMut(&mut Leader) -> bool + Send) {
    pool.scheduler.run(&mut run, Terms { width, expected, may_queue: true, may_wake: true }, &mut 0, None);
}

fn run_once(pool: &Pool, width: usize, step: impl Fn(&mut Leader) + Sync) {
    run(pool, width, LONG, |leader| {
        step(leader);
        false
    })
}

/// Checks that each item is done once, by threads with different numbers below `width`.
fn check_job(leader: &mut Leader, width: usize, counts: &[u32], during: impl Fn() + Sync) {
    let is_busy: Vec<_> = (0..width).map(|_| AtomicBool::new(false)).collect();
    let visits: Vec<Vec<_>> = counts.iter().map(|&n| (0..n).map(|_| AtomicU32::new(0)).collect()).collect();
    let work = |thread: usize, part: usize, items: Range<u32>| {
        // A second thread under the same number shows as a miscount.
        let weight = 1 + u32::from(is_busy[thread].swap(true, SeqCst));
        during();
        for item in items {
            visits[part - 10][item as usize].fetch_add(weight, SeqCst);
        }
        is_busy[thread].store(false, SeqCst);
    };
    leader.run(Job { work: &work, first: 10, counts });
    assert!(visits.into_iter().flatten().all(|visits| visits.into_inner() == 1), "{counts:?}");
}

fn some_counts(random: &mut fastrand::Rng, most: u32) -> Vec<u32> {
    let parts = if random.bool() { 1 } else { random.usize(1..=MAX_PARTS) };
    (0..parts).map(|_| 1 + (random.u32(0..most) >> random.u32(0..6))).collect()
}

/// The first item that each thread takes, when none goes on until all have one.
fn first_items(leader: &mut Leader, threads: usize, count: u32) -> Vec<Option<u32>> {
    let (firsts, all_in) = (Mutex::new(vec![None; threads]), Barrier::new(threads));
    let work = |thread: usize, _, items: Range<u32>| {
        if firsts.lock().unwrap()[thread].is_none() {
            firsts.lock().unwrap()[thread] = Some(items.start);
            all_in.wait();
        }
    };
    leader.run(Job { work: &work, first: 0, counts: &[count] });
    firsts.into_inner().unwrap()
}

fn every_thread_joins_in(pool: &Pool, threads: usize) {
    let starts: Vec<_> = (0..threads as u32).map(|thread| Some(3 * thread)).collect();
    run_once(pool, threads, |leader| assert_eq!(first_items(leader, threads, 3 * threads as u32), starts));
}

/// Starts a run that holds a core in one step until the returned sender is dropped.
fn hold_a_core<'a>(scope: &'a Scope<'a, '_>, pool: &'a Pool) -> mpsc::Sender<()> {
    let ((release, released), (start, started)) = (mpsc::channel(), mpsc::channel());
    scope.spawn(move || run(pool, 1, LONG, move |_| start.send(()).is_ok() && released.recv().is_ok()));
    started.recv().unwrap();
    release
}

#[test]
fn shares_are_runs_in_order_that_cover_a_job() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let most = *random.choice(&[4, 300, u32::MAX]).unwrap();
        let counts = some_counts(&mut random, most);
        let threads = counts.iter().fold(0, |sum: u32, &n| sum.saturating_add(n)).min(random.u32(1..=128));
        let mut runs = vec![Vec::new(); counts.len()];
        for thread in 0..threads {
            let share = Share::new(&counts, thread, threads, 63);
            assert!(share.units() > 0, "thread {thread} of {threads} has none of {counts:?}");
            for unit in 0..share.units() {
                assert!(share.visit(unit..unit + 1, |part, items| runs[part].push(items)) > 0);
            }
        }
        for (mut runs, &count) in runs.into_iter().zip(&counts) {
            if count < threads {
                runs.sort_by_key(|run| run.start);
            }
            let end =
                runs.iter().try_fold(0, |end, run| (run.start == end && end < run.end).then_some(run.end));
            assert_eq!(end, Some(count), "{counts:?} on {threads}");
        }
    }
}

#[test]
fn every_item_is_done_once() {
    for (threads, jobs) in [(1, 50), (2, 1000), (3, 500), (8, 500), (128, 100)] {
        let (pool, mut random) = (Pool::with_cores(threads), fastrand::Rng::with_seed(2));
        let mut jobs = (0..jobs).map(|_| some_counts(&mut random, 8 * threads as u32)).chain([vec![100_003]]);
        every_thread_joins_in(&pool, threads);
        run(&pool, threads, LONG, |leader| {
            jobs.next().inspect(|counts| check_job(leader, threads, counts, thread::yield_now)).is_some()
        });
    }
}

#[test]
fn callers_of_any_width_keep_no_more_threads_busy_than_there_are_cores() {
    for (cores, callers, runs) in
        [(1, 4, 20), (2, 2, 100), (2, 32, 10), (5, 3, 50), (128, 8, 5), (16, 128, 2)]
    {
        let (pool, busy) = (&Pool::with_cores(cores), &AtomicUsize::new(0));
        let count_in = move || {
            assert!(busy.fetch_add(1, SeqCst) < cores);
            thread::yield_now();
            busy.fetch_sub(1, SeqCst);
        };
        let call = move |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..runs {
                let (width, expected) =
                    (random.usize(1..=cores), Duration::from_micros(1 << random.u32(0..16)));
                let mut jobs = (0..random.usize(..8)).map(|_| some_counts(&mut random, 40));
                run(pool, width, expected, |leader| {
                    jobs.next().inspect(|counts| check_job(leader, width, counts, count_in)).is_some()
                });
            }
        };
        thread::scope(|scope| (0..callers).for_each(|seed| drop(scope.spawn(move || call(seed)))));
        until(|| pool.scheduler.load().busy == 0);
        assert!(pool.scheduler.load().workers <= cores);
    }
}

#[test]
fn the_share_of_a_stalled_thread_is_stolen() {
    for stalled in [0, 1] {
        let (done, has_stalled) = (AtomicU32::new(0), AtomicBool::new(false));
        let work = |thread, _, items: Range<u32>| {
            let count = items.len() as u32;
            if thread == stalled && !has_stalled.swap(true, SeqCst) {
                until(|| done.load(SeqCst) + count == 100);
            }
            until(|| has_stalled.load(SeqCst));
            done.fetch_add(count, SeqCst);
        };
        run_once(&Pool::with_cores(2), 2, |leader| leader.run(Job { work: &work, first: 0, counts: &[100] }));
        assert_eq!(done.into_inner(), 100);
    }
}

#[test]
fn a_job_starts_no_more_workers_than_it_can_use() {
    let pool = Pool::with_cores(8);
    for (counts, workers) in [(&[1][..], 0), (&[1, 1, 1], 0), (&[2, 1], 2)] {
        run_once(&pool, 8, |leader| check_job(leader, 8, counts, || ()));
        assert_eq!(pool.scheduler.load().workers, workers);
    }
}

#[test]
fn idle_workers_fall_asleep_and_wake_for_the_next_job() {
    for threads in [3, 128] {
        let pool = Pool::with_cores(threads);
        for _ in 0..3 {
            every_thread_joins_in(&pool, threads);
            until(|| pool.scheduler.load().busy == 0);
        }
        assert_eq!(pool.scheduler.load().workers, threads - 1);
    }
}

#[test]
fn runs_in_flight_share_the_cores_and_the_last_one_gets_them_all() {
    let pool = &Pool::with_cores(7);
    // It goes on until a job has had exactly this many threads, and `is_over` too.
    let run_until = |width, threads: usize, reached: &AtomicBool, is_over: &(dyn Fn() -> bool + Sync)| {
        run(pool, width, LONG, |leader| {
            let most = AtomicUsize::new(0);
            let work = |thread: usize, _, _| {
                most.fetch_max(thread + 1, SeqCst);
                thread::sleep(Duration::from_micros(100));
            };
            leader.run(Job { work: &work, first: 0, counts: &[7] });
            reached.fetch_or(most.into_inner() == threads, SeqCst);
            !is_over()
        })
    };
    let reached = [(); 3].map(|()| AtomicBool::new(false));
    let all_reached = || reached.iter().all(|reached| reached.load(SeqCst));
    thread::scope(|scope| {
        for ((width, threads), reached) in [(1, 1), (7, 3), (7, 3)].into_iter().zip(&reached) {
            scope.spawn(move || run_until(width, threads, reached, &all_reached));
        }
    });
    let reached = AtomicBool::new(false);
    run_until(7, 7, &reached, &|| reached.load(SeqCst));
}

#[test]
fn like_runs_wait_their_turn_in_order() {
    let (pool, order) = (&Pool::with_cores(1), &Mutex::new(Vec::new()));
    thread::scope(|scope| {
        let _held = hold_a_core(scope, pool);
        for caller in 0..6 {
            let mut steps = 0..3;
            scope.spawn(move || {
                run(pool, 1, LONG, |_| {
                    thread::sleep(Duration::from_millis(1));
                    steps.next().inspect(|_| order.lock().unwrap().push(caller)).is_some()
                })
            });
            until(|| pool.scheduler.load().waiting == caller + 1);
        }
    });
    assert_eq!(*order.lock().unwrap(), (0..18).map(|step| step / 3).collect::<Vec<_>>());
}

#[test]
fn a_short_run_passes_long_ones_which_keep_their_order() {
    let (pool, order) = (&Pool::with_cores(1), &Mutex::new(Vec::new()));
    let note = |name| order.lock().unwrap().push(name);
    let is_unfinished = |name| order.lock().unwrap().is_empty() || (note(name), false).1;
    thread::scope(|scope| {
        scope.spawn(|| run(pool, 1, LONG, |_| is_unfinished("running")));
        until(|| pool.scheduler.load().busy == 1);
        scope.spawn(|| run(pool, 1, LONG, |_| is_unfinished("waiting")));
        until(|| pool.scheduler.load().waiting == 1);
        run(pool, 1, Duration::from_millis(1), |_| (note("short"), false).1);
    });
    assert_eq!(*order.lock().unwrap(), ["short", "running", "waiting"]);
}

#[test]
fn a_run_that_is_known_to_be_short_never_waits() {
    let pool = Pool::with_cores(1);
    let mut client = Client::new(pool.clone(), 1);
    let signature = |sizes| Signature { steps: 1, sizes };
    // The system may hold up any one run.
    while !client.is_short(signature(0)) {
        client.run(signature(0), None, |_| false);
    }
    thread::scope(|scope| {
        let (_held, caller) = (hold_a_core(scope, &pool), thread::current().id());
        for sizes in [0, 1] {
            let mut leader = None;
            client.run(signature(sizes), None, |_| leader.replace(thread::current().id()).is_some());
            assert_eq!(leader, Some(caller));
        }
    });
}

#[test]
fn a_short_run_with_other_sizes_gets_helpers() {
    let mut client = Client::new(Pool::with_cores(3), 3);
    while !client.is_short(Signature::default()) {
        client.run(Signature::default(), None, |_| false);
    }
    client.run(Signature { steps: 0, sizes: 1 }, None, |leader| first_items(leader, 3, 3).contains(&None));
}

#[test]
fn a_cancelled_run_leaves_the_queue() {
    let pool = &Pool::with_cores(1);
    let cancellation = Cancellation::default();
    thread::scope(|scope| {
        let _held = hold_a_core(scope, pool);
        let call = || Client::new(pool.clone(), 1).run(Signature::default(), Some(&cancellation), |_| false);
        let caller = scope.spawn(call);
        until(|| pool.scheduler.load().waiting == 1);
        cancellation.cancel();
        caller.join().unwrap();
        assert_eq!(pool.scheduler.load().waiting, 0);
    });
}

#[test]
fn the_condition_of_a_cancellation_may_start_a_run_or_panic() {
    let pool = Pool::with_cores(1);
    let inner = pool.clone();
    let cancellation = Cancellation::when(move || {
        Client::new(inner.clone(), 1).run(Signature::default(), None, |_| false);
        std::panic::resume_unwind(Box::new(()))
    });
    Client::new(pool, 1).run(Signature::default(), Some(&cancellation), |_| !is_cancelled(&cancellation));
    assert!(cancellation.is_cancelled());
}

#[test]
#[cfg(target_os = "linux")]
fn threads_with_the_same_cpus_share_a_pool_and_others_find_their_own() {
    let (pool, all) = (Pool::shared(), Affinity::of_this_thread());
    assert!(std::sync::Arc::ptr_eq(&pool, &thread::spawn(Pool::shared).join().unwrap()));
    let pin = |cpu| {
        let mut set = rustix::thread::CpuSet::new();
        set.set(cpu);
        rustix::thread::sched_setaffinity(None, &set).unwrap();
    };
    let pinned =
        thread::scope(|scope| scope.spawn(|| (pin(all.cpus()[0]), Pool::shared()).1).join().unwrap());
    assert_eq!((pinned.cores(), pinned.max_width()), (1, 1));
    if let Some(&other) = all.cpus().get(1) {
        thread::scope(|scope| {
            let _held = hold_a_core(scope, &pinned);
            let call =
                || (pin(other), Client::new(pinned.clone(), 1).run(Signature::default(), None, |_| false));
            thread::scope(|scope| drop(scope.spawn(call)));
        });
    }
}

#[test]
#[cfg(unix)]
fn the_child_of_a_fork_has_workers_of_its_own() {
    let pool = Pool::with_cores(2);
    every_thread_joins_in(&pool, 2);
    let mut client = Client::new(pool.clone(), 2);
    let threads = Affinity::of_this_thread().cpus().len().min(2);
    thread::scope(|scope| {
        // In the child, these never give their cores back.
        let _held = [hold_a_core(scope, &pool), hold_a_core(scope, &pool)];
        // SAFETY: the child uses only the pool and the allocator, and leaves without unwinding.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                let mut firsts = Vec::new();
                client.run(Signature::default(), None, |leader| {
                    firsts = first_items(leader, threads, 30);
                    false
                });
                drop(client);
                libc::_exit(i32::from(firsts.len() != threads || firsts.contains(&None)));
            }
            let mut status = -1;
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
    });
}
