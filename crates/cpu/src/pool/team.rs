//! The threads of one run: a leader that posts jobs, and helpers that share them. Nothing here locks.
//!
//! Each thread has a seat, and starts on that seat's share of a job. When it has finished, it steals
//! from other seats. The job is over when its items are done, whoever did them, so a helper that is
//! asleep, descheduled or gone holds nothing up unless it has taken some.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;
use std::{array, iter, mem};

use super::deque::{Deque, MAX_UNITS, cut_front};
use super::job::{Job, MAX_PARTS, Share, Work};
use super::sync::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Cell, Spinner, fence};

/// How long a helper waits for the next job of a run. Only serial work leaves such a gap.
const SPIN_LIMIT_IN_RUN: Duration = Duration::from_millis(3);

/// How long it waits for the next run: enough for a caller that runs a model in a loop.
const SPIN_LIMIT_BETWEEN_RUNS: Duration = Duration::from_micros(200);

const THREAD_BITS: u32 = 11;

/// A job's serial number, whether the leader's deque has anything in it, and how many threads share
/// the job. They are one word so as to be read together.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Header(u64);

impl Header {
    fn next(self, leader_has_more: bool, threads: usize) -> Self {
        Self(((self.number() + 1) << 1 | u64::from(leader_has_more)) << THREAD_BITS | threads as u64)
    }

    fn number(self) -> u64 {
        self.0 >> (THREAD_BITS + 1)
    }

    /// Without this, the job leaves the leader's deque untouched, which a late thief could take for full.
    fn leader_has_more(self) -> bool {
        self.0 >> THREAD_BITS & 1 == 1
    }

    fn threads(self) -> usize {
        self.0 as usize % (1 << THREAD_BITS)
    }
}

/// The latest job, in one cache line unless it has many parts. Cores fetch lines in pairs, so it has two to itself.
#[repr(C, align(128))]
struct Posted {
    header: AtomicU64,
    /// The work and its first part. Written only while no item is left or in hand, and read only
    /// by a helper with items in hand.
    work: Cell<(*const dyn Work, usize)>,
    /// The seat of a job's only helper. With no others to disturb, one line does for both.
    sole_helper: Seat,
    /// These may be the next job's to a thread that is late. It then finds nothing to take.
    counts: [AtomicU32; MAX_PARTS],
}

#[derive(Default)]
struct Seat {
    deque: Deque,
    /// How many items the helpers in this seat have ever finished. It wraps.
    finished: AtomicU64,
}

/// A value with a pair of cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

pub struct Team {
    pub id: usize,
    /// How many seats it may fill. A helper beyond them leaves once it has done the items in hand.
    pub size: AtomicUsize,
    /// The first seat that has no helper and none on the way.
    pub first_vacant: AtomicUsize,
    pub has_leader: AtomicBool,
    posted: Posted,
    seats: Box<[Padded<Seat>]>,
}

// SAFETY: `Posted::work` is guarded as its comment says, and what it points to is `Sync`.
unsafe impl Send for Team {}
// SAFETY: as above.
unsafe impl Sync for Team {}

impl Team {
    pub fn new(id: usize, seats: usize) -> Self {
        assert!(seats < 1 << THREAD_BITS);
        Self {
            id,
            size: AtomicUsize::new(0),
            first_vacant: AtomicUsize::new(1),
            has_leader: AtomicBool::new(false),
            posted: Posted {
                header: AtomicU64::new(0),
                sole_helper: Seat::default(),
                counts: array::from_fn(|_| AtomicU32::new(0)),
                work: Cell::new((&|_, _, _| (), 0)),
            },
            seats: (0..seats).map(|_| Padded::default()).collect(),
        }
    }

