//! The free space of an arena that is being planned, and the choice of a gap for each buffer.

use std::collections::{BTreeMap, BTreeSet};

/// How many of the latest releases are taken to be still in the cache.
const WARM: usize = 4;

#[derive(Default)]
pub(super) struct Heap {
    end: usize,
    /// The length of the gap at each offset. No two gaps touch.
    by_offset: BTreeMap<usize, usize>,
    /// The same gaps, as `(length, offset)`.
    by_length: BTreeSet<(usize, usize)>,
    /// The offsets of the latest releases, newest first.
    warm: [usize; WARM],
}

impl Heap {
    /// The most that has been in use.
    pub fn end(&self) -> usize {
        self.end
    }

    /// The offset of `length` free bytes, or `None` if the arena's length would overflow.
    pub fn take(&mut self, length: usize) -> Option<usize> {
        if length == 0 {
            return Some(0);
        }
        let tightest = || self.by_length.range((length, 0)..).next().map(|&(gap, offset)| (offset, gap));
        let last = || self.gap_at(self.end.checked_sub(1)?);
        let (offset, gap) = self.warm_gap(length).or_else(tightest).or_else(last).unwrap_or((self.end, 0));
        self.remove(offset, gap);
        if gap > length {
            self.insert(offset + length, gap - length);
        }
        self.end = self.end.max(offset.checked_add(length)?);
        Some(offset)
    }

    /// Frees what `take` gave.
    pub fn give_back(&mut self, offset: usize, length: usize) {
        if length == 0 {
            return;
        }
        let (mut start, mut end) = (offset, offset + length);
        let neighbours = [offset.checked_sub(1).and_then(|before| self.gap_at(before)), self.gap_at(end)];
        for (at, gap) in neighbours.into_iter().flatten() {
            self.remove(at, gap);
            (start, end) = (start.min(at), end.max(at + gap));
        }
        self.insert(start, end - start);
        self.warm.rotate_right(1);
        self.warm[0] = offset;
    }

    /// A gap that was freed lately. One much longer than `length` is passed over, because a small
    /// buffer that splits it makes the next large one grow the arena.
    fn warm_gap(&self, length: usize) -> Option<(usize, usize)> {
        self.warm.iter().filter_map(|&at| self.gap_at(at)).find(|&(_, gap)| (gap / 2..=gap).contains(&length))
    }

    /// The offset and length of the gap that holds the byte at `position`.
    fn gap_at(&self, position: usize) -> Option<(usize, usize)> {
        let (&offset, &length) = self.by_offset.range(..=position).next_back()?;
        (position < offset + length).then_some((offset, length))
    }

    fn insert(&mut self, offset: usize, length: usize) {
        self.by_offset.insert(offset, length);
        self.by_length.insert((length, offset));
    }

    fn remove(&mut self, offset: usize, length: usize) {
        self.by_offset.remove(&offset);
        self.by_length.remove(&(length, offset));
    }
}
