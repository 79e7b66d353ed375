//! Lets NumPy import a DLPack tensor of a type that it does not know, such as `bf16`.
#![allow(unsafe_code)]

use std::ffi::c_void;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// The first fields of `DLManagedTensor`.
#[repr(C)]
struct Start {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    type_code: u8,
    bits: u8,
}

const UNSIGNED: u8 = 1;

/// Says that the elements in an unused capsule are unsigned integers of their width, and gives
/// the type code and the bits that they had.
#[pyfunction]
pub fn relabel_as_unsigned(capsule: &Bound<'_, PyCapsule>) -> PyResult<(u8, u8)> {
    // SAFETY: a capsule of this name holds a `DLManagedTensor`, which is its consumer's to use.
    let tensor = unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Start>().as_mut() };
    Ok((std::mem::replace(&mut tensor.type_code, UNSIGNED), tensor.bits))
}
