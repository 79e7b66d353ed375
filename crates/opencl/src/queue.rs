//! Enqueues commands, and waits for them. OpenCL has no lists of its own, so each is enqueued anew.

use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use precast_gpu::{Address, ApiError, Handle, Op, lock};

use crate::OpenCl;
use crate::object::{Object, value};
use crate::program::Kernel;
use crate::sys::*;

/// OpenCL cannot wait for a limited time, so such a wait asks again and again, at least this often.
const POLLING_PERIOD: Duration = Duration::from_millis(1);

/// Commands with their arguments worked out.
pub struct List {
    pub(crate) ops: Vec<Op<Kernel>>,
    /// If it is timed, the event of each command.
    pub(crate) events: Option<Mutex<Vec<Object>>>,
}

impl OpenCl {
    /// # Safety
    /// As for [`Api::submit`](precast_gpu::Api::submit).
    pub(crate) unsafe fn enqueue(
        &self,
        queue: Handle,
        after: &[&Object],
        lists: &[&List],
    ) -> Result<Object, ApiError> {
        let (cl, mut event) = (self.0.adapter.cl, Handle::NULL);
        let after: Vec<_> = after.iter().map(|event| event.handle).collect();
        // SAFETY: the caller's promise, and each event is owned as soon as it is made.
        unsafe {
            if !after.is_empty() {
                cl.clEnqueueBarrierWithWaitList(queue, after.len() as u32, after.as_ptr(), null_mut())?;
            }
            for List { ops, events } in lists {
                for op in ops {
                    self.command(queue, op, if events.is_some() { &raw mut event } else { null_mut() })?;
                    events
                        .iter()
                        .for_each(|events| lock(events).push(Object::new(cl, event, Loader::clReleaseEvent)));
                }
            }
            cl.clEnqueueBarrierWithWaitList(queue, 0, null(), &mut event)?;
            let end = Object::new(cl, event, Loader::clReleaseEvent);
            cl.clFlush(queue).map(|()| end)
        }
    }

    /// # Safety
    /// The command's memory must live until it has run, and `event` must be null or writable.
    unsafe fn command(&self, queue: Handle, op: &Op<Kernel>, event: *mut Handle) -> Result<(), ApiError> {
        use Address::{Device, Host};
        let cl = self.0.adapter.cl;
        // SAFETY: the caller's promise.
        unsafe {
            match *op {
                Op::Launch { ref kernel, ref arguments, grid, workgroup } => {
                    let (object, local) = (lock(&kernel.0), workgroup.size.map(|count| count as usize));
                    for (index, (size, value)) in (0..).zip(arguments.iter().map(|argument| argument.raw())) {
                        cl.clSetKernelArg(object.handle, index, size, value)?;
                    }
                    let global = [0, 1, 2].map(|axis| grid[axis] as usize * local[axis]);
                    let (global, local) = (global.as_ptr(), local.as_ptr());
                    cl.clEnqueueNDRangeKernel(
                        queue,
                        object.handle,
                        3,
                        null(),
                        global,
                        local,
                        0,
                        null(),
                        event,
                    )
                }
                Op::Copy { from: Device(from, start), to: Device(to, offset), bytes } => {
                    cl.clEnqueueCopyBuffer(queue, from, to, start, offset, bytes, 0, null(), event)
                }
                Op::Copy { from: Device(from, start), to: Host(to), bytes } => {
                    cl.clEnqueueReadBuffer(queue, from, 0, start, bytes, to, 0, null(), event)
                }
                Op::Copy { from: Host(from), to: Device(to, offset), bytes } => {
                    cl.clEnqueueWriteBuffer(queue, to, 0, offset, bytes, from, 0, null(), event)
                }
                Op::Copy { .. } => unreachable!("the host copies its own memory, and there are no peers"),
                Op::Fill { to, offset, bytes, value } => {
                    // Drivers fill a pattern at a time.
                    let width = 1 << (offset | bytes | 16).trailing_zeros();
                    cl.clEnqueueFillBuffer(
                        queue,
                        to,
                        [value; 16].as_ptr(),
                        width,
                        offset,
                        bytes,
                        0,
                        null(),
                        event,
                    )
                }
            }
        }
    }

    pub(crate) fn await_event(&self, event: &Object, timeout: Option<Duration>) -> Result<bool, ApiError> {
        let (cl, start) = (self.0.adapter.cl, Instant::now());
        // SAFETY: the event is alive, and `value` gives the capacity that it says.
        let status = || unsafe {
            value(|capacity, to, size| {
                cl.clGetEventInfo(event.handle, CL_EVENT_COMMAND_EXECUTION_STATUS, capacity, to, size)
            })
        };
        let failure = |code| ApiError::new("a command", code, RESULTS);
        let Some(timeout) = timeout else {
            // SAFETY: the event is alive.
            return unsafe { cl.clWaitForEvents(1, &event.handle) }
                .map(|()| true)
                .map_err(|error| status().ok().filter(|&code| code < CL_COMPLETE).map_or(error, failure));
        };
        loop {
            match status()? {
                CL_COMPLETE => return Ok(true),
                code @ ..CL_COMPLETE => return Err(failure(code)),
                _ if start.elapsed() >= timeout => return Ok(false),
                _ => thread::sleep(POLLING_PERIOD.min(start.elapsed() / 16)),
            }
        }
    }

    pub(crate) fn profile(&self, event: &Object) -> Result<Range<u64>, ApiError> {
        let cl = self.0.adapter.cl;
        // SAFETY: the event is alive, and `value` gives the capacity that it says.
        let time = |name| unsafe {
            value(|capacity, to, size| cl.clGetEventProfilingInfo(event.handle, name, capacity, to, size))
        };
        Ok(time(CL_PROFILING_COMMAND_START)?..time(CL_PROFILING_COMMAND_END)?)
    }
}
