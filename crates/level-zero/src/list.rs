//! Command lists, which are closed once and replayed, and the events that they signal.

use std::ops::Range;
use std::ptr::null;
use std::sync::{Arc, Mutex};

use precast_gpu::bindings::one;
use precast_gpu::{ApiError, Handle, Op, QueueKind, lock};

use crate::LevelZero;
use crate::module::Kernel;
use crate::object::Object;
use crate::sys::*;

/// How many empty lists are kept for each group of queues. Every run fills a few with its transfers.
const MOST_SPARE_LISTS: usize = 16;

pub type Spares = Arc<Mutex<Vec<Object>>>;

/// A closed list.
pub struct List {
    object: Option<Object>,
    spares: Spares,
    kernels: Vec<Arc<Kernel>>,
    /// If it is timed, the event of each command.
    stamps: Vec<Object>,
}

impl List {
    pub(crate) fn handle(&self) -> Handle {
        self.object.as_ref().map_or(Handle::NULL, |object| object.handle)
    }

    pub(crate) fn timestamps(&self) -> Result<Vec<Range<u64>>, ApiError> {
        let read = |event: &Object| {
            // SAFETY: the event's pool keeps timestamps.
            let stamps = one(|out| unsafe { event.ze.zeEventQueryKernelTimestamp(event.handle, out) })?;
            Ok(stamps.global.kernelStart..stamps.global.kernelEnd)
        };
        self.stamps.iter().map(read).collect()
    }
}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: it is not running.
        let is_empty = |list: &Object| unsafe { list.ze.zeCommandListReset(list.handle) }.is_ok();
        let (list, mut spares) = (self.object.take().filter(is_empty), lock(&self.spares));
        if spares.len() < MOST_SPARE_LISTS {
            spares.extend(list);
        }
    }
}

impl LevelZero {
    /// Events of a new pool, whose work the host sees once they are signalled.
    pub(crate) fn events(&self, count: usize, flags: u32) -> Result<Vec<Object>, ApiError> {
        let (ze, context, flags) = (self.context.ze, &self.context, flags | ZE_EVENT_POOL_FLAG_HOST_VISIBLE);
        let desc = ze_event_pool_desc_t { flags, count: count as u32, ..Default::default() };
        // SAFETY: each event has its own place in the pool.
        unsafe {
            let create = |out| ze.zeEventPoolCreate(context.handle, &desc, 1, &self.adapter.device, out);
            let pool = Arc::new(context.child(create, Loader::zeEventPoolDestroy)?);
            let event = |index| {
                let (signal, wait) = (ZE_EVENT_SCOPE_FLAG_HOST, ZE_EVENT_SCOPE_FLAG_HOST);
                let desc = ze_event_desc_t { index, signal, wait, ..Default::default() };
                pool.child(|out| ze.zeEventCreate(pool.handle, &desc, out), Loader::zeEventDestroy)
            };
            (0..desc.count).map(event).collect()
        }
    }

    /// A list for queues of this kind, with what `append` puts in it.
    pub(crate) fn list(
        &self,
        kind: QueueKind,
        append: impl FnOnce(&mut List) -> Result<(), ApiError>,
    ) -> Result<List, ApiError> {
        let (ze, context, device) = (self.context.ze, &self.context, self.adapter.device);
        let desc =
            ze_command_list_desc_t { commandQueueGroupOrdinal: self.group(kind), ..Default::default() };
        let spares = if kind == QueueKind::Copy { &self.spare_copy_lists } else { &self.spare_lists };
        let spare = lock(spares).pop();
        // SAFETY: the group is the device's, and no other thread has the list.
        unsafe {
            let create = |out| ze.zeCommandListCreate(context.handle, device, &desc, out);
            let object = spare.map_or_else(|| context.child(create, Loader::zeCommandListDestroy), Ok)?;
            let mut list =
                List { object: Some(object), spares: spares.clone(), kernels: vec![], stamps: vec![] };
            append(&mut list)?;
            ze.zeCommandListClose(list.handle()).map(|()| list)
        }
    }

    /// # Safety
    /// As for [`Api::record`](precast_gpu::Api::record).
    pub(crate) unsafe fn append(
        &self,
        list: &mut List,
        kind: QueueKind,
        ops: Vec<Op<Kernel>>,
    ) -> Result<(), ApiError> {
        if kind == QueueKind::Timed && !ops.is_empty() {
            list.stamps = self.events(ops.len(), ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP)?;
        }
        let (ze, handle) = (self.context.ze, list.handle());
        for (n, op) in ops.into_iter().enumerate() {
            let stamp = list.stamps.get(n).map_or(Handle::NULL, |event| event.handle);
            // SAFETY: the caller's promise.
            unsafe {
                match op {
                    Op::Launch { kernel, arguments, grid: [x, y, z], workgroup } => {
                        list.kernels.push(kernel.clone());
                        let (kernel, [width, height, depth]) = (lock(&kernel.0), workgroup.size);
                        ze.zeKernelSetGroupSize(kernel.handle, width, height, depth)?;
                        for (index, (size, value)) in
                            (0..).zip(arguments.iter().map(|argument| argument.raw()))
                        {
                            ze.zeKernelSetArgumentValue(kernel.handle, index, size, value)?;
                        }
                        let grid = ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: z };
                        ze.zeCommandListAppendLaunchKernel(handle, kernel.handle, &grid, stamp, 0, null())?
                    }
                    Op::Copy { from, to, bytes } => ze.zeCommandListAppendMemoryCopy(
                        handle,
                        to.pointer(),
                        from.pointer(),
                        bytes,
                        stamp,
                        0,
                        null(),
                    )?,
                    Op::Fill { to, offset, bytes, value } => ze.zeCommandListAppendMemoryFill(
                        handle,
                        to.offset(offset),
                        &value,
                        1,
                        bytes,
                        stamp,
                        0,
                        null(),
                    )?,
                }
                // Commands only start in order, in one list and from one list to the next.
                ze.zeCommandListAppendBarrier(handle, Handle::NULL, 0, null())?;
            }
        }
        Ok(())
    }
}
