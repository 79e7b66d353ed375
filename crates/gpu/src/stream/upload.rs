//! Copies ordinary host memory to the device, through pinned memory.
//!
//! A core copies more slowly than the bus does. So a long upload goes in pieces, which the device takes
//! while later ones are staged, and a very long one is staged by several threads.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, mpsc};
use std::thread;

use precast_artifact::ALIGNMENT;
use precast_device::{Buffer, Result};

use super::engine::Engine;
use super::submission::host;
use crate::Api;

/// What a thread must have to stage, to be worth starting.
const THREAD_BYTES: usize = 4 << 20;

/// Four cores fill the bus.
static MOST_THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(4));

impl<A: Api> Engine<A> {
    /// # Safety
    /// As for [`Self::copy`]. The host must reach `from`, and the device `to`.
    pub(super) unsafe fn upload(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        if self.writes_host {
            self.drain()?;
        }
        let (bytes, pinned) = (from.len(), self.staging.take(from.len())?);
        // SAFETY: the caller's promise, no unfinished work writes to `from`, and each byte is staged once.
        let stage = |piece: &Range<usize>| unsafe {
            host(from).add(piece.start).copy_to_nonoverlapping(host(&pinned).add(piece.start), piece.len())
        };
        // SAFETY: the caller's promise.
        let send = |engine: &mut Self, piece: Range<usize>| unsafe {
            engine.copy(&pinned.slice(piece.start, piece.len()), &to.slice(piece.start, piece.len()))
        };
        if bytes <= A::UPLOAD_PIECE_BYTES {
            stage(&(0..bytes));
            send(self, 0..bytes)?;
            self.batch.uploads.push(pinned);
            return Ok(());
        }
        // The batch of the last piece keeps the pinned memory, since it ends after all the others.
        let mut left = bytes;
        in_pieces(bytes, A::UPLOAD_PIECE_BYTES, stage, |piece| {
            left -= piece.len();
            send(self, piece).and_then(|()| if left > 0 { self.flush() } else { Ok(()) })
        })?;
        self.batch.uploads.push(pinned);
        self.flush()
    }
}

/// Cuts `bytes` into equal pieces. Some thread stages each, and this one then sends it.
fn in_pieces(
    bytes: usize,
    most_bytes: usize,
    stage: impl Fn(&Range<usize>) + Sync,
    mut send: impl FnMut(Range<usize>) -> Result<()>,
) -> Result<()> {
    let (length, next) =
        (bytes.div_ceil(bytes.div_ceil(most_bytes)).next_multiple_of(ALIGNMENT), AtomicUsize::new(0));
    let stage_next = || {
        let start = next.fetch_add(length, Relaxed);
        (start < bytes).then(|| start..bytes.min(start + length)).inspect(&stage)
    };
    thread::scope(|scope| {
        let (done, staged) = mpsc::channel();
        for _ in 1..(bytes / THREAD_BYTES).min(*MOST_THREADS) {
            let done = done.clone();
            let work = move || std::iter::from_fn(stage_next).try_for_each(|piece| done.send(piece));
            // If it cannot be started, the others do its share.
            thread::Builder::new().name("precast-upload".to_owned()).spawn_scoped(scope, work).ok();
        }
        drop(done);
        while let Some(piece) = stage_next() {
            [piece].into_iter().chain(staged.try_iter()).try_for_each(&mut send)?;
        }
        staged.into_iter().try_for_each(send)
    })
}
