//! The CPU's command list, in which all that a run would otherwise work out is worked out once.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use precast_device::{Command, CommandList, DeviceError, Kernel, Launch, Location, Result};

use crate::abi;
use crate::library::EntryPoint;
use crate::pool::{MAX_PARTS, Signature};
use crate::transfer::Transfer;

#[derive(Clone)]
pub struct Call {
    pub function: abi::Function,
    /// A range of [`Commands::bindings`].
    pub bindings: Range<usize>,
    /// A range of [`Commands::scalars`].
    pub scalars: Range<usize>,
    pub grid: [u32; 3],
    pub site: u32,
    _kernel: Kernel,
}

#[derive(Clone)]
pub enum Operation {
    Call(Call),
    Transfer(Transfer),
}

#[derive(Clone, Default)]
pub struct Commands {
    pub operations: Vec<Operation>,
    /// How many workgroups or pieces each operation has.
    pub counts: Vec<u32>,
    /// The operations of each job: one, or a few calls with no barrier between them.
    pub jobs: Vec<Range<usize>>,
    pub bindings: Vec<Location>,
    pub scalars: Vec<i64>,
    /// The most that any call needs for a workgroup.
    pub scratch_bytes: usize,
    pub signature: Signature,
}

/// Clones share their commands until one is changed.
#[derive(Clone, Default)]
pub struct List(Arc<Commands>);

impl List {
    /// The commands of `list`, or an error if a device of another kind made it.
    pub fn commands(list: &dyn CommandList) -> Result<&Commands> {
        let list: Option<&Self> = (list as &dyn Any).downcast_ref();
        list.map(|list| &*list.0).ok_or_else(|| DeviceError::foreign("command list"))
    }
}

fn append<T: Copy>(all: &mut Vec<T>, more: &[T]) -> Range<usize> {
    all.extend_from_slice(more);
    all.len() - more.len()..all.len()
}

impl Commands {
    fn push_call(&mut self, launch: Launch<'_>) -> Result<()> {
        let loaded = launch.kernel.downcast_ref::<EntryPoint>().map(|kernel| kernel.function);
        let linked = || launch.kernel.downcast_ref::<abi::Function>().copied();
        let call = Call {
            function: loaded.or_else(linked).ok_or_else(|| DeviceError::foreign("kernel"))?,
            bindings: append(&mut self.bindings, launch.bindings),
            scalars: append(&mut self.scalars, launch.scalars),
            grid: launch.grid,
            site: launch.site,
            _kernel: launch.kernel.clone(),
        };
        self.scratch_bytes = self.scratch_bytes.max(launch.scratch_bytes);
        self.signature.steps = launch.site;
        let is_concurrent = launch.concurrent && matches!(self.operations.last(), Some(Operation::Call(_)));
        self.push(Operation::Call(call), launch.grid.iter().product(), launch.scalars, is_concurrent);
        Ok(())
    }

    fn push(&mut self, operation: Operation, count: u32, scalars: &[i64], is_concurrent: bool) {
        match self.jobs.last_mut() {
            Some(job) if is_concurrent && job.len() < MAX_PARTS => job.end += 1,
            _ => self.jobs.push(self.operations.len()..self.operations.len() + 1),
        }
        self.operations.push(operation);
        self.counts.push(count);
        if count > 1 {
            let mix = |hash: u64, word: i64| {
                (hash.rotate_left(29) ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            };
            self.signature.sizes = scalars.iter().copied().fold(mix(self.signature.sizes, count.into()), mix);
        }
    }
}

impl CommandList for List {
    fn clear(&mut self) {
        let commands = Arc::make_mut(&mut self.0);
        commands.operations.clear();
        commands.counts.clear();
        commands.jobs.clear();
        commands.bindings.clear();
        commands.scalars.clear();
        (commands.scratch_bytes, commands.signature) = Default::default();
    }

    fn push(&mut self, command: Command<'_>) -> Result<()> {
        let commands = Arc::make_mut(&mut self.0);
        let transfer = match command {
            Command::Launch(launch) => return commands.push_call(launch),
            Command::Copy { from, to, bytes } => Transfer::Copy { from, to, bytes },
            Command::Fill { to, bytes, value } => Transfer::Fill { to, bytes, value },
        };
        commands.push(Operation::Transfer(transfer), transfer.pieces(), &[], false);
        Ok(())
    }
}
