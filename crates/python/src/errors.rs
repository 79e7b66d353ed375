//! precast's errors as the exceptions that `_errors.py` defines.

use precast::ErrorKind;
use pyo3::prelude::*;

/// The exception for a kind of error.
pub fn failure(py: Python<'_>, kind: ErrorKind, message: impl ToString) -> PyErr {
    let arguments = (format!("{kind:?}"), message.to_string());
    let made = py.import("precast._errors").and_then(|errors| errors.call_method1("make", arguments));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

pub fn from_precast(py: Python<'_>, error: precast::Error) -> PyErr {
    failure(py, error.kind(), error)
}
