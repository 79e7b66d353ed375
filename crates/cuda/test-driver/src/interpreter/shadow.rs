//! The last accesses to each part of some memory.

use std::ops::Range;

use super::order::{Order, SEVERAL, STRONG, Stamp, UNFINISHED};

const PAGE_SHIFT: u32 = 10;

#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub write: Stamp,
    /// Of the reads that may be concurrent, the oldest. Its warp has had its turn, so whoever writes next is another.
    pub read: Stamp,
}

/// An access that an earlier one rules out.
pub enum Conflict {
    Write(Stamp),
    Read(Stamp),
    Unwritten,
}

impl Cell {
    /// The last write must be within `allowed`, and must have happened.
    #[inline(always)]
    pub fn read(&mut self, own: Stamp, order: &Order<'_>, allowed: &Range<Stamp>) -> Result<(), Conflict> {
        if self.write < allowed.start {
            return Err(Conflict::Unwritten);
        } else if self.write & UNFINISHED != 0
            || self.write >= allowed.end
            || order.is_concurrent(self.write, own) && self.write & own & STRONG == 0
        {
            return Err(Conflict::Write(self.write));
        }
        if !order.is_concurrent(self.read, own) {
            self.read = own;
        } else if self.read >= order.times.now {
            self.read |= SEVERAL;
        }
        Ok(())
    }

    /// Two writes of the same value do not race.
    #[inline(always)]
    pub fn write(&mut self, own: Stamp, order: &Order<'_>, is_change: bool) -> Result<(), Conflict> {
        let races = |earlier| order.is_concurrent(earlier, own) && earlier & own & STRONG == 0;
        if self.write & UNFINISHED != 0 && self.write >= order.times.block || is_change && races(self.write) {
            return Err(Conflict::Write(self.write));
        } else if races(self.read) {
            return Err(Conflict::Read(self.read));
        }
        self.write = own;
        Ok(())
    }
}

/// Each cell stands for `1 << shift` bytes, the size of the narrowest access so far.
#[derive(Clone)]
struct Page {
    shift: u32,
    cells: Box<[Cell]>,
}

impl Page {
    #[cold]
    fn split(&mut self, shift: u32) {
        let coarse =
            |index: usize| self.cells.get(index >> (self.shift - shift)).copied().unwrap_or_default();
        *self = Self { shift, cells: (0..1 << (PAGE_SHIFT - shift)).map(coarse).collect() };
    }
}

pub struct Shadow(Vec<Page>);

impl Shadow {
    pub fn new(bytes: usize) -> Self {
        Self(vec![Page { shift: PAGE_SHIFT, cells: Box::default() }; bytes.div_ceil(1 << PAGE_SHIFT)])
    }

    /// The cells of 1 to 16 bytes that are aligned.
    #[inline(always)]
    pub fn cells(&mut self, offset: usize, bytes: usize) -> &mut [Cell] {
        let page = &mut self.0[offset >> PAGE_SHIFT];
        if bytes.trailing_zeros() < page.shift {
            page.split(bytes.trailing_zeros());
        }
        &mut page.cells[(offset % (1 << PAGE_SHIFT)) >> page.shift..][..bytes >> page.shift]
    }

    /// The cells that there are within any range, each with its offset.
    pub fn within(&self, range: Range<usize>) -> impl Iterator<Item = (usize, Cell)> {
        (range.start >> PAGE_SHIFT..range.end.div_ceil(1 << PAGE_SHIFT)).flat_map(move |number| {
            let (page, range) = (&self.0[number], range.clone());
            let cells = page.cells.iter().enumerate();
            let cells =
                cells.map(move |(index, cell)| ((number << PAGE_SHIFT) + (index << page.shift), *cell));
            cells.filter(move |(offset, _)| *offset < range.end && offset + (1 << page.shift) > range.start)
        })
    }
}
