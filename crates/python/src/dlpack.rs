//! DLPack's capsules, where NumPy cannot help: for types that it does not know, and for tensors on a card.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// What a capsule is called until a consumer has taken its tensor.
const UNUSED: &CStr = c"dltensor";

const CUDA: i32 = 2;
const UNSIGNED: u8 = 1;

/// `DLManagedTensor`.
#[repr(C)]
struct Managed {
    data: usize,
    device: [i32; 2],
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// A capsule of this name holds a `DLManagedTensor`, which is its consumer's to use.
fn unused(capsule: &Bound<'_, PyCapsule>) -> PyResult<NonNull<Managed>> {
    Ok(capsule.pointer_checked(Some(UNUSED))?.cast())
}

/// Says that the elements in an unused capsule are unsigned integers of their width, and gives
/// the type code and the bits that they had.
#[pyfunction]
pub fn relabel_as_unsigned(capsule: &Bound<'_, PyCapsule>) -> PyResult<(u8, u8)> {
    // SAFETY: see `unused`.
    let tensor = unsafe { unused(capsule)?.as_mut() };
    Ok((std::mem::replace(&mut tensor.type_code, UNSIGNED), tensor.bits))
}

/// The address, the type code with the bits, the shape and the strides, of which there may be none.
type Description = (usize, (u8, usize), Vec<i64>, Vec<i64>);

/// Describes the tensor in an unused capsule. That stays unused, and so keeps the tensor alive.
#[pyfunction]
pub fn describe_capsule(capsule: &Bound<'_, PyCapsule>) -> PyResult<Description> {
    // SAFETY: see `unused`.
    let tensor = unsafe { unused(capsule)?.as_ref() };
    let list = |start: *const i64| match (start.is_null(), usize::try_from(tensor.rank)) {
        // SAFETY: both of its lists are as long as its rank.
        (false, Ok(rank)) => unsafe { slice::from_raw_parts(start, rank) }.to_vec(),
        _ => Vec::new(),
    };
    let dtype = (tensor.type_code, usize::from(tensor.bits) * usize::from(tensor.lanes));
    Ok((
        tensor.data.wrapping_add(tensor.byte_offset as usize),
        dtype,
        list(tensor.shape),
        list(tensor.strides),
    ))
}

/// A tensor that has been handed out, and after it what its pointers point into.
#[repr(C)]
struct Exported {
    managed: Managed,
    storage: (Py<PyAny>, Vec<i64>, Vec<i64>),
}

/// A consumer may call this on any thread.
unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: it is the start of the box that `cuda_capsule` made, and is deleted once.
    let exported = unsafe { Box::from_raw(managed.cast::<Exported>()) };
    Python::try_attach(move |_| drop(exported));
}

unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer that has taken the tensor has renamed the capsule.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
        }
    }
}

/// A capsule for a tensor on a card, which keeps `owner` alive.
#[pyfunction]
pub fn cuda_capsule<'py>(
    owner: Bound<'py, PyAny>,
    card: i32,
    description: Description,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, (data, (type_code, bits), shape, strides)) = (owner.py(), description);
    let managed = Managed {
        data,
        device: [CUDA, card],
        rank: shape.len() as i32,
        type_code,
        bits: bits as u8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
        manager: ptr::null_mut(),
        deleter: Some(delete),
    };
    let exported = Box::into_raw(Box::new(Exported { managed, storage: (owner.unbind(), shape, strides) }));
    // SAFETY: the capsule takes over the box, unless it cannot be made.
    unsafe {
        let capsule = ffi::PyCapsule_New(exported.cast(), UNUSED.as_ptr(), Some(delete_if_unused));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(exported.cast()))
    }
}
