//! The CPU's command lists: flat arrays that a stream walks.

use std::ops::Range;
use std::sync::Arc;

use precast_device::{Command, CommandList, DeviceError, Kernel, Location, Result};

use crate::abi;
use crate::library::EntryPoint;

#[derive(Clone)]
pub struct Call {
    pub function: abi::Function,
    /// A range of [`Commands::bindings`].
    pub bindings: Range<usize>,
    /// A range of [`Commands::scalars`].
    pub scalars: Range<usize>,
    pub grid: [u32; 3],
    pub site: u32,
    _code: Kernel,
}

#[derive(Clone)]
pub enum Entry {
    Call(Call),
    Copy { from: Location, to: Location, bytes: usize },
    Fill { to: Location, bytes: usize, value: u8 },
}

#[derive(Clone, Default)]
pub struct Commands {
    pub entries: Vec<Entry>,
    pub bindings: Vec<Location>,
    pub scalars: Vec<i64>,
    /// The most that any call needs for a workgroup.
    pub scratch_bytes: usize,
}

/// The commands are shared with submissions that are still queued, and copied if changed meanwhile.
#[derive(Clone, Default)]
pub struct CpuList(Arc<Commands>);

impl CpuList {
    /// The commands of a list that the CPU made.
    pub fn commands(list: &dyn CommandList) -> Result<&Arc<Commands>> {
        let list = (list as &dyn std::any::Any).downcast_ref::<Self>();
        list.map(|list| &list.0).ok_or_else(|| foreign("command list"))
    }
}

fn foreign(what: &str) -> DeviceError {
    DeviceError::Failed(format!("the CPU was given another device's {what}"))
}

fn append<T: Copy>(all: &mut Vec<T>, more: &[T]) -> Range<usize> {
    all.extend_from_slice(more);
    all.len() - more.len()..all.len()
}

impl CommandList for CpuList {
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
            Command::Launch(launch) => {
                commands.scratch_bytes = commands.scratch_bytes.max(launch.scratch_bytes);
                Entry::Call(Call {
                    function: launch
                        .kernel
                        .downcast_ref::<EntryPoint>()
                        .ok_or_else(|| foreign("kernel"))?
                        .function,
                    bindings: append(&mut commands.bindings, launch.bindings),
                    scalars: append(&mut commands.scalars, launch.scalars),
                    grid: launch.grid,
                    site: launch.site,
                    _code: launch.kernel.clone(),
                })
            }
            Command::Copy { from, to, bytes } => Entry::Copy { from, to, bytes },
            Command::Fill { to, bytes, value } => Entry::Fill { to, bytes, value },
        };
        commands.entries.push(entry);
        Ok(())
    }
}
