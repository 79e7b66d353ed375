//! Gathers a stream's work into batches, submits them, and keeps its first failure.

use std::any::Any;
use std::collections::VecDeque;
use std::mem::take;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use precast_artifact::ALIGNMENT;
use precast_device::{Buffer, DeviceError, Event, Result, Scope, Signal, Trigger, Workspace};

use super::submission::{Batch, Submission};
use crate::hardware::{Hardware, Synchronize, TIMEOUT_VARIABLE};
use crate::list::GpuList;
use crate::recording::{Operands, Recording};
use crate::sharing::foreign_streams;
use crate::{Api, Op, QueueKind, lock};

/// A long loop must not hold ever more memory. These bound the lists in a batch, the batches that
/// the device has yet to finish, and the pinned buffers that wait for another transfer.
const MOST_LISTS: usize = 64;
const MOST_IN_FLIGHT: usize = 16;
const MOST_IDLE_STAGING: usize = 1024;

const FAULT_BYTES: usize = size_of::<u32>();

enum Part<A: Api> {
    /// Copies and fills, which are recorded once it is known which queue they go to.
    Loose(Vec<Op<A::Kernel>>),
    /// The next of the batch's recordings.
    Recorded,
}

pub struct Engine<A: Api> {
    /// The batch that is being gathered.
    parts: Vec<Part<A>>,
    pub(super) batch: Batch<A>,
    /// The oldest is first, and each waits for the one before.
    in_flight: VecDeque<Arc<Submission<A>>>,
    /// The last that was given up. Later work would use the same memory, so it fails while this runs.
    abandoned: Option<Arc<Submission<A>>>,
    /// One of each kind, made when it is first needed.
    queues: [Option<A::Queue>; 3],
    failure: Option<DeviceError>,
    /// Whether work that has not been waited for may write to borrowed memory.
    pub(super) writes_host: bool,
    pub(super) staging: Workspace,
    pub(super) scratch: Buffer,
    /// The word that kernels record a bad index in. A failure drops it, so it is 0 while it is here.
    fault: Buffer,
    /// The lists that have been timed, while that is on.
    pub(super) timed: Option<Vec<Arc<Recording<A>>>>,
    pub hardware: Arc<Hardware<A>>,
}

impl<A: Api> Engine<A> {
    pub fn new(hardware: Arc<Hardware<A>>) -> Self {
        Self {
            parts: Vec::new(),
            batch: Batch::default(),
            in_flight: VecDeque::new(),
            abandoned: None,
            queues: [None, None, None],
            failure: None,
            writes_host: false,
            staging: Workspace::new((hardware.as_device)(hardware.clone()), Scope::Pinned, MOST_IDLE_STAGING),
            scratch: Buffer::default(),
            fault: Buffer::default(),
            timed: None,
            hardware,
        }
    }

