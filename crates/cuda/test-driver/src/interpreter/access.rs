//! The instructions that use memory.

use super::block::{Access, Block, Unfinished, Warp};
use super::fault::{Cause, Result, fault};
use super::order::{SEVERAL, UNFINISHED};
use super::shadow::Places;
use crate::ptx::{Address, Memory, SHARED_START, Semantics, Space, Transfer};
use crate::registers::{Lanes, Mask, Row, ballot, lanes, map, vectorised};

/// Up to 16 bytes for each lane.
type Payload = Lanes<[u8; 16]>;

/// An address for each lane, in a space that is not generic.
struct Addresses(Space, Lanes<u64>);

impl Addresses {
    #[inline(always)]
    fn new(warp: &Warp, address: Address, mask: Mask) -> Self {
        let addresses = if address.is_wide {
            let bases = warp.registers.read::<u64>(address.base);
            map(|lane| bases[lane].wrapping_add_signed(address.offset))
        } else {
            let bases = warp.registers.words(address.base);
            map(|lane| bases[lane].wrapping_add(address.offset as u32).into())
        };
        if address.space != Space::Generic {
            return Self(address.space, addresses);
        }
        let is_in = |space: &Space| addresses[mask.trailing_zeros() as usize] >> 32 == space.window() >> 32;
        let space = [Space::Shared, Space::Local].into_iter().find(is_in).unwrap_or(Space::Global);
        Self(space, map(|lane| addresses[lane].wrapping_sub(space.window())))
    }

    #[inline(always)]
    fn read(&self, mask: Mask, bytes: usize, semantics: Semantics) -> Access<'_> {
        Access {
            space: self.0,
            addresses: &self.1,
            mask,
            bytes,
            alignment: bytes,
            is_write: false,
            semantics,
            flags: 0,
        }
    }

    #[inline(always)]
    fn write(&self, mask: Mask, bytes: usize, semantics: Semantics) -> Access<'_> {
        Access { is_write: true, ..self.read(mask, bytes, semantics) }
    }
}

#[inline(always)]
fn word(payload: &[u8; 16], index: usize) -> u32 {
    u32::from_le_bytes(payload.as_chunks().0[index])
}

