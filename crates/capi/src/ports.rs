//! A model's inputs and outputs: as C reads of them, and as C gives them to a run, by position.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::ptr;

use precast::{Input, Output, WritableTensor};
use precast_artifact::{Declaration, Extent};

use crate::boundary::{Failure, Result, array, bad_argument, c_string, room};
use crate::tensor::{DataType, DlTensor, Elements, Lent, Owned};

/// The caller's array of tensors, any of which may be null.
pub type Tensors<'a> = *const Option<&'a DlTensor>;

/// The caller's room for a pointer to a result.
pub type Slot = MaybeUninit<Option<Box<Owned>>>;

/// `precast_port`, and after it what its pointers point into.
#[repr(C)]
pub struct Port {
    name: *const c_char,
    dtype: DataType,
    rank: i32,
    shape: *const i64,
    size_names: *const *const c_char,
    storage: (CString, Vec<i64>, Vec<*const c_char>, Vec<Option<CString>>),
}

impl From<&Declaration> for Port {
    fn from(declared: &Declaration) -> Self {
        let size = |extent: &Extent| match extent {
            Extent::Fixed(size) => (*size as i64, None),
            Extent::Named(name) => (-1, Some(c_string(name))),
        };
        let (name, (sizes, names)) =
            (c_string(&declared.name), declared.shape.iter().map(size).unzip::<_, _, Vec<_>, Vec<_>>());
        let pointers: Vec<_> =
            names.iter().map(|name| name.as_ref().map_or(ptr::null(), |name| name.as_ptr())).collect();
        Self {
            name: name.as_ptr(),
            dtype: declared.dtype.into(),
            rank: sizes.len() as i32,
            shape: sizes.as_ptr(),
            size_names: pointers.as_ptr(),
            storage: (name, sizes, pointers, names),
        }
    }
}

fn check_count(ports: &[Declaration], count: usize, role: &str) -> Result {
    match ports.len() {
        expected if expected == count => Ok(()),
        expected => Err(bad_argument(format!("the model has {expected} {role}s, and {count} were given"))),
    }
}

/// The tensors that the caller has given for some ports.
pub struct Given<'a>(Vec<(&'a Declaration, Lent<'a>)>);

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
        let lend = |(port, tensor): (&'a Declaration, &Option<&'a DlTensor>)| {
            let blame =
                |Failure(status, reason)| Failure(status, format!("{role} {:?}: {reason}", port.name));
            // SAFETY: the caller's promise.
            tensor.map(|tensor| Ok((port, unsafe { tensor.lend(port.dtype) }.map_err(blame)?)))
        };
        ports.iter().zip(tensors).filter_map(lend).collect::<Result<_>>().map(Self)
    }

    pub fn inputs(&self) -> Vec<Input<'_>> {
        use precast_runtime::Input;
        let inputs =
            self.0.iter().map(|(Declaration { name, dtype, .. }, Lent { shape, elements })| match elements {
                Elements::Host(start, bytes) => {
                    // SAFETY: what `new` was promised.
                    Input::from_bytes(name, *dtype, shape, unsafe {
                        std::slice::from_raw_parts(*start, *bytes)
                    })
                }
                Elements::Gathered(bytes) => Input::from_bytes(name, *dtype, shape, bytes),
                // SAFETY: what `new` was promised.
                Elements::Device(memory, range) => unsafe {
                    Input::on_device(name, *dtype, shape, &*memory.device, range.clone())
                },
            });
        inputs.map(Into::into).collect()
    }

    pub fn rooms(&mut self) -> Result<Vec<Output<'_>>> {
        use precast_runtime::Output;
        let rooms = self.0.iter().map(|(Declaration { name, .. }, Lent { elements, .. })| match elements {
            Elements::Host(start, bytes) => {
                // SAFETY: what `new` was promised.
                Ok(Output::from_bytes(name, unsafe { std::slice::from_raw_parts_mut(*start, *bytes) }))
            }
            Elements::Gathered(_) => Err(bad_argument(format!("output {name:?}: its room must be dense"))),
            Elements::Device(memory, range) => {
                // SAFETY: what `new` was promised.
                Ok(unsafe { Output::on_device(name, &*memory.device, range.clone()) })
            }
        });
        rooms.map(|room| room.map(Into::into)).collect()
    }
}

/// The caller's room for results, set to null.
///
/// # Safety
/// `slots` must be null or have room for `count`.
pub unsafe fn cleared<'a>(slots: *mut Slot, count: usize) -> Result<&'a mut [Slot]> {
    // SAFETY: the caller's promise.
    let slots = unsafe { room(slots, count, "the array of outputs") }?;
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
    for ((slot, port), tensor) in wanted.zip(run()?) {
        slot.write(Some(Box::new(Owned::new(tensor, port.dtype))));
    }
    Ok(())
}
