//! Copies and fills, in pieces that threads can share.

use std::ops::Range;

use precast_device::{Buffer, Location};

use crate::memory::resolve;

const PIECE_BYTES: usize = 64 << 10;

/// Fewer pieces than this are not worth a second thread.
const LEAST_PIECES: usize = 4;

#[derive(Clone, Copy)]
pub enum Transfer {
    Copy { from: Location, to: Location, bytes: usize },
    Fill { to: Location, bytes: usize, value: u8 },
}

impl Transfer {
    /// How many pieces it has. The last takes what is left over.
    pub fn pieces(&self) -> u32 {
        let (Self::Copy { bytes, .. } | Self::Fill { bytes, .. }) = self;
        match bytes / PIECE_BYTES {
            ..LEAST_PIECES => 1,
            pieces => pieces.try_into().unwrap_or(u32::MAX),
        }
    }

    /// # Safety
    /// As for [`Stream::submit`](precast_device::Stream::submit).
    pub unsafe fn run(&self, slots: &[Buffer], pieces: Range<u32>) {
        let (Self::Copy { to, bytes, .. } | Self::Fill { to, bytes, .. }) = self;
        let start = pieces.start as usize * PIECE_BYTES;
        let end = if pieces.end == self.pieces() { *bytes } else { pieces.end as usize * PIECE_BYTES };
        // SAFETY: the caller's promise.
        unsafe {
            let to = resolve(slots, to).add(start);
            match self {
                Self::Copy { from, .. } => {
                    resolve(slots, from).add(start).copy_to_nonoverlapping(to, end - start)
                }
                Self::Fill { value, .. } => to.write_bytes(*value, end - start),
            }
        }
    }
}
