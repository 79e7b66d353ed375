//! The eager stream, which does each piece of work at once, on the caller's thread or the pool's.

use std::ops::Range;
use std::slice;
use std::time::Instant;

use precast_device::{
    Buffer, Cancellation, CommandList, DeviceError, Event, Location, Result, Stream, Timing, Trigger,
};

use crate::list::{Commands, List};
use crate::memory;
use crate::pool::{self, Client, Job, Leader, Signature};
use crate::replay::Replay;
use crate::transfer::Transfer;

/// Keeps the threads' scratch memory off each other's pairs of cache lines.
const SCRATCH_ALIGNMENT: usize = 128;

pub struct EagerStream {
    client: Client,
    /// An equal share for each thread of a run.
    scratch: Buffer,
    failure: Option<DeviceError>,
    cancellation: Option<Cancellation>,
    timing: Option<(Instant, Vec<Timing>)>,
}

impl EagerStream {
    pub fn new(client: Client) -> Self {
        Self { client, scratch: Buffer::default(), failure: None, cancellation: None, timing: None }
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
        let needed = stride.saturating_mul(self.client.width()).max(1);
        if self.scratch.len() < needed {
            let ample = needed.max(self.scratch.len() / 4 * 5);
            self.scratch = Buffer::default();
            self.scratch = memory::allocate(ample, SCRATCH_ALIGNMENT)?;
        }
        Ok(stride)
    }

    /// # Safety
    /// As for [`Stream::submit`].
    unsafe fn replay(&mut self, commands: &Commands, slots: &[Buffer]) -> Result<()> {
        let scratch_stride = self.reserve_scratch(commands.scratch_bytes)?;
        // SAFETY: the caller's promise, and there is scratch for each thread that the client gives a run.
        let replay = unsafe { Replay::new(commands, slots, &self.scratch, scratch_stride) };
        let cancellation = self.cancellation.as_ref();
        let mut run_job = |mut positions: Range<usize>, leader: &mut Leader<'_>| {
            if cancellation.is_some_and(pool::is_cancelled) {
                return Err(DeviceError::Cancelled);
            }
            let Some((origin, timings)) = &mut self.timing else { return replay.run_job(positions, leader) };
            positions.try_for_each(|position| {
                let (start, outcome) = (origin.elapsed(), replay.run_job(position..position + 1, leader));
                timings.push(Timing { start, duration: origin.elapsed() - start });
                outcome
            })
        };
        let (mut jobs, mut failure) = (commands.jobs.iter().cloned(), None);
        self.client.run(commands.signature, cancellation, |leader| {
            if let Some(Err(error)) = jobs.next().map(|positions| run_job(positions, leader)) {
                failure = Some(error);
            }
            failure.is_none() && jobs.len() > 0
        });
        failure.map_or(Ok(()), Err).inspect_err(|_| self.client.forget(commands.signature))
    }

    /// Does a copy or a fill that is in no list.
    ///
    /// # Safety
    /// As for [`Stream::submit`].
    unsafe fn transfer(&mut self, transfer: Transfer, slots: &[Buffer]) {
        if self.failure.is_some() {
            return;
        }
        // SAFETY: the caller's promise.
        let work = |_, _, pieces| unsafe { transfer.run(slots, pieces) };
        let job = Job { work: &work, first: 0, counts: &[transfer.pieces()] };
        match job.items() {
            1 => job.run_alone(),
            sizes => self.client.run(Signature { steps: u32::MAX, sizes }, None, |leader| {
                leader.run(job);
                false
            }),
        }
    }
}

impl Stream for EagerStream {
    unsafe fn copy(&mut self, from: &Buffer, to: &Buffer) {
        let (slots, bytes) = ([from.clone(), to.clone()], from.len());
        let [from, to] = [0, 1].map(|slot| Location { slot, offset: 0 });
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Transfer::Copy { from, to, bytes }, &slots) }
    }

    unsafe fn fill(&mut self, to: &Buffer, value: u8) {
        let fill = Transfer::Fill { to: Location { slot: 0, offset: 0 }, bytes: to.len(), value };
        // SAFETY: the caller's promise.
        unsafe { self.transfer(fill, slice::from_ref(to)) }
    }

    unsafe fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]) {
        // SAFETY: the caller's promise.
        self.attempt(|stream| unsafe { stream.replay(List::commands(list)?, slots) });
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
