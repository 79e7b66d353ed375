//! Tests of the pool, none of which depends on timing.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::thread;

use super::Pool;

fn each_item_runs_once(pool: &Pool, counts: impl Iterator<Item = u32>) {
    let mut shift = pool.shift();
    let busy: Vec<_> = (0..pool.threads()).map(|_| AtomicBool::new(false)).collect();
    for count in counts {
        let visits: Vec<_> = (0..count).map(|_| AtomicU32::new(0)).collect();
        shift.run(count, &|thread, items| {
            // A second thread under the same number shows as a miscount.
            let weight = 1 + u32::from(busy[thread].swap(true, SeqCst));
            for item in items {
                visits[item as usize].fetch_add(weight, SeqCst);
            }
            busy[thread].store(false, SeqCst);
        });
        assert!(visits.into_iter().all(|visits| visits.into_inner() == 1), "{count} items");
    }
}

/// The first item that each thread takes, when none goes on until all have one.
fn first_items(pool: &Pool, count: u32) -> Vec<Option<u32>> {
    let (firsts, all_in) = (Mutex::new(vec![None; pool.threads()]), Barrier::new(pool.threads()));
    pool.shift().run(count, &|thread, items| {
        if firsts.lock().unwrap()[thread].is_none() {
            firsts.lock().unwrap()[thread] = Some(items.start);
            all_in.wait();
        }
    });
    firsts.into_inner().unwrap()
}

#[test]
fn every_item_is_done_once() {
    for threads in [1, 2, 3, 8] {
        each_item_runs_once(&Pool::new(threads), (0..1000).map(|n| n % 67).chain([100_003]));
    }
}

#[test]
fn callers_that_come_together_all_finish() {
    let pool = Pool::new(3);
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| (0..100).for_each(|_| each_item_runs_once(&pool, 1..20)));
        }
    });
}

#[test]
fn the_caller_starts_at_the_front_and_every_worker_joins_in() {
    let firsts = first_items(&Pool::new(4), 400);
    assert!(firsts[0] == Some(0) && firsts.iter().all(Option::is_some), "{firsts:?}");
}

#[test]
fn the_run_of_a_stalled_thread_is_stolen() {
    let (pool, done, stalled) = (Pool::new(2), AtomicU32::new(0), AtomicBool::new(false));
    pool.shift().run(100, &|thread, items| {
        let count = items.len() as u32;
        if thread == 0 && !stalled.swap(true, SeqCst) {
            while done.load(SeqCst) + count < 100 {
                thread::yield_now();
            }
        }
        done.fetch_add(count, SeqCst);
    });
    assert_eq!(done.into_inner(), 100);
}

#[test]
fn one_item_starts_no_worker() {
    let pool = Pool::new(4);
    each_item_runs_once(&pool, [1].into_iter());
    assert!(pool.crew.lock().unwrap().is_none());
}

#[test]
fn idle_workers_fall_asleep_and_wake_for_the_next_job() {
    let pool = Pool::new(3);
    for _ in 0..3 {
        assert!(first_items(&pool, 30).iter().all(Option::is_some));
        while !pool.crew.lock().unwrap().as_ref().unwrap().is_asleep() {
            thread::yield_now();
        }
    }
}

#[test]
fn the_child_of_a_fork_has_workers_of_its_own() {
    let pool = Pool::new(3);
    first_items(&pool, 30);
    // SAFETY: the child uses only the pool and the allocator, and leaves without unwinding.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            let worked = first_items(&pool, 30).iter().all(Option::is_some);
            drop(pool);
            libc::_exit(i32::from(!worked));
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}
