//! The checksum of a section: the XXH3 of the XXH3s of its pieces, so that threads can share it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;

use twox_hash::XxHash3_64;

const PIECE_BYTES: usize = 1 << 20;

/// The least work that pays for starting a thread.
const BYTES_PER_THREAD: usize = 2 << 20;

pub(super) fn checksum(section: &[u8]) -> u64 {
    combine(section.chunks(PIECE_BYTES).map(XxHash3_64::oneshot))
}

/// The checksum of each section, found on at most `threads` threads.
pub(super) fn checksums(sections: &[&[u8]], threads: usize) -> Vec<u64> {
    let pieces = sections.iter().flat_map(|section| section.chunks(PIECE_BYTES));
    let pieces: Vec<_> = pieces.map(|piece| (piece, AtomicU64::new(0))).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some((piece, hash)) = pieces.get(next.fetch_add(1, Relaxed)) {
            hash.store(XxHash3_64::oneshot(piece), Relaxed);
        }
    };
    let bytes: usize = sections.iter().map(|section| section.len()).sum();
    thread::scope(|scope| {
        for _ in 1..threads.min(bytes / BYTES_PER_THREAD) {
            // A thread that cannot be started leaves its share to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    let mut hashes = pieces.into_iter().map(|(_, hash)| hash.into_inner());
    sections
        .iter()
        .map(|section| combine(hashes.by_ref().take(section.len().div_ceil(PIECE_BYTES))))
        .collect()
}

fn combine(hashes: impl Iterator<Item = u64>) -> u64 {
    XxHash3_64::oneshot(&hashes.flat_map(u64::to_le_bytes).collect::<Vec<_>>())
}
