//! One run of a command list: what its leader does from job to job, and what each thread does within one.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use precast_device::{Buffer, DeviceError, Result};

use crate::abi;
use crate::list::{Call, Commands, Operation};
use crate::memory::{address, resolve};
use crate::pool::{Job, Leader, MAX_PARTS, Work};

/// A kernel with more bindings than this has their addresses on the heap.
const BINDINGS_ON_STACK: usize = 16;

/// All that the threads read while a list runs. It shares no cache line with what the leader writes.
#[repr(align(128))]
pub struct Replay<'a> {
    commands: &'a Commands,
    slots: &'a [Buffer],
    /// The first thread's scratch, and the distance to the next one's.
    scratch: *mut u8,
    scratch_stride: usize,
    /// One for each part of a job, so that the first of them to fail is known.
    faults: [AtomicU32; MAX_PARTS],
}

// SAFETY: each thread has scratch of its own.
unsafe impl Sync for Replay<'_> {}

impl<'a> Replay<'a> {
    /// # Safety
    /// As for [`Stream::submit`](precast_device::Stream::submit). There must be scratch for each thread of the run.
    pub unsafe fn new(
        commands: &'a Commands,
        slots: &'a [Buffer],
        scratch: &'a Buffer,
        scratch_stride: usize,
    ) -> Self {
        Self { commands, slots, scratch: address(scratch), scratch_stride, faults: Default::default() }
    }

    /// Does the operations at these positions as one job.
    #[inline]
    pub fn run_job(&self, mut positions: Range<usize>, leader: &mut Leader<'_>) -> Result<()> {
        leader.run(Job {
            work: self,
            first: positions.start,
            counts: &self.commands.counts[positions.clone()],
        });
        // Stopping here blames the first bad index, and not one that only follows from it.
        let site =
            positions.find_map(|position| Some(self.fault(position).load(Relaxed)).filter(|&site| site > 0));
        site.map_or(Ok(()), |site| Err(DeviceError::Fault(site)))
    }

    fn fault(&self, position: usize) -> &AtomicU32 {
        &self.faults[position % MAX_PARTS]
    }

    /// Runs workgroups by their position in the grid, with x changing fastest.
    ///
    /// Each thread makes the kernel's arguments for itself, from memory that nobody is writing. That
    /// is quicker than fetching them from another core's cache.
    #[inline]
    fn call(&self, call: &Call, thread: usize, workgroups: Range<u32>, fault: &AtomicU32) {
        let (mut on_stack, on_heap): (_, Vec<_>);
        let addresses =
            self.commands.bindings[call.bindings.clone()].iter().map(|at| resolve(self.slots, at));
        let bindings = if call.bindings.len() <= BINDINGS_ON_STACK {
            on_stack = [ptr::null_mut(); BINDINGS_ON_STACK];
            on_stack.iter_mut().zip(addresses).for_each(|(binding, address)| *binding = address);
            on_stack.as_ptr()
        } else {
            on_heap = addresses.collect();
            on_heap.as_ptr()
        };
        let dispatch = abi::Dispatch {
            abi: abi::VERSION,
            site: call.site,
            binding_count: call.bindings.len() as u32,
            scalar_count: call.scalars.len() as u32,
            bindings,
            scalars: self.commands.scalars[call.scalars.clone()].as_ptr(),
            fault: fault.as_ptr(),
            runtime: &abi::RUNTIME,
        };

        let [width, height, _] = call.grid;
        let (mut x, mut y, mut z) = match workgroups.start {
            x if x < width => (x, 0, 0),
            start => (start % width, start / width % height, start / width / height),
        };
        let scratch = self.scratch.wrapping_add(thread * self.scratch_stride);
        precast_os::code::prepare_stack(abi::STACK_BYTES);
        for _ in workgroups {
            // SAFETY: the promise made to `new`, and the pool gives each thread its own number.
            unsafe { (call.function)(&dispatch, scratch, x, y, z) };
            (x, y, z) = match (x + 1 == width, y + 1 == height) {
                (false, _) => (x + 1, y, z),
                (true, false) => (0, y + 1, z),
                (true, true) => (0, 0, z + 1),
            };
        }
    }
}

impl Work for Replay<'_> {
    fn run(&self, thread: usize, position: usize, items: Range<u32>) {
        match &self.commands.operations[position] {
            Operation::Call(call) => self.call(call, thread, items, self.fault(position)),
            // SAFETY: the promise made to `new`.
            Operation::Transfer(transfer) => unsafe { transfer.run(self.slots, items) },
        }
    }
}
