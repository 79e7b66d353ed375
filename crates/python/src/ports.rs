//! A model's inputs and outputs: from a dict of arrays to what a run takes, and back.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use precast::{DType, Dim, ErrorKind, Input, WritableTensor};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList, PyMapping, PyString};

use crate::arrays::{self, Lent};
use crate::buffers::Operand;
use crate::errors::failure;

/// An input or an output, with the Python objects that a run needs made ahead.
pub struct Port {
    pub name: String,
    pub own_dtype: DType,
    key: Py<PyString>,
    pub dtype: Py<PyArrayDescr>,
    /// Whether an array of that type has the bytes that kernels read.
    is_laid_out_alike: bool,
}

impl Port {
    pub fn new(py: Python<'_>, name: &str, own_dtype: DType) -> PyResult<Self> {
        let tensors = py.import("precast._tensors")?;
        Ok(Self {
            name: name.into(),
            own_dtype,
            key: PyString::intern(py, name).unbind(),
            dtype: tensors.call_method1("numpy_type", (own_dtype.name(),))?.cast_into()?.unbind(),
            is_laid_out_alike: !tensors.getattr("SIGN_EXTENDED")?.contains(own_dtype.name())?,
        })
    }

    /// The memory of a value for this input, which is the value's own if that will do.
    fn borrow(&self, value: &Bound<'_, PyAny>) -> PyResult<Operand> {
        let (py, array) = (value.py(), value.cast::<PyUntypedArray>().ok());
        let dtype = self.dtype.bind(py);
        let fitting = array.filter(|array| self.is_laid_out_alike && array.dtype().is_equiv_to(dtype));
        match fitting.and_then(Lent::of) {
            Some(lent) => Ok(Operand::Host(lent)),
            None => py
                .import("precast._buffers")?
                .call_method1("as_operand", (&self.key, value, dtype))?
                .extract(),
        }
    }

    pub fn all(py: Python<'_>, declared: &[precast::Port]) -> PyResult<Vec<Self>> {
        declared.iter().map(|port| Self::new(py, &port.name, port.dtype)).collect()
    }

    /// The fields of each as a `Port` of `_running.py`.
    pub fn describe<'py>(py: Python<'py>, declared: &[precast::Port]) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let describe = |declared: &precast::Port| {
            let (port, shape) = (Self::new(py, &declared.name, declared.dtype)?, PyList::empty(py));
            for size in &declared.shape {
                match size {
                    Dim::Fixed(size) => shape.append(size)?,
                    Dim::Symbolic(name) => shape.append(name)?,
                    _ => shape.append(py.None())?,
                }
            }
            Ok((port.key, port.dtype, shape.to_tuple()).into_pyobject(py)?.into_any())
        };
        declared.iter().map(describe).collect()
    }
}

pub struct Ports {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// A name from the caller, and if the model has such an input, its type and value.
pub struct Given(PyBackedStr, pub Option<(DType, Operand)>);

impl Given {
    /// An unknown name goes to the runtime too, which says what names there are.
    fn as_input(&self) -> Input<'_> {
        match &self.1 {
            Some((dtype, operand)) => operand.as_input(&self.0, *dtype),
            None => Input::from_bytes(&self.0, DType::U8, &[0], &[]),
        }
    }
}

pub fn as_inputs(given: &[Given]) -> Vec<Input<'_>> {
    given.iter().map(Given::as_input).collect()
}

impl Ports {
    pub fn borrow(&self, inputs: &Bound<'_, PyAny>) -> PyResult<Vec<Given>> {
        let py = inputs.py();
        let misuse = || {
            let names: Vec<_> = self.inputs.iter().map(|port| format!("{:?}: ...", port.name)).collect();
            failure(py, ErrorKind::Input, format!("give the inputs by name, as in {{{}}}", names.join(", ")))
        };
        // Converting a value runs Python code, which could change the caller's dict.
        let pairs: Vec<_> = match (inputs.cast::<PyDict>(), inputs.cast::<PyMapping>()) {
            (Ok(dict), _) => dict.iter().collect(),
            (_, Ok(mapping)) => mapping.items()?.extract()?,
            _ => return Err(misuse()),
        };
        let borrow = |(position, (key, value)): (usize, &(Bound<'_, PyAny>, Bound<'_, PyAny>))| {
            let name: PyBackedStr = key.extract().map_err(|_| misuse())?;
            let (earlier, later) = self.inputs.split_at(position.min(self.inputs.len()));
            let port = later.iter().chain(earlier).find(|port| port.name == *name);
            let value = port.map(|port| PyResult::Ok((port.own_dtype, port.borrow(value)?)));
            Ok(Given(name, value.transpose()?))
        };
        pairs.iter().enumerate().map(borrow).collect()
    }
}

pub fn by_name<'a, 'py>(
    py: Python<'py>,
    ports: impl Iterator<Item = &'a Port>,
    tensors: Vec<WritableTensor>,
) -> PyResult<Bound<'py, PyDict>> {
    let arrays = PyDict::new(py);
    for (port, tensor) in ports.zip(tensors) {
        arrays.set_item(&port.key, arrays::from_output(tensor, port.dtype.bind(py))?)?;
    }
    Ok(arrays)
}
