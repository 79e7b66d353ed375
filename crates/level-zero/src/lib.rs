//! Level Zero devices. The loader is opened at run time, so a program starts on a machine that has none.
#![allow(unsafe_code)]

mod discover;
mod list;
mod memory;
mod module;
mod object;
mod queue;
#[doc(hidden)]
pub mod sys;

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use discover::{Adapter, is_lost};
use list::{List, Spares};
use module::Kernel;
use object::Object;
use precast_device::{DeviceError, Scope};
use precast_gpu::bindings::one;
use precast_gpu::{Api, ApiError, Built, GpuDriver, Image, KernelInfo, Memory, Op, Properties, QueueKind};
use queue::{Fence, Queue};

/// The driver of the devices called `level-zero:N`.
pub type LevelZeroDriver = GpuDriver<LevelZero>;

/// One Level Zero device.
pub struct LevelZero {
    adapter: Adapter,
    spare_lists: Spares,
    spare_copy_lists: Spares,
    context: Arc<Object>,
}

impl Api for LevelZero {
    const KIND: &str = "level-zero";
    const NO_SUCH_DEVICE: &str = "ZE_RESULT_ERROR_INVALID_ARGUMENT";
    const TOO_LARGE: &str = "ZE_RESULT_ERROR_UNSUPPORTED_SIZE";
    const NOT_FINISHED: &str = "zeFenceHostSynchronize gave ZE_RESULT_NOT_READY";

    type Adapter = Adapter;
    type Program = Arc<Object>;
    type Kernel = Kernel;
    type Queue = Queue;
    type List = List;
    type Fence = Fence;

    fn discover() -> Result<Vec<(Properties, Adapter)>, String> {
        discover::discover()
    }

    fn open(adapter: &Adapter) -> Result<Self, ApiError> {
        let (spare_lists, spare_copy_lists) = Default::default();
        Ok(Self {
            adapter: adapter.clone(),
            spare_lists,
            spare_copy_lists,
            context: adapter.driver.context()?,
        })
    }

    fn is_lost(&self) -> bool {
        is_lost(&self.context)
    }

    fn reaches(&self, other: &Self) -> bool {
        let (device, peer) = (self.adapter.device, other.adapter.device);
        // SAFETY: both are devices of one driver.
        let is_peer = || one(|can| unsafe { self.context.ze.zeDeviceCanAccessPeer(device, peer, can) });
        Arc::ptr_eq(&self.context, &other.context) && is_peer().is_ok_and(|can| can != 0)
    }

    fn allocate(&self, bytes: usize, scope: Scope) -> Result<Memory, DeviceError> {
        self.memory(bytes, scope).map_err(|error| match error.result.as_str() {
            "ZE_RESULT_ERROR_DEVICE_LOST" => error.into(),
            _ => DeviceError::OutOfMemory { bytes, reason: error.to_string() },
        })
    }

    fn build(&self, image: Image<'_>) -> Built<Arc<Object>> {
        self.module(image)
    }

    fn native_binary(&self, module: &Arc<Object>) -> Option<Vec<u8>> {
        module::native_binary(module).ok()
    }

    fn kernel(&self, module: &Arc<Object>, name: &CStr) -> Result<(Kernel, KernelInfo), ApiError> {
        module::kernel(module, name)
    }

    fn queue(&self, kind: QueueKind) -> Result<Queue, ApiError> {
        self.new_queue(kind)
    }

    unsafe fn record(&self, kind: QueueKind, ops: Vec<Op<Kernel>>) -> Result<List, ApiError> {
        // SAFETY: the caller's promise.
        self.list(kind, |list| unsafe { self.append(list, kind, ops) })
    }

    unsafe fn submit(&self, queue: &mut Queue, after: &[&Fence], lists: &[&List]) -> Result<Fence, ApiError> {
        // SAFETY: the caller's promise.
        unsafe { self.execute(queue, after, lists) }
    }

    fn wait(&self, fence: &Fence, timeout: Option<Duration>) -> Result<bool, ApiError> {
        fence.wait(timeout)
    }

    fn timestamps(&self, list: &List) -> Result<Vec<Range<u64>>, ApiError> {
        list.timestamps()
    }
}
