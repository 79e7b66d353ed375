//! The driver's objects, all behind one lock.

use std::any::{Any, type_name};
use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, Mutex};

use precast_gpu::{Handle, lock};
use precast_level_zero::sys::*;

use crate::control::Control;
use crate::devices::Engine;

pub enum Failure {
    /// A result that a correct program can get.
    Result(i32),
    /// A breach of the specification.
    Violation(String),
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// A violation unless `holds`.
pub fn require(holds: bool, otherwise: &str) -> Outcome {
    if holds { Ok(()) } else { Err(Failure::Violation(otherwise.to_owned())) }
}

struct Object {
    kind: &'static str,
    parent: Handle,
    value: Box<dyn Any + Send>,
}

#[derive(Default)]
pub struct State {
    objects: HashMap<Handle, Object>,
    /// No handle is given out twice, so a stale one is always known for what it is.
    last_handle: usize,
    /// The allocation that starts at each address.
    pub addresses: BTreeMap<usize, Handle>,
    /// How many of the commands that have yet to run use each object.
    pub busy: HashMap<Handle, usize>,
    pub engine: Option<Engine>,
    pub control: Control,
}

pub static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

/// The last part of a path.
pub fn short(path: &'static str) -> &'static str {
    path.rsplit("::").next().unwrap_or(path)
}

/// Makes one call of the API, unless a fault is injected in its place.
pub fn enter(name: &'static str, call: impl FnOnce(&mut State) -> Outcome) -> i32 {
    let mut state = lock(&STATE);
    let outcome = state.control.intercept(name).and_then(|()| call(&mut state));
    match outcome {
        Ok(()) => 0,
        Err(Failure::Result(result)) => {
            if result == ZE_RESULT_ERROR_DEVICE_LOST && state.control.has_just_injected {
                state.lose_devices();
            }
            result
        }
        Err(Failure::Violation(what)) => {
            eprintln!("Level Zero test driver: {name}: {what}");
            state.control.violations.push(format!("{name}: {what}"));
            ZE_RESULT_ERROR_UNKNOWN
        }
    }
}

impl State {
    pub fn create<T: Any + Send>(&mut self, parent: Handle, value: T) -> Handle {
        self.last_handle += 1 << 8;
        let handle = Handle::NULL.offset((1 << 20) + self.last_handle);
        self.objects.insert(handle, Object { kind: short(type_name::<T>()), parent, value: Box::new(value) });
        handle
    }

    pub fn get<T: Any>(&mut self, handle: Handle) -> Outcome<&mut T> {
        let object = self.objects.get_mut(&handle).and_then(|object| object.value.downcast_mut());
        object.ok_or_else(|| Failure::Violation(format!("use after free of a {}", short(type_name::<T>()))))
    }

    pub fn all<T: Any>(&mut self) -> impl Iterator<Item = (Handle, &mut T)> {
        self.objects.iter_mut().filter_map(|(handle, object)| Some((*handle, object.value.downcast_mut()?)))
    }

    /// What an object was made from, or null if it has gone.
    pub fn parent(&self, handle: Handle) -> Handle {
        self.objects.get(&handle).map_or(Handle::NULL, |object| object.parent)
    }

    pub fn require_idle(&self, handle: Handle) -> Outcome {
        require(!self.busy.contains_key(&handle), "work that has yet to finish uses it")
    }

    pub fn destroy<T: Any>(&mut self, handle: Handle) -> Outcome {
        self.get::<T>(handle)?;
        self.require_idle(handle)?;
        if let Some(child) = self.objects.values().find(|object| object.parent == handle) {
            return Err(Failure::Violation(format!("a {} that was made from it is still alive", child.kind)));
        }
        self.objects.remove(&handle);
        Ok(())
    }

    /// The kind of each object that is alive.
    pub fn live(&self) -> Vec<&'static str> {
        self.objects.values().map(|object| object.kind).collect()
    }
}

/// The `count` values at `start`.
pub fn slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the API's caller promises that they are there.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// Answers a query that is made twice: with no buffer, for the count, and then for the values.
pub fn answer<T: Copy, N>(values: &[T], count: &mut N, buffer: *mut T) -> Outcome
where
    N: Copy + TryFrom<usize> + TryInto<usize>,
{
    let asked = (*count).try_into().ok().filter(|&asked| asked > 0 && !buffer.is_null());
    let given = asked.map_or(values.len(), |asked| asked.min(values.len()));
    if asked.is_some() {
        // SAFETY: the API's caller promises space for as many as it asked for.
        unsafe { buffer.copy_from_nonoverlapping(values.as_ptr(), given) };
    }
    *count = N::try_from(given).map_err(|_| Failure::Result(ZE_RESULT_ERROR_INVALID_SIZE))?;
    Ok(())
}
