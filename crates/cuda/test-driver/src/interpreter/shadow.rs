//! The last accesses to each part of some memory.

use std::ops::Range;

use super::order::{Order, SEVERAL, STRONG, Stamp, UNFINISHED};
use crate::registers::{Lanes, Mask, lanes};

const PAGE_SHIFT: u32 = 10;

/// The bytes that some lanes access: 1 to 16 each, and aligned.
#[derive(Clone, Copy)]
pub struct Places {
    pub offsets: Lanes<u32>,
    pub mask: Mask,
    pub bytes: usize,
}

impl Places {
    /// Code is compiled for each common size, which is then `BYTES`. For the others that is 0.
    #[inline(always)]
    pub const fn width<const BYTES: usize>(bytes: usize) -> usize {
        if BYTES == 0 { bytes } else { BYTES }
    }

    /// From the first byte to the last.
    #[inline(always)]
    pub fn span(&self) -> Range<u32> {
        let (mut least, mut greatest) = (u32::MAX, 0);
        for lane in 0..32 {
            let chosen = (self.mask >> lane & 1).wrapping_neg();
            (least, greatest) =
                (least.min(self.offsets[lane] | !chosen), greatest.max(self.offsets[lane] & chosen));
        }
        least..greatest + self.bytes as u32
    }
}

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
    #[inline(always)]
    fn read(&mut self, own: Stamp, order: &Order<'_>, allowed: &Range<Stamp>) -> Result<(), Conflict> {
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

    #[inline(always)]
    fn write(&mut self, own: Stamp, order: &Order<'_>, is_change: bool) -> Result<(), Conflict> {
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

    /// Gives `visit` each cell of each lane, with that lane, until it finds a conflict.
    #[inline(always)]
    fn each(
        &mut self,
        places: &Places,
        mut visit: impl FnMut(&mut Cell, usize) -> Result<(), Conflict>,
    ) -> Result<(), (usize, Conflict)> {
        let shift = places.bytes.trailing_zeros();
        for lane in lanes(places.mask) {
            let offset = places.offsets[lane] as usize;
            let page = &mut self.0[offset >> PAGE_SHIFT];
            if shift < page.shift {
                page.split(shift);
            }
            for cell in
                &mut page.cells[(offset % (1 << PAGE_SHIFT)) >> page.shift..][..places.bytes >> page.shift]
            {
                visit(cell, lane).map_err(|conflict| (lane, conflict))?;
            }
        }
        Ok(())
    }

    /// `stamp` is lane 0's. The last writes must have happened, at times within `allowed`.
    pub fn read(
        &mut self,
        places: &Places,
        stamp: Stamp,
        order: &Order<'_>,
        allowed: Range<Stamp>,
    ) -> Result<(), (usize, Conflict)> {
        let order = *order;
        self.each(places, |cell, lane| cell.read(stamp + lane as Stamp, &order, &allowed))
    }

    /// Two writes of the same value do not race, so only the lanes that `changed` their bytes can race with a write.
    pub fn write(
        &mut self,
        places: &Places,
        stamp: Stamp,
        order: &Order<'_>,
        changed: Mask,
    ) -> Result<(), (usize, Conflict)> {
        let order = *order;
        self.each(places, |cell, lane| cell.write(stamp + lane as Stamp, &order, changed >> lane & 1 == 1))
    }

    pub fn set_writes(&mut self, places: &Places, stamp: Stamp) {
        _ = self.each(places, |cell, lane| {
            cell.write = stamp + lane as Stamp;
            Ok(())
        });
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
