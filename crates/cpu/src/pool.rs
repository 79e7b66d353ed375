//! The thread pool, which shares the items of a job among the caller and its workers.
//!
//! A job's items are cut into one run for each thread, so that from one job to the next a core
//! keeps the same part of the data. A thread that finishes its run steals from the end of another's.
//! The job is over when its items are done, whoever did them, so a worker that is asleep or
//! descheduled holds nothing up unless it has taken some.

mod crew;
mod lane;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use crew::Crew;

/// Does some items of a job on the thread of the given number, where the caller is 0.
pub type Job<'a> = dyn Fn(usize, Range<u32>) + Sync + 'a;

/// Workers that serve one caller at a time. They are started by the first job that can use them.
pub struct Pool {
    threads: usize,
    /// Only ever tried: a caller that finds the workers busy has its own thread to work on. So
    /// does the child of a `fork` that was made while another thread had them.
    crew: Mutex<Option<Crew>>,
}

impl Pool {
    /// A pool of `threads` threads, counting the caller's.
    pub fn new(threads: usize) -> Self {
        Self { threads, crew: Mutex::new(None) }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Starts a series of jobs, between which the workers stay awake.
    pub fn shift(&self) -> Shift<'_> {
        Shift { pool: self, crew: None }
    }
}

/// One caller's series of jobs.
pub struct Shift<'a> {
    pool: &'a Pool,
    crew: Option<MutexGuard<'a, Option<Crew>>>,
}

impl Shift<'_> {
    /// Does each of the items `0..count` once, and returns when all are done. `job` must not panic.
    #[inline]
    pub fn run(&mut self, count: u32, job: &Job<'_>) {
        match (count > 1 && self.pool.threads > 1).then(|| self.crew()).flatten() {
            Some(crew) => crew.run(count, job),
            None => job(0, 0..count),
        }
    }

    fn crew(&mut self) -> Option<&mut Crew> {
        if self.crew.is_none() {
            let mut crew = self.pool.crew.try_lock().ok()?;
            crew.take_if(|crew| crew.is_lost());
            crew.get_or_insert_with(|| Crew::start(self.pool.threads)).set_on_duty(true);
            self.crew = Some(crew);
        }
        self.crew.as_mut()?.as_mut()
    }
}

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        if let Some(crew) = self.crew.as_ref().and_then(|crew| crew.as_ref()) {
            crew.set_on_duty(false);
        }
    }
}
