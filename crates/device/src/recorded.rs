//! A command list for a device that has no form of its own: flat arrays that a stream walks.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::{Command, CommandList, DeviceError, Kernel, Launch, Location, Result, Workgroup};

#[derive(Clone)]
struct Call {
    kernel: Kernel,
    /// A range of [`Commands::bindings`].
    bindings: Range<usize>,
    /// A range of [`Commands::scalars`].
    scalars: Range<usize>,
    grid: [u32; 3],
    workgroup: Workgroup,
    scratch_bytes: usize,
    site: u32,
    concurrent: bool,
}

#[derive(Clone)]
enum Entry {
    Call(Call),
    Copy { from: Location, to: Location, bytes: usize },
    Fill { to: Location, bytes: usize, value: u8 },
}

#[derive(Clone, Default)]
struct Commands {
    entries: Vec<Entry>,
    bindings: Vec<Location>,
    scalars: Vec<i64>,
    scratch_bytes: usize,
}

/// Commands as they were pushed. Clones share them until one is changed.
#[derive(Clone, Default)]
pub struct RecordedList(Arc<Commands>);

impl RecordedList {
    /// `list` as what it is, or an error if a device of another kind made it.
    pub fn of(list: &dyn CommandList) -> Result<&Self> {
        (list as &dyn Any).downcast_ref().ok_or_else(|| DeviceError::foreign("command list"))
    }

    /// The commands, in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Command<'_>> {
        let Commands { entries, bindings, scalars, .. } = &*self.0;
        entries.iter().map(|entry| match *entry {
            Entry::Call(ref call) => Command::Launch(Launch {
                kernel: &call.kernel,
                bindings: &bindings[call.bindings.clone()],
                scalars: &scalars[call.scalars.clone()],
                grid: call.grid,
                workgroup: call.workgroup,
                scratch_bytes: call.scratch_bytes,
                site: call.site,
                concurrent: call.concurrent,
            }),
            Entry::Copy { from, to, bytes } => Command::Copy { from, to, bytes },
            Entry::Fill { to, bytes, value } => Command::Fill { to, bytes, value },
        })
    }

    /// The most scratch memory that any launch needs for a workgroup.
    pub fn scratch_bytes(&self) -> usize {
        self.0.scratch_bytes
    }
}

fn append<T: Copy>(all: &mut Vec<T>, more: &[T]) -> Range<usize> {
    all.extend_from_slice(more);
    all.len() - more.len()..all.len()
}

impl CommandList for RecordedList {
    fn clear(&mut self) {
        let commands = Arc::make_mut(&mut self.0);
        commands.entries.clear();
        commands.bindings.clear();
        commands.scalars.clear();
        commands.scratch_bytes = 0;
    }

    fn push(&mut self, command: Command<'_>) -> Result<()> {
        let commands = Arc::make_mut(&mut self.0);
        let entry = match command {
            Command::Launch(Launch {
                kernel,
                bindings,
                scalars,
                grid,
                workgroup,
                scratch_bytes,
                site,
                concurrent,
            }) => {
                commands.scratch_bytes = commands.scratch_bytes.max(scratch_bytes);
                let bindings = append(&mut commands.bindings, bindings);
                let scalars = append(&mut commands.scalars, scalars);
                Entry::Call(Call {
                    kernel: kernel.clone(),
                    bindings,
                    scalars,
                    grid,
                    workgroup,
                    scratch_bytes,
                    site,
                    concurrent,
                })
            }
            Command::Copy { from, to, bytes } => Entry::Copy { from, to, bytes },
            Command::Fill { to, bytes, value } => Entry::Fill { to, bytes, value },
        };
        commands.entries.push(entry);
        Ok(())
    }
}
