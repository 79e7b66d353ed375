//! A block's shared memory, with a quick way to check the reads that make up most of a kernel's accesses.
//!
//! A byte is *settled* if its last write finished before the last barrier. A read of settled bytes can only race
//! with a later write, so it is put in a log, and reaches the shadow only if such a write comes near it.

use std::ops::Range;

use super::order::{Order, Stamp, Times, UNFINISHED};
use super::shadow::{Conflict, Places, Shadow};
use crate::registers::{Mask, lanes};

/// A log that grows longer than this is put in the shadow.
const MOST_READS: usize = 1024;

pub struct Shared {
    pub bytes: Vec<u8>,
    shadow: Shadow,
    is_settled: Vec<bool>,
    reads: Vec<(Places, Stamp, Times)>,
    /// From the first byte to the last of each of `reads`.
    read_spans: Vec<Range<u32>>,
    /// What the next barrier will settle.
    writes: Vec<(Places, Range<u32>)>,
}

fn meet(one: &Range<u32>, other: &Range<u32>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Shared {
    pub fn new(bytes: usize) -> Self {
        let (shadow, is_settled) = (Shadow::new(bytes), vec![false; bytes]);
        Self {
            bytes: vec![0; bytes],
            shadow,
            is_settled,
            reads: Vec::new(),
            read_spans: Vec::new(),
            writes: Vec::new(),
        }
    }

    pub fn start_block(&mut self) {
        self.is_settled.fill(false);
        self.writes.clear();
    }

    pub fn pass_barrier(&mut self) {
        self.reads.clear();
        self.read_spans.clear();
        for (places, _) in self.writes.drain(..) {
            mark(&mut self.is_settled, &places, true);
        }
    }

    /// Puts the log in the shadow if it may have a read of these bytes.
    #[inline(always)]
    fn catch_up(&mut self, span: &Range<u32>, order: &Order<'_>) -> Result<(), (usize, Conflict)> {
        if self.read_spans.iter().fold(false, |any, read| any | meet(read, span)) {
            self.read_spans.clear();
            for (places, stamp, times) in self.reads.drain(..) {
                self.shadow.read(&places, stamp, &Order { times, ..*order }, 0..Stamp::MAX)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn read<const BYTES: usize>(
        &mut self,
        places: Places,
        stamp: Stamp,
        order: &Order<'_>,
    ) -> Result<(), (usize, Conflict)> {
        let (span, mut is_settled) = (places.span(), self.reads.len() < MOST_READS);
        let bytes = Places::width::<BYTES>(places.bytes);
        for lane in lanes(places.mask) {
            is_settled &= self.is_settled[places.offsets[lane] as usize..][..bytes] == [true; 16][..bytes];
        }
        if is_settled {
            self.reads.push((places, stamp, order.times));
            self.read_spans.push(span);
            return Ok(());
        }
        self.catch_up(&span, order)?;
        self.shadow.read(&places, stamp, order, order.times.block..Stamp::MAX)
    }

    #[inline(always)]
    pub fn write(
        &mut self,
        places: Places,
        stamp: Stamp,
        order: &Order<'_>,
        changed: Mask,
    ) -> Result<(), (usize, Conflict)> {
        let span = places.span();
        self.catch_up(&span, order)?;
        mark(&mut self.is_settled, &places, false);
        if stamp & UNFINISHED == 0 {
            self.writes.push((places, span));
        } else {
            self.writes.retain(|(_, written)| !meet(written, &span));
        }
        self.shadow.write(&places, stamp, order, changed)
    }

    /// A copy that has been waited for is a write by its thread at this moment.
    pub fn finish_copy(&mut self, places: Places, stamp: Stamp) {
        self.shadow.set_writes(&places, stamp);
        self.writes.push((places, places.span()));
    }
}

fn mark(flags: &mut [bool], places: &Places, value: bool) {
    fn sized<const BYTES: usize>(flags: &mut [bool], places: &Places, value: bool) {
        lanes(places.mask).for_each(|lane| flags[places.offsets[lane] as usize..][..BYTES].fill(value));
    }
    [sized::<1>, sized::<2>, sized::<4>, sized::<8>, sized::<16>][places.bytes.ilog2() as usize](
        flags, places, value,
    );
}
