//! All that the server holds for one client, by the client's names for it.
//!
//! Every name and range in a request is checked here. A client can run code of its own, so this is
//! no barrier: it turns a slip into a message, where it would have been a crash or a wrong answer.

use std::collections::HashMap;

use bytes::Bytes;
use precast_device::{Buffer, CommandList, DeviceError, Kernel, Launch, Location, Workgroup};

use super::queue::Queue;
use super::uploads::Upload;
use crate::frame::Broken;
use crate::message::{Command, Id, Place, Span};

/// A request that no working client makes, or that has no reply and cannot be done. It ends the connection.
pub struct Violation(pub String);

impl From<Broken> for Violation {
    fn from(broken: Broken) -> Self {
        Self(broken.to_string())
    }
}

pub type Checked<T = ()> = Result<T, Violation>;

pub fn require(condition: bool, fault: impl FnOnce() -> String) -> Checked {
    if condition { Ok(()) } else { Err(Violation(fault())) }
}

pub fn absent(kind: &str, id: Id) -> Violation {
    Violation(format!("this connection has no {kind} {id}"))
}

pub enum Object {
    Upload(Upload),
    Blob(Bytes),
    Buffer {
        buffer: Buffer,
        is_writable: bool,
    },
    /// Each kernel, with the workgroup for a launch that does not give one.
    Module(Vec<(Kernel, Workgroup)>),
}

pub struct List {
    /// Or else why the device refused the list or one of its commands.
    pub commands: Result<Box<dyn CommandList>, DeviceError>,
    /// How long each slot that it names must be.
    extents: HashMap<usize, usize>,
}

#[derive(Default)]
pub struct Resources {
    /// Each with the bytes that it counts for.
    objects: HashMap<Id, (Object, usize)>,
    pub lists: HashMap<Id, List>,
    pub streams: HashMap<Id, Queue>,
    pub bytes: usize,
}

impl Resources {
    pub fn require_unused(&self, id: Id) -> Checked {
        let is_used =
            self.objects.contains_key(&id) || self.lists.contains_key(&id) || self.streams.contains_key(&id);
        require(!is_used, || format!("the name {id} is in use"))
    }

    pub fn insert(&mut self, id: Id, object: Object, bytes: usize) -> Checked {
        self.require_unused(id)?;
        self.objects.insert(id, (object, bytes));
        self.bytes += bytes;
        Ok(())
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut Object> {
        self.objects.get_mut(&id).map(|(object, _)| object)
    }

    /// Makes `id`, which is held, another kind of thing.
    pub fn replace(&mut self, id: Id, object: Object) {
        self.objects.entry(id).and_modify(|(old, _)| *old = object);
    }

    pub fn release(&mut self, id: Id) -> Checked {
        let bytes = self.objects.remove(&id).map(|(_, bytes)| bytes);
        self.bytes -= bytes.unwrap_or(0);
        let was_held =
            bytes.is_some() || self.lists.remove(&id).is_some() || self.streams.remove(&id).is_some();
        if was_held { Ok(()) } else { Err(absent("handle", id)) }
    }

    pub fn blob(&self, id: Id) -> Checked<Bytes> {
        match self.objects.get(&id) {
            Some((Object::Blob(data), _)) => Ok(data.clone()),
            Some((Object::Upload(_), _)) => Err(Violation(format!("blob {id} is only partly uploaded"))),
            _ => Err(absent("blob", id)),
        }
    }

    pub fn buffer(&self, Span { buffer: id, offset, bytes }: Span) -> Checked<Buffer> {
        let Some((Object::Buffer { buffer, .. }, _)) = self.objects.get(&id) else {
            return Err(absent("buffer", id));
        };
        require(offset <= buffer.len() && bytes <= buffer.len() - offset, || {
            format!(
                "{bytes} bytes at offset {offset} are out of range in buffer {id}, which has {}",
                buffer.len()
            )
        })?;
        Ok(buffer.slice(offset, bytes))
    }

    pub fn writable(&self, span: Span) -> Checked<Buffer> {
        let is_constant =
            matches!(self.objects.get(&span.buffer), Some((Object::Buffer { is_writable: false, .. }, _)));
        require(!is_constant, || format!("buffer {} is a constant", span.buffer))?;
        self.buffer(span)
    }

    /// The buffers for the slots of a list, if they are long enough for it.
    pub fn slots(&self, list: Id, spans: &[Option<Span>]) -> Checked<Vec<Buffer>> {
        for (&slot, &extent) in &self.lists.get(&list).ok_or_else(|| absent("list", list))?.extents {
            let is_inside = spans.get(slot).is_some_and(|span| extent <= span.map_or(0, |span| span.bytes));
            require(is_inside, || {
                format!("list {list} is out of range in slot {slot}, where it needs {extent} bytes")
            })?;
        }
        spans.iter().map(|span| span.map_or(Ok(Buffer::default()), |span| self.buffer(span))).collect()
    }

    /// Appends to a list, which `new` makes if need be.
    pub fn record(
        &mut self,
        id: Id,
        command: Command,
        workgroup: Option<Workgroup>,
        new: impl FnOnce() -> Result<Box<dyn CommandList>, DeviceError>,
    ) -> Checked {
        if !self.lists.contains_key(&id) {
            self.require_unused(id)?;
        }
        let list = self.lists.entry(id).or_insert_with(|| List { commands: new(), extents: HashMap::new() });
        let mut reach = |place: Place, bytes: usize| {
            let extent = list.extents.entry(place.0).or_default();
            *extent = place.1.saturating_add(bytes).max(*extent);
            Location::from(place)
        };
        let locations: Vec<_>;
        let command = match command {
            Command::Launch { module, entry_point, ref bindings, ref scalars, grid, scratch_bytes, site } => {
                let Some((Object::Module(kernels), _)) = self.objects.get(&module) else {
                    return Err(absent("module", module));
                };
                let (kernel, stated) =
                    kernels.get(entry_point).ok_or_else(|| absent("entry point", entry_point as Id))?;
                let workgroups = grid.into_iter().try_fold(1, u32::checked_mul);
                require(workgroups > Some(0) && site > 0, || {
                    format!("there can be no grid {grid:?} at site {site}")
                })?;
                let workgroup = workgroup.unwrap_or(*stated);
                require(!workgroup.size.contains(&0), || "a workgroup has no work-items".to_owned())?;
                locations = bindings.iter().map(|&binding| reach(binding, 0)).collect();
                precast_device::Command::Launch(Launch {
                    kernel,
                    bindings: &locations,
                    scalars,
                    grid,
                    workgroup,
                    scratch_bytes,
                    site,
                    concurrent: false,
                })
            }
            Command::Copy { from, to, bytes } => {
                precast_device::Command::Copy { from: reach(from, bytes), to: reach(to, bytes), bytes }
            }
            Command::Fill { to, bytes, value } => {
                precast_device::Command::Fill { to: reach(to, bytes), bytes, value }
            }
        };
        if let Ok(commands) = &mut list.commands
            && let Err(error) = commands.push(command)
        {
            list.commands = Err(error);
        }
        Ok(())
    }
}
