//! NumPy's memory as precast's, and precast's as NumPy's, with no copy.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use precast::WritableTensor;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The memory of a row-major array, which stays alive with this.
///
/// As with any NumPy function that releases the GIL, it is for the caller's other threads to leave
/// the array alone meanwhile.
pub struct Lent {
    _array: Py<PyUntypedArray>,
    memory: NonNull<[u8]>,
    is_writable: bool,
    /// A copy, since Python code can change an array's own.
    pub shape: Vec<usize>,
}

// SAFETY: the memory belongs to the array, which any thread may hold.
unsafe impl Send for Lent {}
// SAFETY: as above.
unsafe impl Sync for Lent {}

impl Lent {
    /// Nothing, unless the array is dense and row-major.
    pub fn of(array: &Bound<'_, PyUntypedArray>) -> Option<Self> {
        // SAFETY: the pointer is to a live array.
        let fields = unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        let start = NonNull::new(fields.data.cast()).unwrap_or(NonNull::dangling());
        array.is_c_contiguous().then(|| Self {
            _array: array.clone().unbind(),
            memory: NonNull::slice_from_raw_parts(start, array.len() * array.dtype().itemsize()),
            is_writable: fields.flags & NPY_ARRAY_WRITEABLE != 0,
            shape: array.shape().into(),
        })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let span = |lent: &Self| (lent.memory.addr().get(), lent.memory.addr().get() + lent.memory.len());
        let ((start, end), (other_start, other_end)) = (span(self), span(other));
        start.max(other_start) < end.min(other_end)
    }

    /// The memory, if NumPy lets it be written.
    ///
    /// # Safety
    /// No other `Lent` in use may overlap this one.
    pub unsafe fn as_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: see the type, and the caller's promise.
        if self.is_writable { Some(unsafe { self.memory.as_mut() }) } else { None }
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: see the type.
        unsafe { self.memory.as_ref() }
    }
}

impl FromPyObject<'_, '_> for Lent {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Self::of(&*value.cast()?).ok_or_else(|| PyValueError::new_err("the array is not row-major"))
    }
}

/// The base of an array. When NumPy drops it, its memory serves a later run.
#[pyclass(frozen, module = "precast._native")]
struct Owner {
    _tensor: WritableTensor,
}

/// A writable array over a run's output.
pub fn from_output<'py>(
    mut tensor: WritableTensor,
    dtype: &Bound<'py, PyArrayDescr>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = dtype.py();
    assert_eq!(dtype.itemsize(), tensor.dtype().bytes());
    let mut shape: Vec<_> = tensor.shape().iter().map(|&size| size as npy_intp).collect();
    let data = tensor.as_mut_ptr().cast();
    let owner = Bound::new(py, Owner { _tensor: tensor })?;
    // SAFETY: the data is dense, of this shape and width, and does not move with its tensor. The
    // calls take over the references to the type and to the owner, which keeps the data alive.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            dtype.clone().into_dtype_ptr(),
            shape.len() as _,
            shape.as_mut_ptr(),
            ptr::null_mut(),
            data,
            NPY_ARRAY_WRITEABLE,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
