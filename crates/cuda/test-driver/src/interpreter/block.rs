//! The state of a block and of its warps, and the checked path by which every instruction reaches memory.

use std::ops::Range;

use super::counts::Counts;
use super::fault::{Cause, Result, fault};
use super::memory::Memory;
use super::order::{Order, Overlap, Releases, STRONG, Stamp, Times, UNFINISHED};
use super::shadow::{Conflict, Places};
use super::shared::Shared;
use crate::ptx::{SHARED_START, Semantics, Space};
use crate::registers::{Lanes, Mask, Registers, ballot, lanes, map};

/// Lanes that are all at one instruction.
#[derive(Clone, Copy)]
pub struct Path {
    pub at: usize,
    pub mask: Mask,
}

/// An asynchronous copy that some lanes have not waited for.
pub struct Unfinished {
    pub to: Places,
    /// How many groups each lane had committed before it.
    pub group: Lanes<u32>,
}

pub struct Warp {
    pub registers: Registers,
    /// Each lane's local memory in turn.
    pub local: Vec<u8>,
    pub first_thread: usize,
    /// The lanes that have threads.
    pub present: Mask,
    /// From the furthest on.
    pub paths: Vec<Path>,
    pub copies: Vec<Unfinished>,
    pub committed: Lanes<u32>,
    /// The lanes that have waited for the launches before this one.
    pub waited: Mask,
}

pub struct Block<'a> {
    pub card: usize,
    pub global: &'a mut Memory,
    pub shared: Shared,
    pub times: Times,
    /// What may be running before `griddepcontrol.wait`, and after it.
    pub overlaps: [Overlap; 2],
    pub releases: Releases,
    /// The line that is running.
    pub line: u32,
    pub has_waited: bool,
    /// Whether a thread let the next launch start before it had itself waited.
    pub has_launched_early: bool,
    pub counts: Option<Counts>,
}

/// What one instruction asks of memory.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub space: Space,
    pub addresses: &'a Lanes<u64>,
    pub mask: Mask,
    pub bytes: usize,
    pub alignment: usize,
    pub is_write: bool,
    pub semantics: Semantics,
    /// What is added to its stamps.
    pub flags: Stamp,
}

impl Access<'_> {
    /// Gives `visit` the bytes of those of some lanes that are within `memory`, which starts at `start`. The first
    /// must be. Gives their places, and the lanes that changed them.
    #[inline(always)]
    fn visit<const BYTES: usize>(
        self,
        mask: Mask,
        start: u64,
        memory: &mut [u8],
        visit: &mut impl FnMut(usize, &mut [u8]) -> bool,
    ) -> Result<(Places, Mask)> {
        let (offsets, first) =
            (map(|lane| self.addresses[lane].wrapping_sub(start)), mask.trailing_zeros() as usize);
        let end = (memory.len() + 1).saturating_sub(self.bytes) as u64;
        let mask = mask & ballot(|lane| offsets[lane] < end);
        if mask >> first & 1 == 0 {
            self.stray(first, start..start + memory.len() as u64)?;
        }
        let mut changed = 0;
        for lane in lanes(mask) {
            changed |= Mask::from(visit(
                lane,
                &mut memory[offsets[lane] as usize..][..Places::width::<BYTES>(self.bytes)],
            )) << lane;
        }
        Ok((Places { offsets: map(|lane| offsets[lane] as u32), mask, bytes: self.bytes }, changed))
    }

    #[cold]
    fn fault(self, cause: Cause, lane: usize, what: &str) -> Result {
        let space = match self.space {
            Space::Shared => "shared",
            Space::Local => "local",
            _ => "global",
        };
        let verb = if self.is_write { "write" } else { "read" };
        fault(
            cause,
            lane,
            format!("a {verb} of {} bytes at {space} address {:#x} {what}", self.bytes, self.addresses[lane]),
        )
    }

    #[cold]
    fn stray(self, lane: usize, nearest: Range<u64>) -> Result {
        let what =
            format!("is out of bounds: the nearest memory is {:#x}..{:#x}", nearest.start, nearest.end);
        self.fault(Cause::Stray, lane, &what)
    }

    #[cold]
    fn conflict(self, (lane, conflict): (usize, Conflict), order: Order<'_>) -> Result {
        let what = match conflict {
            Conflict::Unwritten => "finds what nothing has written".to_owned(),
            Conflict::Write(stamp) if stamp & UNFINISHED != 0 => {
                format!("meets an unfinished asynchronous copy, begun {}", order.describe(stamp))
            }
            Conflict::Write(stamp) if self.semantics == Semantics::NonCoherent => {
                format!("is non-coherent, but the memory is written {}", order.describe(stamp))
            }
            Conflict::Write(stamp) => format!("races with a write {}", order.describe(stamp)),
            Conflict::Read(stamp) => format!("races with a read {}", order.describe(stamp)),
        };
        self.fault(Cause::Other, lane, &what)
    }
}

