//! precast's errors as the exceptions that `_errors.py` defines.

use precast::ErrorKind;
use pyo3::prelude::*;

/// The exception for a kind of error. `unsettled` is as [`precast::Error::unsettled`] gives it.
fn exception(py: Python<'_>, kind: ErrorKind, message: String, unsettled: Option<&[String]>) -> PyErr {
    let made = py.import("precast._errors").and_then(|errors| {
        errors.call_method1("make", (format!("{kind:?}"), message, unsettled.map(Vec::from)))
    });
    made.map_or_else(|failure| failure, PyErr::from_value)
}

pub fn failure(py: Python<'_>, kind: ErrorKind, message: impl ToString) -> PyErr {
    exception(py, kind, message.to_string(), None)
}

pub fn from_precast(py: Python<'_>, error: precast::Error) -> PyErr {
    exception(py, error.kind(), error.to_string(), error.unsettled())
}
