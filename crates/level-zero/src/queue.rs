//! Queues, and what marks the end of a submission: a fence for the host and an event for other queues.

use std::ptr::null;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use precast_gpu::{ApiError, QueueKind, lock};

use crate::LevelZero;
use crate::list::List;
use crate::object::Object;
use crate::sys::*;

/// A queue.
pub struct Queue {
    kind: QueueKind,
    /// Marks that have been reset, since making one costs the driver an allocation.
    spares: Arc<Mutex<Vec<Mark>>>,
    object: Arc<Object>,
}

struct Mark {
    /// The list that ends a submission, and signals `event`.
    tail: List,
    event: Object,
    fence: Object,
}

/// The end of a submission.
pub struct Fence {
    /// The list that began it by waiting for others.
    _head: Option<List>,
    mark: Option<Mark>,
    spares: Weak<Mutex<Vec<Mark>>>,
}

impl Fence {
    fn mark(&self) -> &Mark {
        self.mark.as_ref().expect("it is taken only when the fence is dropped")
    }

    pub(crate) fn wait(&self, timeout: Option<Duration>) -> Result<bool, ApiError> {
        // The greatest number, and only that, means for ever.
        let nanoseconds = timeout.map_or(u64::MAX, |timeout| timeout.as_nanos().min(i64::MAX as u128) as u64);
        let fence = &self.mark().fence;
        // SAFETY: the fence has been submitted.
        match unsafe { fence.ze.zeFenceHostSynchronize(fence.handle, nanoseconds) } {
            Err(error) if error.result == "ZE_RESULT_NOT_READY" && timeout.is_some() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: its submission has finished, and so have those that waited for it.
        let is_reset = |Mark { event, fence, .. }: &Mark| unsafe {
            fence.ze.zeFenceReset(fence.handle).and(event.ze.zeEventHostReset(event.handle)).is_ok()
        };
        if let Some(spares) = self.spares.upgrade() {
            lock(&spares).extend(self.mark.take().filter(is_reset));
        }
    }
}

impl LevelZero {
    pub(crate) fn group(&self, kind: QueueKind) -> u32 {
        if kind == QueueKind::Copy { self.adapter.copy_group } else { self.adapter.compute_group }
    }

    pub(crate) fn new_queue(&self, kind: QueueKind) -> Result<Queue, ApiError> {
        let (ze, context, device) = (self.context.ze, &self.context, self.adapter.device);
        let (ordinal, mode) = (self.group(kind), ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
        let desc = ze_command_queue_desc_t { ordinal, mode, ..Default::default() };
        // SAFETY: the group is the device's.
        let object = unsafe {
            context.child(
                |out| ze.zeCommandQueueCreate(context.handle, device, &desc, out),
                Loader::zeCommandQueueDestroy,
            )
        }?;
        Ok(Queue { kind, spares: Arc::default(), object: Arc::new(object) })
    }

    fn new_mark(&self, queue: &Queue) -> Result<Mark, ApiError> {
        let (ze, event) = (self.context.ze, self.events(1, 0)?.remove(0));
        // SAFETY: the mark keeps the event for as long as the list.
        unsafe {
            let create = |out| ze.zeFenceCreate(queue.object.handle, &Default::default(), out);
            let fence = queue.object.child(create, Loader::zeFenceDestroy)?;
            let tail = self.list(queue.kind, |list| {
                ze.zeCommandListAppendBarrier(list.handle(), event.handle, 0, null())
            })?;
            Ok(Mark { tail, event, fence })
        }
    }

    /// # Safety
    /// As for [`Api::submit`](precast_gpu::Api::submit).
    pub(crate) unsafe fn execute(
        &self,
        queue: &Queue,
        after: &[&Fence],
        lists: &[&List],
    ) -> Result<Fence, ApiError> {
        let (ze, spare) = (self.context.ze, lock(&queue.spares).pop());
        let mark = spare.map_or_else(|| self.new_mark(queue), Ok)?;
        let events: Vec<_> = after.iter().map(|fence| fence.mark().event.handle).collect();
        // SAFETY: the caller's promise, and the fence keeps the two lists that are added.
        unsafe {
            let wait = |list: &mut List| {
                ze.zeCommandListAppendWaitOnEvents(list.handle(), events.len() as u32, events.as_ptr())
            };
            let head = (!events.is_empty()).then(|| self.list(queue.kind, wait)).transpose()?;
            let all: Vec<_> =
                head.iter().chain(lists.iter().copied()).chain([&mark.tail]).map(List::handle).collect();
            ze.zeCommandQueueExecuteCommandLists(
                queue.object.handle,
                all.len() as u32,
                all.as_ptr(),
                mark.fence.handle,
            )?;
            Ok(Fence { _head: head, mark: Some(mark), spares: Arc::downgrade(&queue.spares) })
        }
    }
}
