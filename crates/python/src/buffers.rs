//! Memory on a device, and the tensors of a run, which may lie there or on the host.
#![allow(unsafe_code)]

use precast::{DType, DeviceBuffer, ErrorKind, Input, Output};
use pyo3::prelude::*;

use crate::arrays::Lent;
use crate::errors::failure;
use crate::waiting;

/// As with an array, it is for the caller's other threads to leave it alone while it is in use.
#[pyclass(frozen, module = "precast._native")]
pub struct Memory(pub DeviceBuffer);

impl Memory {
    /// # Safety
    /// Nothing else in the same call may use it.
    unsafe fn for_writing(&self) -> DeviceBuffer {
        // SAFETY: see the type, and the caller's promise.
        unsafe { self.0.view(0, self.0.len()) }.expect("a buffer fits itself")
    }
}

#[pymethods]
impl Memory {
    fn write(&self, py: Python<'_>, array: Lent) -> PyResult<()> {
        // SAFETY: this is the call's only use of it.
        waiting::run(py, || unsafe { self.for_writing() }.write(array.as_ref()))
    }

    fn read(&self, py: Python<'_>, mut array: Lent) -> PyResult<()> {
        // SAFETY: this is the call's only array.
        let bytes = unsafe { array.as_mut() }
            .ok_or_else(|| failure(py, ErrorKind::Input, "the array is read-only"))?;
        waiting::run(py, || self.0.read(bytes))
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
            Self::Device { memory, shape } => Input::on_device(name, dtype, shape, &memory.get().0),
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
            (Self::Device { memory, .. }, Self::Device { memory: other, .. }) => memory.is(other),
            _ => false,
        }
    }
}
