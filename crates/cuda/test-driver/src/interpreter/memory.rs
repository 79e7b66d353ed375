//! The address space that all cards and the host's pinned memory share.

use std::ops::Range;
use std::sync::Arc;

use super::fault::{Cause, Result, fault};
use super::order::{Overlap, Stamp, TICK, Trace};
use super::shadow::Shadow;

/// Linux maps nothing here, so the host cannot follow a card's addresses.
const DEVICE_START: u64 = 1 << 44;
const ALIGNMENT: usize = 256;
/// The addresses that are left unused between two allocations.
const GAP: u64 = 1 << 24;
/// So much of new memory is set to what is a NaN in every format.
const POISONED: usize = 64 << 20;
/// Larger allocations get a shadow only when a kernel first writes to them, so that weights need none.
const ALWAYS_SHADOWED: usize = 1 << 20;

pub struct Region {
    pub start: u64,
    /// The card whose context made it.
    pub card: usize,
    pub is_pinned: bool,
    storage: Vec<u8>,
    /// What comes before the aligned start in `storage`.
    padding: usize,
    shadow: Option<Shadow>,
}

impl Region {
    fn new(start: Option<u64>, card: usize, bytes: usize) -> Self {
        let mut storage = vec![0; bytes + ALIGNMENT];
        let padding = storage.as_ptr().align_offset(ALIGNMENT);
        storage.truncate(padding + bytes);
        storage[padding..][..bytes.min(POISONED)].fill(0xff);
        let (host, shadow) =
            (storage.as_mut_ptr() as usize + padding, (bytes <= ALWAYS_SHADOWED).then(|| Shadow::new(bytes)));
        Self {
            start: start.unwrap_or(host as u64),
            card,
            is_pinned: start.is_none(),
            storage,
            padding,
            shadow,
        }
    }

    pub fn addresses(&self) -> Range<u64> {
        self.start..self.start + (self.storage.len() - self.padding) as u64
    }

    #[inline(always)]
    pub(super) fn parts(&mut self, is_write: bool) -> (&mut [u8], Option<&mut Shadow>) {
        let bytes = &mut self.storage[self.padding..];
        if is_write && self.shadow.is_none() {
            self.shadow = Some(Shadow::new(bytes.len()));
        }
        (bytes, self.shadow.as_mut())
    }
}

/// What a copy writes.
pub enum Source {
    Address(u64),
    Bytes(Vec<u8>),
    Byte(u8),
}

#[derive(Default)]
pub struct Memory {
    /// In the order of their addresses.
    regions: Vec<Region>,
    /// No address is given out twice, so a stale one is always known for what it is.
    used: u64,
    pub(super) now: Stamp,
}

impl Memory {
    pub fn allocate(&mut self, card: usize, bytes: usize, is_pinned: bool) -> u64 {
        // An odd multiple of the alignment that is promised.
        let region =
            Region::new((!is_pinned).then_some(DEVICE_START + self.used + ALIGNMENT as u64), card, bytes);
        self.used += (bytes as u64).next_multiple_of(GAP) + GAP;
        let start = region.start;
        self.regions.insert(self.regions.partition_point(|other| other.start < start), region);
        start
    }

    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    pub fn free(&mut self, is_freed: impl Fn(&Region) -> bool) {
        self.regions.retain(|region| !is_freed(region));
    }

    /// The last allocation that starts at or before an address.
    #[inline(always)]
    pub(super) fn before(&mut self, address: u64) -> Option<&mut Region> {
        let index = self.regions.partition_point(|region| region.start <= address).checked_sub(1)?;
        Some(&mut self.regions[index])
    }

    /// The allocation that holds all of a range.
    pub fn holder(&mut self, address: u64, bytes: usize) -> Option<&mut Region> {
        self.before(address).filter(|region| address.saturating_add(bytes as u64) <= region.addresses().end)
    }

    /// Whether an address is among those that cards' memory has.
    pub fn is_device_address(&self, address: u64) -> bool {
        (DEVICE_START..DEVICE_START + self.used).contains(&address)
    }

    /// Bytes for a copy to use, if no work that may still be running conflicts with that.
    fn claim(&mut self, address: u64, bytes: usize, is_write: bool, overlap: &Overlap) -> Result<&mut [u8]> {
        let (verb, now) = (if is_write { "writes" } else { "reads" }, self.now);
        let Some(region) = self.holder(address, bytes) else {
            return fault(Cause::Stray, 0, format!("a copy {verb} {address:#x}, which has been freed"));
        };
        let (offset, addresses) = ((address - region.start) as usize, address..address + bytes as u64);
        let copy = overlap
            .copies
            .iter()
            .find(|copy| copy.conflicts(&addresses, is_write))
            .map(|copy| (address, &**copy));
        let shadow = region.shadow.iter().filter(|_| overlap.start < now);
        let launch =
            shadow.flat_map(|shadow| shadow.within(offset..offset + bytes)).find_map(|(offset, cell)| {
                let trace =
                    overlap.find(cell.write).or_else(|| overlap.find(cell.read).filter(|_| is_write))?;
                Some((region.start + offset as u64, trace))
            });
        if let Some((address, Trace { name, .. })) = copy.or(launch) {
            return fault(Cause::Other, 0, format!("a copy {verb} {address:#x}, and races with {name}"));
        }
        Ok(&mut region.parts(false).0[offset..][..bytes])
    }

    /// Runs a copy to the host's own memory, beside some work that may still be running.
    pub fn read(&mut self, from: u64, to: &mut [u8], running: &[Arc<Trace>]) -> Result {
        let overlap = Overlap::new(running.iter().cloned(), self.now);
        self.claim(from, to.len(), false, &overlap).map(|bytes| to.copy_from_slice(bytes))
    }

    /// Runs any other copy.
    pub fn write(&mut self, source: &Source, to: u64, bytes: usize, running: &[Arc<Trace>]) -> Result<Trace> {
        let (overlap, mut read) = (Overlap::new(running.iter().cloned(), self.now), 0..0);
        let target = self.claim(to, bytes, true, &overlap)?;
        match *source {
            Source::Bytes(ref staged) => target.copy_from_slice(staged),
            Source::Byte(value) => target.fill(value),
            Source::Address(from) => {
                let staged = self.claim(from, bytes, false, &overlap)?.to_vec();
                self.claim(to, bytes, true, &overlap)?.copy_from_slice(&staged);
                read = from..from + bytes as u64;
            }
        }
        self.now += TICK;
        Ok(Trace {
            name: "a copy".to_owned(),
            time: self.now..self.now,
            read,
            written: to..to + bytes as u64,
        })
    }
}
