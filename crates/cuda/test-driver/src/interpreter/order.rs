//! Which earlier accesses are sure to have happened before one that is made now.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// An access: from the top, its time, its line, the flags below and its thread. 0 is before all.
pub type Stamp = u64;

pub const TICK: Stamp = 1 << 31;
const LINE: Stamp = 1 << 13;
/// A write by an asynchronous copy that has not been waited for.
pub const UNFINISHED: Stamp = 1 << 12;
/// An atomic, volatile or relaxed access. Two of these do not race.
pub const STRONG: Stamp = 1 << 11;
/// A read by more lanes of the warp than the one that is named.
pub const SEVERAL: Stamp = 1 << 10;
const THREAD: Stamp = SEVERAL - 1;

/// A launch or a copy that has run.
#[derive(Default)]
pub struct Trace {
    pub name: String,
    pub time: Range<Stamp>,
    /// What a copy read and wrote. It leaves no stamps.
    pub read: Range<u64>,
    pub written: Range<u64>,
}

impl Trace {
    #[inline(always)]
    pub fn conflicts(&self, bytes: &Range<u64>, is_write: bool) -> bool {
        let meets = |own: &Range<u64>| own.start.max(bytes.start) < own.end.min(bytes.end);
        meets(&self.written) || is_write && meets(&self.read)
    }
}

/// The earlier launches and copies that may still be running.
pub struct Overlap {
    traces: Vec<Arc<Trace>>,
    pub copies: Vec<Arc<Trace>>,
    /// A time before all of them, and before the work that they overlap.
    pub start: Stamp,
}

impl Overlap {
    pub fn new(traces: impl IntoIterator<Item = Arc<Trace>>, now: Stamp) -> Self {
        let mut traces: Vec<_> = traces.into_iter().collect();
        traces.sort_by_key(|trace| trace.time.start);
        let copies = traces.iter().filter(|trace| !trace.written.is_empty()).cloned().collect();
        Self { start: traces.first().map_or(now, |first| first.time.start), traces, copies }
    }

    pub fn find(&self, stamp: Stamp) -> Option<&Trace> {
        let trace = self.traces.get(self.traces.partition_point(|trace| trace.time.end <= stamp))?;
        trace.time.contains(&stamp).then_some(trace)
    }
}

/// When each of the nested spans that hold the present began.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub launch: Stamp,
    pub block: Stamp,
    /// The block's last barrier.
    pub barrier: Stamp,
    /// When this warp took over from the last.
    pub turn: Stamp,
    /// The last time that the warp's lanes were synchronised.
    pub now: Stamp,
}

impl Times {
    pub fn tick(&mut self) -> Stamp {
        self.now += TICK;
        self.now
    }

    #[inline(always)]
    pub fn stamp(&self, line: u32, thread: usize) -> Stamp {
        self.now + Stamp::from(line) * LINE % TICK + thread as Stamp
    }
}

/// How the blocks of a launch hand on their writes, by a fence and a strong write on one side, and a strong read
/// and a fence on the other.
#[derive(Default)]
pub struct Releases {
    /// The spans that have been released at each address, in order.
    released: HashMap<u64, Vec<Range<Stamp>>>,
    /// What the block's fences have made ready for release.
    fenced: Vec<Range<Stamp>>,
    /// The addresses that the block has read strongly since its last fence, and before it.
    observed: Vec<u64>,
    acquired: Vec<u64>,
}

impl Releases {
    pub fn start_block(&mut self) {
        self.fenced.clear();
        self.observed.clear();
        self.acquired.clear();
    }

    pub fn fence(&mut self, times: &Times) {
        self.fenced.extend([times.block..times.barrier, times.turn..times.now + TICK]);
        self.acquired.append(&mut self.observed);
    }

    pub fn read(&mut self, address: u64) {
        if self.released.contains_key(&address) && !self.observed.contains(&address) {
            self.observed.push(address);
        }
    }

    pub fn write(&mut self, address: u64) {
        if !self.fenced.is_empty() {
            let spans = self.released.entry(address).or_default();
            for span in &self.fenced {
                spans.truncate(
                    spans.partition_point(|earlier| earlier.start < span.start || earlier.end > span.end),
                );
                if spans.last().is_none_or(|last| last.end <= span.start) {
                    spans.push(span.clone());
                }
            }
        }
    }

    fn has_acquired(&self, stamp: Stamp) -> bool {
        self.acquired.iter().map(|address| &self.released[address]).any(|spans| {
            spans.get(spans.partition_point(|span| span.end <= stamp)).is_some_and(|span| span.start <= stamp)
        })
    }
}

/// What one instruction knows of the past.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub times: Times,
    /// Every access before this time has happened.
    pub settled: Stamp,
    pub overlap: &'a Overlap,
    pub releases: &'a Releases,
}

impl Order<'_> {
    /// Whether `earlier` may run at the same time as `own`.
    #[inline(always)]
    pub fn is_concurrent(&self, earlier: Stamp, own: Stamp) -> bool {
        let times = &self.times;
        if earlier < self.settled {
            false
        } else if earlier >= times.now {
            (earlier ^ own) & THREAD != 0 || (earlier | own) & SEVERAL != 0
        } else if earlier >= times.block {
            (times.barrier..times.turn).contains(&earlier)
        } else if earlier >= times.launch {
            self.releases.acquired.is_empty() || !self.releases.has_acquired(earlier)
        } else {
            self.overlap.find(earlier).is_some()
        }
    }

    /// Who made an earlier access.
    pub fn describe(&self, stamp: Stamp) -> String {
        let others = if stamp & SEVERAL == 0 { "" } else { " and other lanes of its warp" };
        let whose = match self.overlap.find(stamp) {
            Some(trace) => format!("{}, which may still be running", trace.name),
            None if stamp < self.times.block => "another block".to_owned(),
            None => "this block, with no barrier between".to_owned(),
        };
        format!("at line {} by thread {}{others} of {whose}", stamp % TICK / LINE, stamp & THREAD)
    }
}
