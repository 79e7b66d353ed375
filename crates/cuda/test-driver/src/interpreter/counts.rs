//! What a launch asks of a card's memory.

use crate::registers::{Lanes, Mask, lanes};

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// The passes over shared memory that there would be if no two lanes met in a bank.
    pub shared_requests: u64,
    /// The further passes that they take because some do.
    pub bank_conflicts: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// The pieces of 32 bytes of global memory that each instruction touches in each warp, added up.
    pub sectors: u64,
}

/// The different values of `address / unit` among some lanes.
fn units(addresses: &Lanes<u64>, mask: Mask, unit: usize) -> Vec<u64> {
    let mut units: Vec<_> = lanes(mask).map(|lane| addresses[lane] / unit as u64).collect();
    units.sort_unstable();
    units.dedup();
    units
}

impl Counts {
    /// There are 32 banks of 4 bytes, so wider accesses are served for half or a quarter of a warp at a time.
    pub(super) fn shared(&mut self, addresses: &Lanes<u64>, mask: Mask, bytes: usize) {
        let (unit, group) = (bytes.max(4), 128 / bytes.max(4));
        for first in (0..32).step_by(group) {
            let mut passes = [0_u64; 32];
            for unit in units(addresses, mask & !0 >> (32 - group) << first, unit) {
                passes[unit as usize % group] += 1;
            }
            let most = passes.into_iter().fold(0, u64::max);
            self.shared_requests += most.min(1);
            self.bank_conflicts += most.saturating_sub(1);
        }
    }

    pub(super) fn global(&mut self, addresses: &Lanes<u64>, mask: Mask, bytes: usize, is_write: bool) {
        *(if is_write { &mut self.bytes_written } else { &mut self.bytes_read }) +=
            u64::from(mask.count_ones()) * bytes as u64;
        self.sectors += units(addresses, mask, 32).len() as u64;
    }
}
