//! A model's inputs and outputs: from a dict of arrays to what a run takes, and back.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use precast::{DType, Dim, ErrorKind, Input, Tensor, WritableTensor};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList, PyMapping, PyString};

use crate::arrays::{self, Lent};
use crate::buffers::Operand;
use crate::errors::{failure, from_precast};
use crate::values::{self, Value};

/// An input or an output, with the Python objects that a run needs made ahead.
pub struct Port {
    pub name: String,
    alias: Option<String>,
    pub own_dtype: DType,
    key: Py<PyString>,
    pub dtype: Py<PyArrayDescr>,
    /// Whether an array of that type has the bytes that kernels read.
    is_laid_out_alike: bool,
    is_sequence: bool,
    is_optional: bool,
}

pub fn numpy_type(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    Ok(py.import("precast._tensors")?.call_method1("numpy_type", (dtype.name(),))?.cast_into()?)
}

impl Port {
    pub fn new(py: Python<'_>, declared: &precast::Port) -> PyResult<Self> {
        let (tensors, name, own_dtype) = (py.import("precast._tensors")?, &declared.name, declared.dtype);
        Ok(Self {
            name: name.into(),
            alias: declared.alias.clone(),
            own_dtype,
            key: PyString::intern(py, name).unbind(),
            dtype: numpy_type(py, own_dtype)?.unbind(),
            is_laid_out_alike: !tensors.getattr("SIGN_EXTENDED")?.contains(own_dtype.name())?,
            is_sequence: declared.is_sequence,
            is_optional: declared.is_optional,
        })
    }

    fn take(&self, value: &Bound<'_, PyAny>) -> PyResult<Taken> {
        if !(self.is_sequence || self.own_dtype == DType::STRING || self.is_optional && value.is_none()) {
            return Ok(Taken::Lent(self.own_dtype, self.borrow(value)?));
        }
        let (py, arguments) = (value.py(), (&self.key, value, &self.dtype, self.is_sequence));
        let value: Option<Value> =
            py.import("precast._values")?.call_method1("as_port_value", arguments)?.extract()?;
        values::tensor(value.as_ref()).map(Taken::Copied).map_err(|error| from_precast(py, error))
    }

    /// NumPy's type for an output's values. Until a model has been compiled, its own is only what its file claims.
    pub fn numpy_type<'py>(&self, py: Python<'py>, found: DType) -> PyResult<Bound<'py, PyArrayDescr>> {
        if found == self.own_dtype { Ok(self.dtype.bind(py).clone()) } else { numpy_type(py, found) }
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
        declared.iter().map(|port| Self::new(py, port)).collect()
    }

    /// The fields of each as a `Port` of `_running.py`.
    pub fn describe<'py>(py: Python<'py>, declared: &[precast::Port]) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let describe = |declared: &precast::Port| {
            let (port, shape) = (Self::new(py, declared)?, PyList::empty(py));
            for size in &declared.shape {
                match size {
                    Dim::Fixed(size) => shape.append(size)?,
                    Dim::Symbolic(name) => shape.append(name)?,
                    _ => shape.append("...")?,
                }
            }
            let fields =
                (port.key, port.dtype, shape.to_tuple(), port.alias, port.is_sequence, port.is_optional);
            Ok(fields.into_pyobject(py)?.into_any())
        };
        declared.iter().map(describe).collect()
    }
}

pub struct Ports {
    /// With the initialisers that a run may feed.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// A value for an input.
enum Taken {
    Lent(DType, Operand),
    /// Strings, a sequence or an empty optional.
    Copied(Tensor),
}

/// A name from the caller, and if the model has such an input, its value.
pub struct Given(PyBackedStr, Option<Taken>);

impl Given {
    /// The caller's memory that the run reads.
    pub fn operand(&self) -> Option<&Operand> {
        if let Some(Taken::Lent(_, operand)) = &self.1 { Some(operand) } else { None }
    }

    /// An unknown name goes to the runtime too, which says what names there are.
    fn as_input(&self) -> Input<'_> {
        match &self.1 {
            Some(Taken::Lent(dtype, operand)) => operand.as_input(&self.0, *dtype),
            Some(Taken::Copied(tensor)) => Input::new(&self.0, tensor),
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
            let mut names: Vec<_> =
                self.inputs.iter().take(4).map(|port| format!("{:?}: ...", port.name)).collect();
            names.extend((self.inputs.len() > names.len()).then(|| "...".into()));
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
            let port = port.or_else(|| self.inputs.iter().find(|port| port.alias.as_deref() == Some(&name)));
            let value = port.map(|port| port.take(value));
            Ok(Given(name, value.transpose()?))
        };
        pairs.iter().enumerate().map(borrow).collect()
    }
}

/// A dict of a run's outputs. If they have aliases, it is an `Aliased` of `_tensors.py`.
pub fn by_name<'a, 'py>(
    py: Python<'py>,
    ports: impl Iterator<Item = &'a Port>,
    tensors: Vec<WritableTensor>,
) -> PyResult<Bound<'py, PyDict>> {
    let (arrays, mut aliases) = (PyDict::new(py), Vec::new());
    for (port, tensor) in ports.zip(tensors) {
        if tensor.dtype().bytes() == 0 {
            arrays.set_item(&port.key, values::from_tensor(py, &tensor.into())?)?;
            continue;
        }
        let dtype = port.numpy_type(py, tensor.dtype())?;
        arrays.set_item(&port.key, arrays::from_output(tensor, &dtype)?)?;
        aliases.extend(port.alias.as_ref().map(|alias| (alias, &port.key)));
    }
    match aliases.is_empty() {
        true => Ok(arrays),
        false => {
            Ok(py.import("precast._tensors")?.call_method1("Aliased", (arrays, aliases))?.cast_into()?)
        }
    }
}
