//! A card's primary context, and the objects in it, which release themselves.

use std::sync::{Arc, Mutex};

use precast_gpu::bindings::one;
use precast_gpu::{ApiError, Handle, lock};

use crate::discover::Adapter;
use crate::sys::*;

/// One reference to a primary context.
pub struct Context {
    pub adapter: Adapter,
    handle: Handle,
    /// Events that no fence has, kept so that a run makes none.
    pub spare_events: Mutex<Vec<Handle>>,
}

type Release = unsafe fn(&Loader, Handle) -> Result<(), ApiError>;

/// An object or an allocation, which keeps its context alive.
pub struct Object {
    pub handle: Handle,
    release: Release,
    pub context: Arc<Context>,
}

impl Context {
    pub fn retain(adapter: Adapter) -> Result<Arc<Self>, ApiError> {
        // SAFETY: the device is the driver's.
        let handle = one(|out| unsafe { adapter.cu.cuDevicePrimaryCtxRetain(out, adapter.device) })?;
        Ok(Arc::new(Self { adapter, handle, spare_events: Mutex::default() }))
    }

    /// Makes `calls` with this as the thread's current context, and then puts back the one that it had.
    pub fn enter<T>(&self, calls: impl FnOnce(&Loader) -> Result<T, ApiError>) -> Result<T, ApiError> {
        let cu = self.adapter.cu;
        // SAFETY: the context is retained.
        unsafe { cu.cuCtxPushCurrent_v2(self.handle) }?;
        let outcome = calls(cu);
        // SAFETY: it was pushed above.
        one(|out| unsafe { cu.cuCtxPopCurrent_v2(out) }).ok();
        outcome
    }

    /// The object that `create` makes in this context.
    ///
    /// # Safety
    /// `release` must be the call that gives it up.
    pub unsafe fn object(
        self: &Arc<Self>,
        create: impl FnOnce(&Loader, *mut Handle) -> Result<(), ApiError>,
        release: Release,
    ) -> Result<Object, ApiError> {
        Ok(Object { handle: self.enter(|cu| one(|out| create(cu, out)))?, release, context: self.clone() })
    }

    /// A stream that neither waits for the default stream of other libraries nor holds it up.
    pub fn stream(self: &Arc<Self>) -> Result<Object, ApiError> {
        // SAFETY: the two calls are a pair.
        unsafe {
            self.object(|cu, out| cu.cuStreamCreate(out, CU_STREAM_NON_BLOCKING), Loader::cuStreamDestroy_v2)
        }
    }

    /// # Safety
    /// `handle` must be an object of this context that `release` gives up, and that nothing uses.
    unsafe fn release(&self, handle: Handle, release: Release) {
        // SAFETY: the caller's promise. Nothing can be done about a failure.
        self.enter(|cu| unsafe { release(cu, handle) }).ok();
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every object and fence held the context, so none is left.
        unsafe {
            lock(&self.spare_events).iter().for_each(|&event| self.release(event, Loader::cuEventDestroy_v2));
            self.adapter.cu.cuDevicePrimaryCtxRelease_v2(self.adapter.device).ok();
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the promise to `object`, and a submission holds all that it uses.
        unsafe { self.context.release(self.handle, self.release) }
    }
}
