//! OpenCL's objects, which release themselves, and the two forms that its queries take.

use std::ffi::c_void;
use std::ptr::null_mut;

use precast_gpu::{ApiError, Handle, bindings};

use crate::sys::Loader;

/// One reference to an object. The driver counts them, and keeps alive whatever the object needs.
pub struct Object {
    pub handle: Handle,
    cl: &'static Loader,
    release: Release,
}

type Release = unsafe fn(&Loader, Handle) -> Result<(), ApiError>;

impl Object {
    /// # Safety
    /// `handle` must be a reference that only `release` will give up.
    pub unsafe fn new(cl: &'static Loader, handle: Handle, release: Release) -> Self {
        Self { handle, cl, release }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the promise to `new`.
        unsafe { (self.release)(self.cl, self.handle) }.ok();
    }
}

/// The end of a `clGet...Info` call: the capacity, where the value goes, and where its size goes.
pub trait Query: Fn(usize, *mut c_void, *mut usize) -> Result<(), ApiError> {}

impl<F: Fn(usize, *mut c_void, *mut usize) -> Result<(), ApiError>> Query for F {}

/// The answer to a query for numbers.
pub fn value<T: Default>(query: impl Query) -> Result<T, ApiError> {
    let mut value = T::default();
    query(size_of::<T>(), (&raw mut value).cast(), null_mut()).map(|()| value)
}

/// The answer to a query for text.
pub fn text(query: impl Query) -> Result<String, ApiError> {
    let mut size = 0;
    query(0, null_mut(), &mut size)?;
    let mut buffer = vec![0; size + 1];
    query(buffer.len(), buffer.as_mut_ptr().cast(), null_mut()).map(|()| bindings::text(&buffer))
}