    /// Does each item of `job` once, with the helpers in the first `threads` seats, and returns when
    /// all are done. Calls `recruit` if one of those seats is vacant.
    ///
    /// # Safety
    /// Only the team's one leader may call this, and it must not unwind. The job must have an item
    /// for each of the threads.
    pub unsafe fn run(
        &self,
        job: Job<'_>,
        threads: usize,
        spinner: &mut Spinner<'_>,
        recruit: impl FnOnce(),
    ) {
        let finished = || {
            let counts = (1..threads).map(|seat| self.seat(seat, threads).finished.load(Acquire));
            counts.fold(0, u64::wrapping_add)
        };
        let (before, posted) = (finished(), &self.posted);
        // The leader's first units are in no deque, so it touches one cache line before it starts.
        let share = Share::new(job.counts, 0, threads as u32, MAX_UNITS);
        let (first, more) = cut_front(0..share.units());
        let header = Header(posted.header.load(Relaxed)).next(!more.is_empty(), threads);
        // SAFETY: the job will be over before its borrows are, so they may pass for static.
        let work = unsafe { mem::transmute::<*const (dyn Work + '_), *const dyn Work>(job.work) };
        posted.work.set((work, job.first));
        let counts = job.counts.iter().copied().chain([0]);
        posted.counts.iter().zip(counts).for_each(|(posted, count)| posted.store(count, Relaxed));
        posted.header.store(header.0, Release);
        // With the fence in `has_missed`: either a leaving helper sees the job, or this sees its seat vacant.
        fence(SeqCst);
        if self.first_vacant.load(Relaxed) < threads {
            recruit();
        }

        let work = |part, items| job.work.run(0, job.first + part, items);
        let own = share.visit(first, work);
        let claimed: u64 = (0..threads).map(|owner| self.drain(0, owner, header, job.counts, work)).sum();
        let target = before.wrapping_add(job.items() - own - claimed);
        spinner.spin_until(|| finished() == target, || Duration::MAX);
    }

    /// Shares in the team's jobs until `seat` is withdrawn or none has come for a while. Returns the
    /// last job that it saw.
    ///
    /// # Safety
    /// The seat must be this thread's alone, and not the leader's.
    pub unsafe fn help(&self, seat: usize, spinner: &mut Spinner<'_>) -> Header {
        let mut seen = Header::default();
        let limit = || match self.has_leader.load(Relaxed) {
            true => SPIN_LIMIT_IN_RUN,
            false => SPIN_LIMIT_BETWEEN_RUNS,
        };
        while spinner.spin_until(|| self.job_for(seat, seen).is_some() || !self.admits(seat), limit)
            && self.admits(seat)
        {
            if let Some(header) = self.job_for(seat, seen) {
                self.share_in(seat, header);
                seen = header;
            }
        }
        seen
    }

    /// Whether a job for `seat` was posted while its helper was giving it up, having last `seen` another.
    pub fn has_missed(&self, seat: usize, seen: Header) -> bool {
        fence(SeqCst);
        self.job_for(seat, seen).is_some()
    }

    fn seat(&self, seat: usize, threads: usize) -> &Seat {
        if (seat, threads) == (1, 2) { &self.posted.sole_helper } else { &self.seats[seat].0 }
    }

    fn admits(&self, seat: usize) -> bool {
        seat < self.size.load(Relaxed)
    }

    fn job_for(&self, seat: usize, seen: Header) -> Option<Header> {
        let header = Header(self.posted.header.load(Acquire));
        (header != seen && seat < header.threads()).then_some(header)
    }

    /// A helper's part in a job. It steals only from the seats that are a power of two further on,
    /// so that the reads grow as `threads × log(threads)`. The leader sees to whatever that leaves.
    fn share_in(&self, seat: usize, header: Header) {
        let (mut counts, mut parts) = ([0; MAX_PARTS], 0);
        for count in self.posted.counts.iter().map(|count| count.load(Relaxed)).take_while(|&count| count > 0)
        {
            (counts[parts], parts) = (count, parts + 1);
        }
        let (threads, finished) = (header.threads(), &self.seat(seat, header.threads()).finished);
        let work = |part, items| {
            let (work, first) = self.posted.work.get();
            // SAFETY: the leader stays in `run`, with the job alive, until these items are reported.
            unsafe { (*work).run(seat, first + part, items) }
        };
        let distances = iter::successors(Some(0), |&distance| Some(usize::max(2 * distance, 1)));
        for distance in distances.take_while(|&distance| distance < threads) {
            let victim = (seat + distance).checked_sub(threads).unwrap_or(seat + distance);
            match self.drain(seat, victim, header, &counts[..parts], work) {
                // Its own share has been stolen, so others are already out of work.
                0 if victim == seat => return,
                0 => {}
                items => finished.store(finished.load(Relaxed).wrapping_add(items), Release),
            }
        }
    }

    /// Does what is left of the share of `owner` on the thread in `seat`, and returns how many items that was.
    fn drain(
        &self,
        seat: usize,
        owner: usize,
        header: Header,
        counts: &[u32],
        work: impl Fn(usize, Range<u32>),
    ) -> u64 {
        let (deque, job) = (&self.seat(owner, header.threads()).deque, header.number());
        if (owner == 0 && !header.leader_has_more()) || deque.is_empty(job) {
            return 0;
        }
        let share = Share::new(counts, owner as u32, header.threads() as u32, MAX_UNITS);
        let full = if owner == 0 { cut_front(0..share.units()).1 } else { 0..share.units() };
        let claim = if seat == owner { Deque::take } else { Deque::steal };
        let mut items = 0;
        while self.admits(seat)
            && let Some(units) = claim(deque, job, &full)
        {
            items += share.visit(units, &work);
        }
        items
    }
}
