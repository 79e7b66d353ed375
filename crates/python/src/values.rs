//! Copies of tensors, strings, sequences and optionals, to and from the forms of `_values.py`.

use numpy::PyArray1;
use precast::{DType, Tensor};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyByteArray, PyList, PyString};

use crate::arrays::Lent;

/// What `as_value` gives, unless that is `None`.
#[derive(FromPyObject)]
pub enum Value {
    /// precast's name for the type, and the array.
    Numbers(String, Lent),
    Strings {
        shape: Vec<usize>,
        strings: Vec<PyBackedStr>,
    },
    Sequence(Vec<Value>),
}

pub fn tensor(value: Option<&Value>) -> precast::Result<Tensor> {
    match value {
        None => Ok(Tensor::absent()),
        Some(Value::Numbers(dtype, array)) => {
            Tensor::from_bytes(dtype.parse()?, &*array.shape, array.as_ref().to_vec())
        }
        Some(Value::Strings { shape, strings }) => Tensor::from_strings(&**shape, strings),
        Some(Value::Sequence(elements)) => {
            Tensor::sequence(&elements.iter().map(Some).map(tensor).collect::<precast::Result<Vec<_>>>()?)
        }
    }
}

/// An array of numbers or of `str`, a list of those, or `None`.
pub fn from_tensor<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    if tensor.dtype() == DType::ABSENT {
        return Ok(py.None().into_bound(py));
    }
    if let Ok(elements) = tensor.elements() {
        let elements = elements.iter().map(|element| from_tensor(py, element));
        return Ok(PyList::new(py, elements.collect::<PyResult<Vec<_>>>()?)?.into_any());
    }
    if let Ok(strings) = tensor.strings() {
        let objects = strings.into_iter().map(|string| PyString::new(py, string).into_any().unbind());
        return PyArray1::from_iter(py, objects).call_method1("reshape", (tensor.shape(),));
    }
    let arguments = (tensor.dtype().name(), tensor.shape(), PyByteArray::new(py, tensor.bytes()));
    py.import("precast._tensors")?.call_method1("over", arguments)
}
