//! Sharing memory on an NVIDIA card with other libraries in the process.
#![allow(unsafe_code)]

use precast_device::ForeignStream;

use crate::{DeviceBuffer, Error, LoadOptions, Result};

/// The CUDA stream on which another library uses some memory. A run or a copy that touches the memory
/// starts after the work that the stream then has. It has ended when it returns, so any stream can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CudaStream(ForeignStream);

impl CudaStream {
    /// The legacy default stream.
    pub const DEFAULT: Self = Self(ForeignStream::DEFAULT);
    /// Every stream. The host waits for the whole card, which is slower than naming one.
    pub const ANY: Self = Self(ForeignStream::ANY);

    /// The stream of this `CUstream` or `cudaStream_t`, where 0 is the default one.
    ///
    /// # Safety
    /// It must be a stream of the memory's card, which lasts for as long as precast uses that memory.
    pub unsafe fn from_raw(handle: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { ForeignStream::from_raw(handle) })
    }
}

impl DeviceBuffer {
    /// A buffer over memory that another library has allocated on the device `cuda:{card}`.
    ///
    /// # Safety
    /// Those bytes must stay allocated for as long as the buffer is used. While precast works on them,
    /// nothing else may write what it reads or touch what it writes.
    pub unsafe fn from_cuda(card: usize, address: usize, bytes: usize, stream: CudaStream) -> Result<Self> {
        let device = LoadOptions::new().device(format!("cuda:{card}")).open_device()?.0;
        // SAFETY: the caller's promise.
        let memory = unsafe { device.import(address, bytes, stream.0) }.map_err(Error::device)?;
        Ok(Self::over(memory, device))
    }

    /// The number of its card, if it is on a CUDA device of this machine.
    pub fn cuda_card(&self) -> Option<usize> {
        self.device.attributes().name.strip_prefix("cuda:")?.parse().ok()
    }

    /// Its address on that card, for a library that will use it on `stream`. It is good until the buffer is
    /// dropped, and the memory is not reused or freed before that stream's work on it has ended.
    pub fn cuda_address(&self, stream: CudaStream) -> Option<usize> {
        self.device.export(&self.memory, stream.0)
    }
}
