//! Memory on an NVIDIA card, and the stream on which the calling thread uses it.

use std::cell::Cell;
use std::ffi::c_void;

use precast::{CudaStream, DeviceBuffer};

use crate::boundary::{Result, bad_argument};

thread_local! {
    static STREAM: Cell<CudaStream> = const { Cell::new(CudaStream::DEFAULT) };
}

/// This also keeps the code that follows it out of a library that is only for CPUs.
pub fn check_has_cuda() -> Result {
    cfg!(feature = "accelerators")
        .then_some(())
        .ok_or_else(|| bad_argument("this library was built without CUDA"))
}

/// # Safety
/// The bytes must be the caller's on that card, for as long as the buffer lasts.
pub unsafe fn import(card: i32, address: usize, bytes: usize) -> Result<DeviceBuffer> {
    check_has_cuda()?;
    let card = card.try_into().map_err(|_| bad_argument("its device_id is negative"))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { DeviceBuffer::from_cuda(card, address, bytes, STREAM.get()) }?)
}

/// The address of a result, whose memory is not reused while this thread's stream has work on it.
pub fn share(buffer: &DeviceBuffer) -> Option<usize> {
    // By the time that it is reused, any stream but the default one may be gone.
    let stream = if STREAM.get() == CudaStream::DEFAULT { CudaStream::DEFAULT } else { CudaStream::ANY };
    buffer.cuda_address(stream)
}

/// A result's memory. The thread that frees it may have another stream than the run had.
pub struct Exported(pub DeviceBuffer);

impl Drop for Exported {
    fn drop(&mut self) {
        share(&self.0);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_set_cuda_stream(stream: *mut c_void) {
    // SAFETY: the caller's promise.
    STREAM.set(unsafe { CudaStream::from_raw(stream.expose_provenance()) });
}