impl Block<'_> {
    pub fn execute(&mut self, warp: &mut Warp, instruction: &Memory, mask: Mask) -> Result {
        match instruction {
            Memory::Load(transfer) => {
                return vectorised(
                    #[inline(always)]
                    || self.load(warp, transfer, mask),
                );
            }
            Memory::Store(transfer) => {
                return vectorised(
                    #[inline(always)]
                    || self.store(warp, transfer, mask),
                );
            }
            Memory::Atomic { transfer, operands, combine } => {
                return self.atomic(warp, transfer, *operands, combine, mask);
            }
            &Memory::Copy { to, from, bytes, taken } => {
                return self.copy(warp, [to, from], bytes, taken, mask);
            }
            Memory::Fence => self.releases.fence(&self.times),
            Memory::CommitCopies => lanes(mask).for_each(|lane| warp.committed[lane] += 1),
            &Memory::WaitForCopies(groups) => self.wait_for_copies(warp, groups, mask),
        }
        Ok(())
    }

    fn read(&mut self, warp: &mut Warp, access: Access<'_>, payload: &mut Payload) -> Result {
        fn sized<const BYTES: usize>(
            block: &mut Block<'_>,
            warp: &mut Warp,
            access: Access<'_>,
            payload: &mut Payload,
        ) -> Result {
            vectorised(
                #[inline(always)]
                || {
                    block.access::<BYTES>(warp, Access { is_write: false, ..access }, |lane, bytes| {
                        payload[lane][..bytes.len()].copy_from_slice(bytes);
                        false
                    })
                },
            )
        }
        let read = match access.bytes {
            1 => sized::<1>,
            2 => sized::<2>,
            4 => sized::<4>,
            8 => sized::<8>,
            16 => sized::<16>,
            _ => sized::<0>,
        };
        read(self, warp, access, payload)
    }

    fn write(&mut self, warp: &mut Warp, access: Access<'_>, payload: &Payload) -> Result {
        fn sized<const BYTES: usize>(
            block: &mut Block<'_>,
            warp: &mut Warp,
            access: Access<'_>,
            payload: &Payload,
        ) -> Result {
            vectorised(
                #[inline(always)]
                || {
                    block.access::<BYTES>(warp, Access { is_write: true, ..access }, |lane, bytes| {
                        let is_change = *bytes != payload[lane][..BYTES];
                        bytes.copy_from_slice(&payload[lane][..BYTES]);
                        is_change
                    })
                },
            )
        }
        let write = match access.bytes {
            1 => sized::<1>,
            2 => sized::<2>,
            4 => sized::<4>,
            8 => sized::<8>,
            _ => sized::<16>,
        };
        write(self, warp, access, payload)
    }

    #[inline(always)]
    fn load(&mut self, warp: &mut Warp, transfer: &Transfer, mask: Mask) -> Result {
        let (addresses, size) = (Addresses::new(warp, transfer.address, mask), transfer.element.bytes());
        let mut payload = [[0; 16]; 32];
        self.read(warp, addresses.read(mask, size * transfer.rows.len(), transfer.semantics), &mut payload)?;
        self.synchronise(transfer, &addresses, mask, true, false);
        let extend = transfer.element.extender();
        for (&(row, is_wide), at) in transfer.rows.iter().zip((0..).step_by(size)) {
            let words = map(|lane| word(&payload[lane], at / 4 % 4));
            let lower = if size >= 4 {
                words
            } else {
                map(|lane| extend((words[lane] >> (at % 4 * 8)).into()) as u32)
            };
            warp.registers.set_words(row, mask, &lower);
            if size == 8 {
                warp.registers.set_words(row.upper(), mask, &map(|lane| word(&payload[lane], at / 4 + 1)));
            } else if is_wide {
                warp.registers.set_words(
                    row.upper(),
                    mask,
                    &map(|lane| (extend(lower[lane].into()) >> 32) as u32),
                );
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn store(&mut self, warp: &mut Warp, transfer: &Transfer, mask: Mask) -> Result {
        let (addresses, size) = (Addresses::new(warp, transfer.address, mask), transfer.element.bytes());
        let mut payload = [[0; 16]; 32];
        // What a narrow element writes beyond itself, the next one writes over.
        for (&(row, is_wide), at) in transfer.rows.iter().zip((0..).step_by(size)) {
            for half in 0..=usize::from(is_wide) {
                let (words, at) =
                    (warp.registers.words(if half == 0 { row } else { row.upper() }), at + 4 * half);
                for lane in 0..32 {
                    payload[lane][at..][..4].copy_from_slice(&words[lane].to_le_bytes());
                }
            }
        }
        self.write(warp, addresses.write(mask, size * transfer.rows.len(), transfer.semantics), &payload)?;
        self.synchronise(transfer, &addresses, mask, false, true);
        Ok(())
    }

    fn atomic(
        &mut self,
        warp: &mut Warp,
        transfer: &Transfer,
        operands: [Row; 2],
        combine: impl Fn(u64, u64, u64) -> u64,
        mask: Mask,
    ) -> Result {
        let (addresses, size) = (Addresses::new(warp, transfer.address, mask), transfer.element.bytes());
        let [b, c] = operands.map(|row| {
            if size == 8 { warp.registers.read(row) } else { warp.registers.words(row).map(u64::from) }
        });
        let mut olds = [0; 32];
        self.access::<0>(warp, addresses.write(mask, size, transfer.semantics), |lane, bytes| {
            olds[lane] = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            bytes.copy_from_slice(&combine(olds[lane], b[lane], c[lane]).to_le_bytes()[..size]);
            true
        })?;
        self.synchronise(transfer, &addresses, mask, true, true);
        match transfer.rows[0] {
            (row, true) => warp.registers.write(row, mask, &olds),
            (row, false) => warp.registers.set_words(row, mask, &olds.map(|old| old as u32)),
        }
        Ok(())
    }

    /// What a strong access of global memory releases and acquires.
    fn synchronise(
        &mut self,
        transfer: &Transfer,
        addresses: &Addresses,
        mask: Mask,
        is_read: bool,
        is_write: bool,
    ) {
        let (Semantics::Strong { acquires, releases }, Space::Global) = (transfer.semantics, addresses.0)
        else {
            return;
        };
        if releases {
            self.releases.fence(&self.times);
        }
        for address in lanes(mask).map(|lane| addresses.1[lane]) {
            if is_read {
                self.releases.read(address);
            }
            if is_write {
                self.releases.write(address);
            }
        }
        if acquires {
            self.releases.fence(&self.times);
        }
    }

    /// The bytes move at once, and their cells are marked so that nothing can use them yet.
    fn copy(
        &mut self,
        warp: &mut Warp,
        [to, from]: [Address; 2],
        bytes: usize,
        taken: Row,
        mask: Mask,
    ) -> Result {
        let (to, from) = (Addresses::new(warp, to, mask), Addresses::new(warp, from, mask));
        let (taken, mut payload, mut rest) = (*warp.registers.words(taken), [[0; 16]; 32], mask);
        while let Some(first) = lanes(rest).next() {
            let (size, alike) = (taken[first] as usize, rest & ballot(|lane| taken[lane] == taken[first]));
            if size > bytes {
                return fault(Cause::Other, first, format!("a copy of {bytes} bytes has a source of {size}"));
            } else if size > 0 {
                self.read(
                    warp,
                    Access { alignment: bytes, ..from.read(alike, size, Semantics::Weak) },
                    &mut payload,
                )?;
            }
            rest &= !alike;
        }
        self.write(warp, Access { flags: UNFINISHED, ..to.write(mask, bytes, Semantics::Weak) }, &payload)?;
        let to = Places { offsets: map(|lane| to.1[lane].wrapping_sub(SHARED_START) as u32), mask, bytes };
        warp.copies.push(Unfinished { to, group: warp.committed });
        Ok(())
    }

    fn wait_for_copies(&mut self, warp: &mut Warp, groups: u32, mask: Mask) {
        let stamp = self.times.stamp(self.line, warp.first_thread);
        warp.copies.retain_mut(|copy| {
            let mask = copy.to.mask & mask & ballot(|lane| warp.committed[lane] - copy.group[lane] > groups);
            if mask != 0 {
                self.shared.finish_copy(Places { mask, ..copy.to }, stamp);
            }
            copy.to.mask &= !mask;
            copy.to.mask != 0
        });
    }

    /// Lane `8 * m + r` gives the address of row `r` of matrix `m`. Lane `4 * g + t` gets elements `2 * t` and
    /// `2 * t + 1` of row `g` of each matrix, or else of column `g`.
    pub fn load_matrices(
        &mut self,
        warp: &mut Warp,
        rows: &[Row],
        address: Address,
        is_transposed: bool,
    ) -> Result {
        let (addresses, mut payload) = (Addresses::new(warp, address, !0), [[0; 16]; 32]);
        if addresses.0 != Space::Shared {
            return fault(
                Cause::Stray,
                0,
                format!("ldmatrix reads {:#x}, outside shared memory", addresses.1[0]),
            );
        }
        let access = addresses.read(!0 >> (32 - 8 * rows.len()), 16, Semantics::Weak);
        self.read(warp, Access { flags: SEVERAL, ..access }, &mut payload)?;
        for (&row, matrix) in rows.iter().zip(payload.as_chunks::<8>().0) {
            let element =
                |row: usize, column: usize| word(&matrix[row], column / 2) >> (column % 2 * 16) & 0xffff;
            let words = if is_transposed {
                map(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16)
            } else {
                map(|lane| word(&matrix[lane / 4], lane % 4))
            };
            warp.registers.set_words(row, !0, &words);
        }
        Ok(())
    }
}