    /// Does `work` unless the stream has failed, and keeps its failure.
    pub fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if self.failure.is_none()
            && let Err(failure) = work(self)
        {
            // What was enqueued before comes first, and so does its failure.
            self.failure = Some(self.drain().err().unwrap_or(failure));
        }
    }

    /// Adds a copy or a fill to the batch.
    fn push(&mut self, op: Op<A::Kernel>) {
        match self.parts.last_mut() {
            Some(Part::Loose(ops)) => ops.push(op),
            _ => self.parts.push(Part::Loose(vec![op])),
        }
    }

    /// Adds a copy or a fill that writes to `to`. One that must not be given up starts only when all
    /// before it has ended in time, and is then waited for without limit.
    pub(super) fn write(&mut self, to: &Buffer, op: Op<A::Kernel>) -> Result<()> {
        let must_end = self.hardware.may_outlast(to);
        if must_end {
            self.drain()?;
        }
        self.batch.buffers.push(to.clone());
        self.push(op);
        if must_end { self.drain_within(None) } else { Ok(()) }
    }

    /// Adds a list to the batch.
    ///
    /// # Safety
    /// As for [`Stream::submit`](precast_device::Stream::submit).
    pub unsafe fn submit(&mut self, list: &GpuList<A>, slots: &[Buffer]) -> Result<()> {
        let is_out_of_reach = |&slot: &usize| {
            let buffer = &slots[slot];
            buffer.host_address().is_some()
                && !buffer.is_borrowed()
                && self.hardware.binding(buffer).is_none()
        };
        if list.commands.iter().len() == 0 {
            return Ok(());
        } else if let Some(slot) = list.slots.iter().copied().find(is_out_of_reach) {
            // Not every OpenCL device can reach shared memory. The others work on a copy.
            let (shared, mut slots) = (&slots[slot], slots.to_vec());
            slots[slot] = self.hardware.allocate(shared.len(), ALIGNMENT, Scope::Device)?;
            // SAFETY: the caller's promise.
            return unsafe {
                self.copy(shared, &slots[slot])?;
                self.submit(list, &slots)?;
                self.copy(&slots[slot], shared)
            };
        }
        if self.scratch.len() < list.scratch_bytes.max(1) {
            let bytes = list.scratch_bytes.max(take(&mut self.scratch).len() / 4 * 5).max(1);
            self.scratch = self.hardware.allocate(bytes, ALIGNMENT, Scope::Device)?;
        }
        if self.fault.is_empty() {
            self.fault = self.hardware.allocate(FAULT_BYTES, ALIGNMENT, Scope::Device)?;
            // SAFETY: the word is this stream's alone.
            unsafe { self.fill(&self.fault.clone(), 0) }?;
        }
        let operands = Operands {
            hardware: &self.hardware,
            slots,
            named: &list.slots,
            scratch: &self.scratch,
            fault: &self.fault,
        };
        let recording = list.recording(&operands, self.kind_for_lists())?;
        self.batch.buffers.extend(operands.buffers().cloned());
        self.timed.iter_mut().for_each(|timed| timed.push(recording.clone()));
        self.batch.recordings.push(recording);
        self.parts.push(Part::Recorded);
        Ok(())
    }

    fn kind_for_lists(&self) -> QueueKind {
        if self.timed.is_some() { QueueKind::Timed } else { QueueKind::Compute }
    }

    pub fn is_full(&self) -> bool {
        self.batch.recordings.len() >= MOST_LISTS
    }

    /// Hands the batch to the device, as one submission.
    pub fn flush(&mut self) -> Result<()> {
        if self.parts.is_empty() && self.batch.after.is_empty() {
            return Ok(());
        }
        let read_fault = if self.batch.recordings.is_empty() { Ok(()) } else { self.read_fault() };
        let (parts, mut batch) = (take(&mut self.parts), take(&mut self.batch));
        read_fault?;
        self.abandoned = self.abandoned.take().filter(|abandoned| abandoned.is_running());
        self.abandoned.as_ref().and_then(|abandoned| abandoned.outcome()).unwrap_or(Ok(()))?;
        if self.in_flight.len() == MOST_IN_FLIGHT {
            self.retire(self.hardware.timeout)?;
        }
        let only_copies = |part: &Part<A>| match part {
            Part::Loose(ops) => ops.iter().all(|op| matches!(op, Op::Copy { .. })),
            Part::Recorded => false,
        };
        let kind = if parts.iter().all(only_copies) { QueueKind::Copy } else { self.kind_for_lists() };
        let (api, mut is_loose) = (&self.hardware.api, Vec::with_capacity(parts.len()));
        for part in parts {
            is_loose.push(matches!(part, Part::Loose(_)));
            if let Part::Loose(ops) = part {
                // SAFETY: the batch holds the memory that they name.
                batch.lists.push(unsafe { api.record(kind, ops) }?);
            }
        }
        let (mut loose, mut recorded) = (batch.lists.iter(), batch.recordings.iter().map(|kept| &kept.list));
        let next = |&is_loose: &bool| if is_loose { loose.next() } else { recorded.next() };
        let lists: Vec<_> = is_loose.iter().filter_map(next).collect();

        for (hardware, stream) in foreign_streams::<A>(&batch.buffers) {
            if let Some(fence) = hardware.api.fence_of(stream)? {
                batch.after.push(Arc::new(Submission::new(hardware, fence, Batch::default())));
            }
        }
        // The stream's own past is first, so that its failure is.
        batch.after.splice(..0, self.in_flight.back().cloned());
        let after = batch.after.iter().filter(|earlier| earlier.is_running());
        let after: Vec<_> = after.map(|earlier| &earlier.fence).collect();
        let queue = match &mut self.queues[kind as usize] {
            Some(queue) => queue,
            none => none.insert(api.queue(kind)?),
        };
        // SAFETY: the submission holds the batch until the fence has been reached.
        let fence = unsafe { api.submit(queue, &after, &lists) }?;
        self.in_flight.push_back(Arc::new(Submission::new(self.hardware.clone(), fence, batch)));
        Ok(())
    }

    fn read_fault(&mut self) -> Result<()> {
        let word = self.staging.take(FAULT_BYTES)?;
        // SAFETY: both words are this stream's alone.
        unsafe { self.copy(&self.fault.clone(), &word.slice(0, FAULT_BYTES)) }?;
        // It goes straight after the last list, since a long download may be left to another engine.
        if let Some(Part::Loose(ops)) = self.parts.last_mut() {
            ops.rotate_right(1);
        }
        self.batch.fault = Some(word);
        Ok(())
    }

    /// Waits for the oldest submission. If it takes too long, all are given up.
    fn retire(&mut self, limit: Option<Duration>) -> Result<()> {
        let Some(oldest) = self.in_flight.pop_front() else { return Ok(()) };
        match oldest.wait(limit) {
            Err(DeviceError::TimedOut(timeout)) if oldest.is_running() => {
                let failure = DeviceError::Failed(format!(
                    "{}: it did not finish within the {timeout:?} that {TIMEOUT_VARIABLE} allows",
                    A::NOT_FINISHED
                ));
                for submission in [oldest].into_iter().chain(self.in_flight.drain(..)) {
                    self.abandoned = Some(submission.clone());
                    submission.abandon(&failure);
                }
                Err(failure)
            }
            outcome => outcome,
        }
    }

    /// Submits the batch, waits for all that is in flight, and gives the first failure.
    pub(super) fn drain(&mut self) -> Result<()> {
        self.drain_within(self.hardware.timeout)
    }

    fn drain_within(&mut self, limit: Option<Duration>) -> Result<()> {
        let (flushed, mut outcome) = (self.flush(), Ok(()));
        while !self.in_flight.is_empty() {
            outcome = outcome.and(self.retire(limit));
        }
        self.writes_host = false;
        outcome.and(flushed)
    }

    /// Waits for the work so far, and keeps its failure.
    pub fn synchronize(&mut self) {
        self.attempt(Self::drain);
    }

    pub fn wait(&mut self) -> Result<()> {
        self.synchronize();
        let Some(failure) = self.failure.take() else { return Ok(()) };
        self.fault = Buffer::default();
        self.timed.iter_mut().for_each(Vec::clear);
        Err(failure)
    }

    pub fn signal(&mut self) -> Event {
        self.attempt(Self::flush);
        match (&self.failure, self.in_flight.back()) {
            (None, Some(last)) => last.clone(),
            (failure, _) => Trigger::fired(failure.clone().map_or(Ok(()), Err)),
        }
    }

    /// The device waits for its own events, and the host for all others.
    pub fn wait_for(&mut self, event: &Event) -> Result<()> {
        self.flush()?;
        match (event.clone() as Arc<dyn Any + Send + Sync>).downcast::<Submission<A>>() {
            Ok(own) if Arc::ptr_eq(&own.hardware, &self.hardware) && own.outcome().is_none() => {
                self.batch.after.push(own);
                self.writes_host = true;
                Ok(())
            }
            _ => event.wait(None),
        }
    }
}

impl<A: Api> Synchronize for Mutex<Engine<A>> {
    fn synchronize(&self) {
        lock(self).synchronize();
    }
}
