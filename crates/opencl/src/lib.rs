//! OpenCL devices. The loader is opened at run time, so a program starts on a machine that has none.
#![allow(unsafe_code)]

mod discover;
mod memory;
mod object;
mod program;
mod queue;
#[doc(hidden)]
pub mod sys;

use std::ffi::CStr;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use discover::Adapter;
use object::Object;
use precast_device::{DeviceError, Scope};
use precast_gpu::{
    Api, ApiError, Built, GpuDriver, Handle, Image, KernelInfo, Memory, Op, Properties, QueueKind, lock,
};
use program::Kernel;
use queue::List;
use sys::{CL_CONTEXT_PLATFORM, CL_QUEUE_PROFILING_ENABLE, Loader};

/// The driver of the devices called `opencl:N`.
pub type OpenClDriver = GpuDriver<OpenCl>;

/// One OpenCL device, in a context of its own.
#[derive(Clone)]
pub struct OpenCl(Arc<Context>);

struct Context {
    adapter: Adapter,
    /// The queue that maps and unmaps pinned memory.
    mapper: Object,
    object: Object,
}

fn new_queue(adapter: &Adapter, context: &Object, properties: u64) -> Result<Object, ApiError> {
    // SAFETY: the device is the context's, and every device can profile.
    unsafe {
        let queue = adapter.cl.clCreateCommandQueue(context.handle, adapter.device, properties)?;
        Ok(Object::new(adapter.cl, queue, Loader::clReleaseCommandQueue))
    }
}

impl Api for OpenCl {
    const KIND: &str = "opencl";
    const NO_SUCH_DEVICE: &str = "CL_INVALID_DEVICE";
    const TOO_LARGE: &str = "CL_INVALID_BUFFER_SIZE";
    const NOT_FINISHED: &str = "clGetEventInfo never gave CL_COMPLETE";

    type Adapter = Adapter;
    type Program = Object;
    type Kernel = Kernel;
    type Queue = Object;
    type List = List;
    type Fence = Object;

    fn discover() -> Result<Vec<(Properties, Adapter)>, String> {
        discover::discover()
    }

    fn open(adapter: &Adapter) -> Result<Self, ApiError> {
        let (cl, properties) = (adapter.cl, [CL_CONTEXT_PLATFORM, adapter.platform.0 as usize, 0]);
        // SAFETY: the properties end with a zero, and name the device's platform.
        let object = unsafe {
            let context =
                cl.clCreateContext(properties.as_ptr(), 1, &adapter.device, Handle::NULL, Handle::NULL)?;
            Object::new(cl, context, Loader::clReleaseContext)
        };
        Ok(Self(Arc::new(Context { adapter: *adapter, mapper: new_queue(adapter, &object, 0)?, object })))
    }

    /// OpenCL says so only by failing a wait.
    fn is_lost(&self) -> bool {
        false
    }

    fn reaches(&self, _: &Self) -> bool {
        false
    }

    fn allocate(&self, bytes: usize, scope: Scope) -> Result<Memory, DeviceError> {
        self.memory(bytes, scope)
            .map_err(|error| DeviceError::OutOfMemory { bytes, reason: error.to_string() })
    }

    fn build(&self, image: Image<'_>) -> Built<Object> {
        self.program(image)
    }

    fn native_binary(&self, program: &Object) -> Option<Vec<u8>> {
        if self.0.adapter.caches_binaries { None } else { self.binary(program).ok() }
    }

    fn kernel(&self, program: &Object, name: &CStr) -> Result<(Kernel, KernelInfo), ApiError> {
        self.entry_point(program, name)
    }

    fn queue(&self, kind: QueueKind) -> Result<Object, ApiError> {
        let properties = if kind == QueueKind::Timed { CL_QUEUE_PROFILING_ENABLE } else { 0 };
        new_queue(&self.0.adapter, &self.0.object, properties)
    }

    unsafe fn record(&self, kind: QueueKind, ops: Vec<Op<Kernel>>) -> Result<List, ApiError> {
        Ok(List { ops, events: (kind == QueueKind::Timed).then(Mutex::default) })
    }

    unsafe fn submit(
        &self,
        queue: &mut Object,
        after: &[&Object],
        lists: &[&List],
    ) -> Result<Object, ApiError> {
        // SAFETY: the caller's promise. What was enqueued before a failure is waited for.
        unsafe {
            self.enqueue(queue.handle, after, lists)
                .inspect_err(|_| drop(self.0.adapter.cl.clFinish(queue.handle)))
        }
    }

    fn wait(&self, fence: &Object, timeout: Option<Duration>) -> Result<bool, ApiError> {
        self.await_event(fence, timeout)
    }

    fn timestamps(&self, list: &List) -> Result<Vec<Range<u64>>, ApiError> {
        let profiles = |events| lock::<Vec<_>>(events).iter().map(|event| self.profile(event)).collect();
        list.events.as_ref().map_or(Ok(Vec::new()), profiles)
    }
}
