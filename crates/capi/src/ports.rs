//! A model's inputs and outputs: as C reads of them, and as C gives them to a run, by position.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use precast::{DType, Dim, Input, Output, Port as Declaration, WritableTensor};

use crate::boundary::{Failure, Result, array, array_mut, bad_argument, c_string};
use crate::tensor::{DataType, DlTensor, Elements, Lent, Owned};

/// The caller's array of tensors, any of which may be null.
pub type Tensors<'a> = *const Option<&'a DlTensor>;

/// The caller's place for a pointer to a result.
pub type Slot = MaybeUninit<Option<Box<Owned>>>;

/// `precast_port`, and after it what its pointers point into.
#[repr(C)]
pub struct Port {
    name: *const c_char,
    dtype: DataType,
    rank: i32,
    shape: *const i64,
    size_names: *const *const c_char,
    alias: *const c_char,
    is_sequence: i32,
    is_optional: i32,
    texts: (CString, Option<CString>, Vec<Option<CString>>),
    arrays: (Vec<i64>, Vec<*const c_char>),
}

impl From<&Declaration> for Port {
    fn from(declared: &Declaration) -> Self {
        let size = |dim: &Dim| match dim {
            Dim::Fixed(size) => (*size as i64, None),
            Dim::Symbolic(name) => (-1, Some(c_string(name))),
            _ => (-1, None),
        };
        let (name, (sizes, names)) =
            (c_string(&declared.name), declared.shape.iter().map(size).unzip::<_, _, Vec<_>, Vec<_>>());
        let pointers: Vec<_> =
            names.iter().map(|name| name.as_ref().map_or(ptr::null(), |name| name.as_ptr())).collect();
        let alias = declared.alias.as_deref().map(c_string);
        Self {
            name: name.as_ptr(),
            dtype: declared.dtype.into(),
            rank: if matches!(declared.shape[..], [Dim::Axes]) { -1 } else { sizes.len() as i32 },
            shape: sizes.as_ptr(),
            size_names: pointers.as_ptr(),
            alias: alias.as_ref().map_or(ptr::null(), |alias| alias.as_ptr()),
            is_sequence: declared.is_sequence.into(),
            is_optional: declared.is_optional.into(),
            texts: (name, alias, names),
            arrays: (sizes, pointers),
        }
    }
}

pub fn check_count(ports: &[Declaration], count: usize, role: &str) -> Result {
    match ports.len() {
        expected if expected == count => Ok(()),
        expected => Err(bad_argument(format!("the model has {expected} {role}s, and {count} were given"))),
    }
}

/// What a run may give, by position: the inputs, and then the initialisers.
pub struct Inputs {
    pub ports: Vec<Declaration>,
    pub required: usize,
}

impl Inputs {
    pub fn of(model: &precast::Model) -> Self {
        Self {
            ports: model.inputs().iter().chain(model.initialisers()).cloned().collect(),
            required: model.inputs().len(),
        }
    }

    /// Those that `count` tensors are for, if that many will do.
    pub fn first(&self, count: usize) -> &[Declaration] {
        self.ports.get(..count.max(self.required)).unwrap_or(&self.ports[..self.required])
    }
}

/// # Safety
/// As for [`DlTensor::lend`].
unsafe fn lend(port: &Declaration, tensor: &DlTensor) -> Result<Lent> {
    // SAFETY: the caller's promise.
    let copy = unsafe {
        match port.dtype {
            dtype if port.is_sequence => tensor.copy_as(DType::SEQUENCE, Some(dtype)),
            DType::STRING => tensor.copy_as(DType::STRING, None),
            dtype => return tensor.lend(dtype),
        }
    };
    Ok(Lent { shape: Vec::new(), elements: Elements::Compound(copy?) })
}

/// The tensors that the caller has given for some ports.
pub struct Given<'a>(Vec<(&'a Declaration, Lent)>);

impl<'a> Given<'a> {
    /// # Safety
    /// The array and its tensors must be as the header says, for `'a`.
    pub unsafe fn new(
        ports: &'a [Declaration],
        tensors: Tensors<'a>,
        count: usize,
        role: &str,
    ) -> Result<Self> {
        check_count(ports, count, role)?;
        // SAFETY: the caller's promise.
        let tensors = unsafe { array(tensors, count, "an array of tensors") }?;
        let pair = |(port, tensor): (&'a Declaration, &Option<&'a DlTensor>)| {
            let blame =
                |Failure(status, reason)| Failure(status, format!("{role} {:?}: {reason}", port.name));
            // SAFETY: the caller's promise.
            tensor.map(|tensor| Ok((port, unsafe { lend(port, tensor) }.map_err(blame)?)))
        };
        ports.iter().zip(tensors).filter_map(pair).collect::<Result<_>>().map(Self)
    }

    pub fn inputs(&self) -> Vec<Input<'_>> {
        let inputs =
            self.0.iter().map(|(Declaration { name, dtype, .. }, Lent { shape, elements })| match elements {
                Elements::Host(start, bytes) => {
                    // SAFETY: what `new` was promised.
                    Input::from_bytes(name, *dtype, shape, unsafe { slice::from_raw_parts(*start, *bytes) })
                }
                Elements::Gathered(bytes) => Input::from_bytes(name, *dtype, shape, bytes),
                Elements::Device(view) => Input::on_device(name, *dtype, shape, view),
                Elements::Compound(tensor) => Input::new(name, tensor),
            });
        inputs.collect()
    }

    pub fn outputs(&mut self) -> Result<Vec<Output<'_>>> {
        let outputs =
            self.0.iter_mut().map(|(Declaration { name, .. }, Lent { elements, .. })| match elements {
                Elements::Host(start, bytes) => {
                    // SAFETY: what `new` was promised.
                    Ok(Output::from_bytes(name, unsafe { slice::from_raw_parts_mut(*start, *bytes) }))
                }
                Elements::Gathered(_) | Elements::Compound(_) => Err(bad_argument(format!(
                    "output {name:?}: its destination must be dense, and of numbers"
                ))),
                Elements::Device(view) => Ok(Output::on_device(name, view)),
            });
        outputs.collect()
    }
}

/// The caller's array for results, set to null.
///
/// # Safety
/// `slots` must be null or have room for `count`.
pub unsafe fn cleared<'a>(slots: *mut Slot, count: usize) -> Result<&'a mut [Slot]> {
    // SAFETY: the caller's promise.
    let slots = unsafe { array_mut(slots, count, "the array of outputs") }?;
    slots.fill_with(|| MaybeUninit::new(None));
    Ok(slots)
}

/// Puts what `run` gives into the slots of those of `ports` that are not fed back.
pub fn deliver(
    ports: &[Declaration],
    fed: &[String],
    slots: &mut [Slot],
    run: impl FnOnce() -> precast::Result<Vec<WritableTensor>>,
) -> Result {
    check_count(ports, slots.len(), "output")?;
    let wanted = slots.iter_mut().zip(ports).filter(|(_, port)| !fed.contains(&port.name));
    for ((slot, _), tensor) in wanted.zip(run()?) {
        slot.write(Owned::new(tensor).map(Box::new));
    }
    Ok(())
}
