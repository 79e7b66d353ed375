//! Streams, and the events that mark the end of a submission.

use std::mem::take;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use precast_gpu::bindings::one;
use precast_gpu::{ApiError, Handle, lock};

use crate::builtin::Transfer;
use crate::context::{Context, Object};
use crate::graph::{Chain, Graphs};
use crate::list::{List, Step};
use crate::sys::*;

/// A sleeping thread takes tens of microseconds to wake. So a wait first spins, then goes on spinning but
/// lets other threads run, and sleeps only when that is a small part of its time.
const SPIN_LIMIT: Duration = Duration::from_millis(2);
const YIELD_LIMIT: Duration = Duration::from_millis(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// A stream, with its graphs.
pub struct Queue {
    graphs: Graphs,
    stream: Object,
}

/// An event that has been recorded.
pub struct Fence {
    event: Handle,
    context: Arc<Context>,
}

impl Queue {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, ApiError> {
        Ok(Self { graphs: Graphs::default(), stream: context.stream()? })
    }

    /// # Safety
    /// As for [`Api::submit`](precast_gpu::Api::submit).
    pub(crate) unsafe fn submit(&mut self, after: &[&Fence], lists: &[&List]) -> Result<Fence, ApiError> {
        let (context, stream) = (self.stream.context.clone(), self.stream.handle);
        // SAFETY: the caller's promise. What was enqueued before a failure is waited for.
        context.enter(|cu| unsafe {
            let fence = self.enqueue(cu, after, lists).and_then(|()| Fence::record(&context, stream));
            fence.inspect_err(|_| drop(cu.cuStreamSynchronize(stream)))
        })
    }

    /// # Safety
    /// As for [`Self::submit`], and the context must be current.
    unsafe fn enqueue(&mut self, cu: &Loader, after: &[&Fence], lists: &[&List]) -> Result<(), ApiError> {
        let (stream, mut chains) = (self.stream.handle, Vec::new());
        // SAFETY: the caller's promise.
        unsafe {
            after.iter().try_for_each(|fence| cu.cuStreamWaitEvent(stream, fence.event, 0))?;
            for step in lists.iter().flat_map(|list| &list.steps) {
                match *step {
                    Step::Kernels(ref chain) => chains.push(chain.clone()),
                    Step::Transfer(Transfer { from, to, bytes }) => {
                        self.launch(cu, take(&mut chains))?;
                        cu.cuMemcpyAsync(to, from, bytes, stream)?;
                    }
                }
            }
            self.launch(cu, chains)
        }
    }

    /// # Safety
    /// As for [`Self::enqueue`].
    unsafe fn launch(&mut self, cu: &Loader, chains: Vec<Chain>) -> Result<(), ApiError> {
        if chains.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { cu.cuGraphLaunch(self.graphs.find(&self.stream.context, chains)?, self.stream.handle) }
    }
}

impl Fence {
    /// The end of the work that `stream` has now.
    ///
    /// # Safety
    /// The stream must be of the context, which must be current.
    pub(crate) unsafe fn record(context: &Arc<Context>, stream: Handle) -> Result<Self, ApiError> {
        let (cu, spare) = (context.adapter.cu, lock(&context.spare_events).pop());
        // SAFETY: the caller's promise, and the fence owns the event.
        unsafe {
            let event =
                spare.map_or_else(|| one(|out| cu.cuEventCreate(out, CU_EVENT_DISABLE_TIMING)), Ok)?;
            let fence = Self { event, context: context.clone() };
            cu.cuEventRecord(event, stream).map(|()| fence)
        }
    }

    /// The driver's own wait has no limit, and spins or not as the owner of the primary context has chosen.
    pub(crate) fn wait(&self, timeout: Option<Duration>) -> Result<bool, ApiError> {
        let start = Instant::now();
        self.context.enter(|cu| {
            loop {
                // SAFETY: the event is alive.
                match unsafe { cu.cuEventQuery(self.event) }? {
                    0 => return Ok(true),
                    CUDA_ERROR_NOT_READY => {}
                    code => return Err(ApiError::new("cuEventQuery", code, RESULTS)),
                }
                match start.elapsed() {
                    waited if timeout.is_some_and(|timeout| waited >= timeout) => return Ok(false),
                    waited if waited < SPIN_LIMIT => std::hint::spin_loop(),
                    waited if waited < YIELD_LIMIT => thread::yield_now(),
                    waited => thread::sleep(LONGEST_SLEEP.min(waited / 256)),
                }
            }
        })
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        lock(&self.context.spare_events).push(self.event);
    }
}
