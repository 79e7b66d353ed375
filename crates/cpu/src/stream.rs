//! The eager stream, which does each piece of work at once, on the caller's thread and the pool's.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use precast_device::{
    Buffer, Cancellation, Command, CommandList, DeviceError, Event, Location, RecordedList, Result, Stream,
    Timing, Trigger,
};

use crate::abi;
use crate::library::EntryPoint;
use crate::memory::{self, address};
use crate::pool::{Pool, Shift};

/// Copies and fills are shared among threads in pieces of this size.
const PIECE_BYTES: usize = 64 << 10;

/// Keeps the threads' scratch memory off each other's pairs of cache lines.
const SCRATCH_ALIGNMENT: usize = 128;

/// Addresses that several threads hold.
#[derive(Default)]
struct Shared<T>(T);

// SAFETY: the threads of a job write to ranges that are apart, and whoever enqueued the work has
// promised that nothing else touches them.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    // A closure that named the field would capture only the field.
    fn get(&self) -> &T {
        &self.0
    }
}

pub struct EagerStream {
    pool: Arc<Pool>,
    /// The address of each binding of the launch that is running.
    bindings: Shared<Vec<*mut u8>>,
    /// An equal share for each thread of the pool.
    scratch: Buffer,
    failure: Option<DeviceError>,
    cancellation: Option<Cancellation>,
    timing: Option<(Instant, Vec<Timing>)>,
}

/// A kernel with all that its workgroups need.
struct Grid {
    function: abi::Function,
    dispatch: abi::Dispatch,
    extent: [u32; 3],
    scratch: *mut u8,
    scratch_stride: usize,
}

impl Grid {
    /// Runs workgroups by their position in the grid, with x changing fastest.
    ///
    /// # Safety
    /// The dispatch must suit the kernel, and `thread` must have no other job in hand.
    unsafe fn run(&self, thread: usize, workgroups: Range<u32>) {
        let [width, height, _] = self.extent;
        let (row, mut x) = (workgroups.start / width, workgroups.start % width);
        let (mut z, mut y) = (row / height, row % height);
        let scratch = self.scratch.wrapping_add(thread * self.scratch_stride);
        for _ in workgroups {
            // SAFETY: the caller's promise.
            unsafe { (self.function)(&self.dispatch, scratch, x, y, z) };
            (x, y, z) = match (x + 1 == width, y + 1 == height) {
                (false, _) => (x + 1, y, z),
                (true, false) => (0, y + 1, z),
                (true, true) => (0, 0, z + 1),
            };
        }
    }
}

