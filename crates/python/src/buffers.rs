//! Memory on a device, and the tensors of a run, which may lie there or on the host.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use precast::{CudaStream, DType, DeviceBuffer, ErrorKind, Input, LoadOptions, Output};
use pyo3::prelude::*;

use crate::arrays::Lent;
use crate::errors::failure;
use crate::waiting;

/// As with an array, it is for the caller's other threads to leave it alone while it is in use.
#[pyclass(frozen, module = "precast._native")]
pub struct Memory {
    buffer: DeviceBuffer,
    /// Its address on a card, once another library knows it, and may make other tensors of it.
    address: OnceLock<usize>,
    /// What keeps another library's memory allocated.
    _owner: Option<Py<PyAny>>,
}

impl From<DeviceBuffer> for Memory {
    fn from(buffer: DeviceBuffer) -> Self {
        Self { buffer, address: OnceLock::new(), _owner: None }
    }
}

/// A stream's handle, or nothing for every stream.
fn cuda_stream(handle: Option<usize>) -> CudaStream {
    // SAFETY: it is the default stream, or one that the user has given with that promise.
    handle.map_or(CudaStream::ANY, |handle| unsafe { CudaStream::from_raw(handle) })
}

impl Memory {
    /// # Safety
    /// Nothing else in the same call may use it.
    unsafe fn for_writing(&self) -> DeviceBuffer {
        // SAFETY: see the type, and the caller's promise.
        unsafe { self.buffer.view(0, self.buffer.len()) }.expect("a buffer fits itself")
    }
}

#[pymethods]
impl Memory {
    #[staticmethod]
    fn zeros(py: Python<'_>, device: &str, bytes: usize) -> PyResult<Self> {
        crate::HAS_USED_DEVICES.store(true, Relaxed);
        waiting::run(py, || LoadOptions::new().device(device).open_device()?.buffer(bytes)).map(Self::from)
    }

    #[staticmethod]
    fn from_cuda(
        owner: Bound<'_, PyAny>,
        card: usize,
        address: usize,
        bytes: usize,
        stream: Option<usize>,
    ) -> PyResult<Self> {
        crate::HAS_USED_DEVICES.store(true, Relaxed);
        // SAFETY: `owner` keeps it allocated, or else the user has promised to.
        let import = || unsafe { DeviceBuffer::from_cuda(card, address, bytes, cuda_stream(stream)) };
        Ok(Self {
            buffer: waiting::run(owner.py(), import)?,
            address: address.into(),
            _owner: Some(owner.unbind()),
        })
    }

    fn cuda_card(&self) -> Option<usize> {
        self.buffer.cuda_card()
    }

    fn cuda_address(&self, stream: Option<usize>) -> Option<usize> {
        self.buffer.cuda_address(cuda_stream(stream)).inspect(|&address| _ = self.address.set(address))
    }

    fn overlaps(&self, other: &Self) -> bool {
        let ends = |memory: &Self| memory.address.get().map(|&start| (start, start + memory.buffer.len()));
        let share = |(own, other): ((usize, usize), (usize, usize))| own.0.max(other.0) < own.1.min(other.1);
        std::ptr::eq(self, other) || ends(self).zip(ends(other)).is_some_and(share)
    }

    fn copy_from(&self, py: Python<'_>, source: &Self, bytes: usize) -> PyResult<()> {
        if self.overlaps(source) {
            return Err(failure(py, ErrorKind::Input, "the value shares memory with the buffer"));
        }
        // SAFETY: this is the call's only use of it, and `source` is only read.
        waiting::run(py, || unsafe { self.for_writing().copy_from(&source.buffer.view(0, bytes)?) })
    }

    fn write(&self, py: Python<'_>, array: Lent) -> PyResult<()> {
        // SAFETY: this is the call's only use of it.
        waiting::run(py, || unsafe { self.for_writing() }.write(array.as_ref()))
    }

    fn read(&self, py: Python<'_>, mut array: Lent) -> PyResult<()> {
        // SAFETY: this is the call's only array.
        let bytes = unsafe { array.as_mut() }
            .ok_or_else(|| failure(py, ErrorKind::Input, "the array is read-only"))?;
        waiting::run(py, || self.buffer.read(bytes))
    }
}

/// An array, or the `DeviceBuffer` of `_buffers.py`.
#[derive(FromPyObject)]
pub enum Operand {
    Host(Lent),
    Device {
        #[pyo3(attribute("_memory"))]
        memory: Py<Memory>,
        shape: Vec<usize>,
    },
}

impl Operand {
    pub fn as_input<'a>(&'a self, name: &'a str, dtype: DType) -> Input<'a> {
        match self {
            Self::Host(array) => Input::from_bytes(name, dtype, &array.shape, array.as_ref()),
            Self::Device { memory, shape } => Input::on_device(name, dtype, shape, &memory.get().buffer),
        }
    }

    /// Nothing, if it is read-only. `view` is where the output keeps what it borrows of a device's memory.
    ///
    /// # Safety
    /// It must overlap no other operand of the run.
    pub unsafe fn as_output<'a>(
        &'a mut self,
        name: &'a str,
        view: &'a mut Option<DeviceBuffer>,
    ) -> Option<Output<'a>> {
        // SAFETY: the caller's promise.
        Some(unsafe {
            match self {
                Self::Host(array) => Output::from_bytes(name, array.as_mut()?),
                Self::Device { memory, .. } => {
                    Output::on_device(name, view.insert(memory.get().for_writing()))
                }
            }
        })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Host(one), Self::Host(other)) => one.overlaps(other),
            (Self::Device { memory, .. }, Self::Device { memory: other, .. }) => {
                memory.get().overlaps(other.get())
            }
            _ => false,
        }
    }
}
