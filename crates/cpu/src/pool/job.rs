//! A job, and which of its items each thread starts with.

use std::ops::Range;

/// How many parts a job can have. Their counts fit in one cache line with the rest of the job.
pub const MAX_PARTS: usize = 8;

/// What the items of a job are.
pub trait Work: Sync {
    /// Does some items of a part, on the thread of this number, where the leader is 0. It must not panic.
    fn run(&self, thread: usize, part: usize, items: Range<u32>);
}

impl<F: Fn(usize, usize, Range<u32>) + Sync> Work for F {
    fn run(&self, thread: usize, part: usize, items: Range<u32>) {
        self(thread, part, items)
    }
}

/// Work that may be done in any order: the workgroups of one kernel, or of a few independent ones.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub work: &'a dyn Work,
    /// The number of the first part. The others follow it.
    pub first: usize,
    /// How many items each part has, for at most [`MAX_PARTS`] parts. None is 0.
    pub counts: &'a [u32],
}

impl Job<'_> {
    #[inline]
    pub fn items(&self) -> u64 {
        self.counts.iter().copied().map(u64::from).sum()
    }

    /// How many threads it is worth. A part of one item is nearly always too small to hand over.
    #[inline]
    pub fn parallelism(&self) -> usize {
        let items = usize::try_from(self.items()).unwrap_or(usize::MAX);
        if items == self.counts.len() { 1 } else { items }
    }

    #[inline]
    pub fn run_alone(&self) {
        self.counts.iter().zip(self.first..).for_each(|(&count, part)| self.work.run(0, part, 0..count));
    }
}

/// One thread's run of each part of a job. It is taken in units, which are single items if it has few.
#[derive(Default)]
pub struct Share {
    runs: [Range<u32>; MAX_PARTS],
    items: u64,
    units: u32,
}

impl Share {
    /// Thread `t` gets the `t`-th run of each part. Parts with fewer items than there are threads
    /// are dealt out an item to a thread, each starting where the last one stopped.
    #[inline]
    pub fn new(counts: &[u32], thread: u32, threads: u32, max_units: u32) -> Self {
        let (mut share, mut position) = (Self::default(), thread);
        for (run, &count) in share.runs.iter_mut().zip(counts) {
            if count >= threads {
                let (each, rest) = (count / threads, count % threads);
                let boundary = |n: u32| each * n + if rest == 0 { 0 } else { (rest * n).div_ceil(threads) };
                *run = boundary(thread)..boundary(thread + 1);
            } else {
                *run = position.min(count)..(position + 1).min(count);
                position = position.checked_sub(count).unwrap_or_else(|| position + threads - count);
            }
            share.items += run.len() as u64;
        }
        share.units = share.items.min(max_units.into()) as u32;
        share
    }

    #[inline]
    pub fn units(&self) -> u32 {
        self.units
    }

    /// Calls `visit` with the position of each part that has items among `units`, and with those
    /// items. Returns how many there were.
    pub fn visit(&self, units: Range<u32>, mut visit: impl FnMut(usize, Range<u32>)) -> u64 {
        let boundary = |unit: u32| match self.items == u64::from(self.units) {
            true => unit.into(),
            false => self.items * u64::from(unit) / u64::from(self.units),
        };
        let (mut start, mut end) = (boundary(units.start), boundary(units.end));
        let items = end - start;
        for (part, run) in self.runs.iter().enumerate() {
            let length = run.len() as u64;
            if start < length {
                visit(part, run.start + start as u32..run.start + end.min(length) as u32);
            }
            if end <= length {
                break;
            }
            (start, end) = (start.saturating_sub(length), end - length);
        }
        items
    }
}