impl Block<'_> {
    /// Gives `visit` the bytes of each lane, and checks the access. `visit` says whether it changed them.
    #[inline(always)]
    pub fn access<const BYTES: usize>(
        &mut self,
        warp: &mut Warp,
        access: Access<'_>,
        mut visit: impl FnMut(usize, &mut [u8]) -> bool,
    ) -> Result {
        let Access { space, addresses, mask, bytes, is_write, .. } = access;
        let misaligned = ballot(|lane| addresses[lane] as usize & (access.alignment - 1) != 0) & mask;
        if let Some(lane) = lanes(misaligned).next() {
            return access.fault(Cause::Misaligned, lane, &format!("is not aligned to {}", access.alignment));
        } else if space == Space::Local {
            let frame = warp.local.len() / 32;
            for lane in lanes(mask) {
                if addresses[lane].saturating_add(bytes as u64) > frame as u64 {
                    return access.stray(lane, 0..frame as u64);
                }
                visit(
                    lane,
                    &mut warp.local[lane * frame + addresses[lane] as usize..]
                        [..Places::width::<BYTES>(bytes)],
                );
            }
            return Ok(());
        }
        let (is_shared, is_coherent) = (space == Space::Shared, access.semantics != Semantics::NonCoherent);
        match &mut self.counts {
            Some(counts) if is_shared => counts.shared(addresses, mask, bytes),
            Some(counts) => counts.global(addresses, mask, bytes, is_write),
            None => {}
        }
        // A non-coherent load may be moved to the very start of the kernel.
        let (overlap, times) =
            (&self.overlaps[usize::from(is_coherent && mask & !warp.waited == 0)], self.times);
        let settled = if is_shared { times.barrier } else { overlap.start };
        let order = Order { times, settled, overlap, releases: &self.releases };
        let strong = if matches!(access.semantics, Semantics::Strong { .. }) { STRONG } else { 0 };
        let stamp = times.stamp(self.line, warp.first_thread) | access.flags | strong;
        for copy in overlap.copies.iter().filter(|_| !is_shared) {
            if let Some(lane) = lanes(mask).find(|&lane| {
                copy.conflicts(&(addresses[lane]..addresses[lane].saturating_add(bytes as u64)), is_write)
            }) {
                return access.fault(Cause::Other, lane, "races with a copy, which may still be running");
            }
        }

        let mut rest = mask;
        while let Some(first) = lanes(rest).next() {
            let (lanes, checked) = if is_shared {
                let (places, changed) =
                    access.visit::<BYTES>(rest, SHARED_START, &mut self.shared.bytes, &mut visit)?;
                let shared = &mut self.shared;
                (
                    places.mask,
                    if is_write {
                        shared.write(places, stamp, &order, changed)
                    } else {
                        shared.read::<BYTES>(places, stamp, &order)
                    },
                )
            } else {
                let region = self.global.before(addresses[first]);
                let Some(region) = region.filter(|region| region.is_pinned || region.card == self.card)
                else {
                    return access.fault(
                        Cause::Stray,
                        first,
                        "is out of bounds: it is in none of this card's memory",
                    );
                };
                let (start, (memory, shadow)) = (region.start, region.parts(is_write));
                let (places, changed) = access.visit::<BYTES>(rest, start, memory, &mut visit)?;
                let checked = match shadow {
                    Some(shadow) if is_write => shadow.write(&places, stamp, &order, changed),
                    Some(shadow) => shadow.read(
                        &places,
                        stamp,
                        &order,
                        0..if is_coherent { Stamp::MAX } else { times.launch },
                    ),
                    None => Ok(()),
                };
                (places.mask, checked)
            };
            checked.or_else(|conflict| access.conflict(conflict, order))?;
            rest &= !lanes;
        }
        Ok(())
    }
}