/// Calls `work` with the offset and length of pieces that make up `0..bytes`.
fn in_pieces(shift: &mut Shift<'_>, bytes: usize, work: impl Fn(usize, usize) + Sync) {
    // Waking the workers is not worth it for a few pieces.
    let count = if bytes < 4 * PIECE_BYTES { 1 } else { (bytes / PIECE_BYTES).min(u32::MAX as usize) };
    let boundary = |piece: u32| if piece as usize == count { bytes } else { piece as usize * PIECE_BYTES };
    shift.run(count as u32, &|_, pieces| {
        work(boundary(pieces.start), boundary(pieces.end) - boundary(pieces.start))
    });
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
unsafe fn copy(shift: &mut Shift<'_>, from: *mut u8, to: *mut u8, bytes: usize) {
    let (from, to) = (Shared(from), Shared(to));
    // SAFETY: the caller's promise.
    in_pieces(shift, bytes, |at, len| unsafe {
        from.get().add(at).copy_to_nonoverlapping(to.get().add(at), len)
    });
}

/// # Safety
/// As for [`std::ptr::write_bytes`].
unsafe fn fill(shift: &mut Shift<'_>, to: *mut u8, bytes: usize, value: u8) {
    let to = Shared(to);
    // SAFETY: the caller's promise.
    in_pieces(shift, bytes, |at, len| unsafe { to.get().add(at).write_bytes(value, len) });
}

impl EagerStream {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self {
            pool,
            bindings: Shared::default(),
            scratch: Buffer::default(),
            failure: None,
            cancellation: None,
            timing: None,
        }
    }

    /// Does `work` unless the stream has failed, and keeps its failure.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if self.failure.is_none() {
            self.failure = work(self).err();
        }
    }

    /// Makes room for each thread to have `bytes` of scratch, and returns the distance between shares.
    fn reserve_scratch(&mut self, bytes: usize) -> Result<usize> {
        let stride = bytes.checked_next_multiple_of(SCRATCH_ALIGNMENT).unwrap_or(usize::MAX);
        let needed = stride.saturating_mul(self.pool.threads()).max(1);
        if self.scratch.len() < needed {
            let ample = needed.max(self.scratch.len() / 4 * 5);
            self.scratch = Buffer::default();
            self.scratch = memory::allocate(ample, SCRATCH_ALIGNMENT)?;
        }
        Ok(stride)
    }

    /// # Safety
    /// As for [`Stream::submit`].
    unsafe fn replay(&mut self, list: &RecordedList, slots: &[Buffer]) -> Result<()> {
        let scratch_stride = self.reserve_scratch(list.scratch_bytes())?;
        let resolve = |location: &Location| address(&slots[location.slot]).wrapping_add(location.offset);
        let fault = AtomicU32::new(0);

        let mut shift = self.pool.shift();
        for command in list.iter() {
            if self.cancellation.as_ref().is_some_and(Cancellation::is_cancelled) {
                return Err(DeviceError::Cancelled);
            }
            let start = self.timing.as_ref().map(|(origin, _)| origin.elapsed());
            match command {
                Command::Launch(launch) => {
                    let kernel = launch.kernel.downcast_ref::<EntryPoint>();
                    self.bindings.0.clear();
                    self.bindings.0.extend(launch.bindings.iter().map(resolve));
                    let grid = Shared(Grid {
                        function: kernel.ok_or_else(|| DeviceError::foreign("kernel"))?.function,
                        dispatch: abi::Dispatch {
                            abi: abi::VERSION,
                            site: launch.site,
                            binding_count: launch.bindings.len() as u32,
                            scalar_count: launch.scalars.len() as u32,
                            bindings: self.bindings.0.as_ptr(),
                            scalars: launch.scalars.as_ptr(),
                            fault: fault.as_ptr(),
                            runtime: &abi::RUNTIME,
                        },
                        extent: launch.grid,
                        scratch: address(&self.scratch),
                        scratch_stride,
                    });
                    // SAFETY: the caller's promise, and the pool gives each thread its own number.
                    let job = move |thread, workgroups| unsafe { grid.get().run(thread, workgroups) };
                    shift.run(launch.grid.iter().product(), &job);
                }
                // SAFETY: the caller's promise.
                Command::Copy { from, to, bytes } => unsafe {
                    copy(&mut shift, resolve(&from), resolve(&to), bytes)
                },
                // SAFETY: the caller's promise.
                Command::Fill { to, bytes, value } => unsafe { fill(&mut shift, resolve(&to), bytes, value) },
            }
            if let Some(((origin, timings), start)) = self.timing.as_mut().zip(start) {
                timings.push(Timing { start, duration: origin.elapsed() - start });
            }
            // Stopping here blames the first bad index, and not one that only follows from it.
            if let site @ 1.. = fault.load(Relaxed) {
                return Err(DeviceError::Fault(site));
            }
        }
        Ok(())
    }
}

impl Stream for EagerStream {
    unsafe fn copy(&mut self, from: &Buffer, to: &Buffer) {
        if self.failure.is_none() {
            // SAFETY: the caller's promise.
            unsafe { copy(&mut self.pool.shift(), address(from), address(to), from.len()) }
        }
    }

    unsafe fn fill(&mut self, to: &Buffer, value: u8) {
        if self.failure.is_none() {
            // SAFETY: the caller's promise.
            unsafe { fill(&mut self.pool.shift(), address(to), to.len(), value) }
        }
    }

    unsafe fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]) {
        // SAFETY: the caller's promise.
        self.attempt(|stream| unsafe { stream.replay(RecordedList::of(list)?, slots) });
    }

    fn signal(&mut self) -> Event {
        Trigger::fired(self.failure.clone().map_or(Ok(()), Err))
    }

    fn wait_for(&mut self, event: &Event) {
        self.attempt(|_| event.wait(None));
    }

    fn wait(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn set_cancellation(&mut self, cancellation: Option<Cancellation>) -> bool {
        self.cancellation = cancellation;
        true
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.len()
    }

    fn start_timing(&mut self) {
        self.timing = Some((Instant::now(), Vec::new()));
    }

    fn finish_timing(&mut self) -> Vec<Timing> {
        self.timing.take().map(|(_, timings)| timings).unwrap_or_default()
    }
}
