//! Turns a command list into the API's own, for one set of buffers, by the GPU kernel ABI.

use std::collections::BTreeMap;
use std::sync::Arc;

use precast_artifact::{ALIGNMENT, GPU_DIRECT_ARGUMENTS};
use precast_device::{Buffer, Command, DeviceError, Launch, Location, RecordedList, Result, Scope};

use crate::code::EntryPoint;
use crate::hardware::Hardware;
use crate::memory::{Binding, Route};
use crate::{Api, Argument, Op, QueueKind};

/// The memory that one submission of a list works on.
pub struct Operands<'a, A: Api> {
    pub hardware: &'a Arc<Hardware<A>>,
    pub slots: &'a [Buffer],
    /// The slots that the list names.
    pub named: &'a [usize],
    pub scratch: &'a Buffer,
    pub fault: &'a Buffer,
}

impl<A: Api> Operands<'_, A> {
    fn bind(&self, buffer: &Buffer) -> Result<Binding> {
        self.hardware.binding(buffer).ok_or_else(|| DeviceError::foreign("buffer"))
    }

    fn locate(&self, location: &Location) -> Result<Binding> {
        let slot = self.bind(&self.slots[location.slot])?;
        Ok(Binding { offset: slot.offset + location.offset, ..slot })
    }

    /// Every buffer that the list uses.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.named.iter().map(|&slot| &self.slots[slot]).chain([self.scratch, self.fault])
    }

    /// All that a recording of the list depends on.
    fn key(&self) -> impl Iterator<Item = (Option<Binding>, usize)> {
        self.buffers().map(|buffer| (self.hardware.binding(buffer), buffer.len()))
    }
}

/// A closed list. It does not keep the buffers that it names alive: a submission does.
pub struct Recording<A: Api> {
    pub list: A::List,
    /// The position in `list` of each command, since a command may need copies before it.
    pub positions: Vec<usize>,
    key: Vec<(Option<Binding>, usize)>,
    _spills: Vec<Buffer>,
}

impl<A: Api> Recording<A> {
    pub fn new(commands: &RecordedList, operands: &Operands<'_, A>, kind: QueueKind) -> Result<Self> {
        let mut recorder = Recorder { operands, ops: Vec::new(), spills: Vec::new() };
        let record = |command| recorder.command(command).map(|()| recorder.ops.len() - 1);
        let positions = commands.iter().map(record).collect::<Result<_>>()?;
        // SAFETY: the operands are alive, and `launch` has counted each kernel's arguments.
        let native = unsafe { operands.hardware.api.record(kind, recorder.ops) }?;
        Ok(Self { list: native, positions, key: operands.key().collect(), _spills: recorder.spills })
    }

    pub fn is_for(&self, operands: &Operands<'_, A>) -> bool {
        operands.key().eq(self.key.iter().copied())
    }
}

struct Recorder<'a, A: Api> {
    operands: &'a Operands<'a, A>,
    ops: Vec<Op<A::Kernel>>,
    spills: Vec<Buffer>,
}

/// The distance between two workgroups' scratch memory.
pub fn scratch_stride(launch: &Launch<'_>) -> usize {
    launch.scratch_bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

fn direct_and_further<T>(all: &[T]) -> (&[T], &[T]) {
    all.split_at(all.len().min(GPU_DIRECT_ARGUMENTS))
}

impl<A: Api> Recorder<'_, A> {
    fn command(&mut self, command: Command<'_>) -> Result<()> {
        let operands = self.operands;
        let op = match command {
            Command::Launch(launch) => self.launch(&launch)?,
            Command::Copy { from, to, bytes } => Op::Copy {
                from: operands.locate(&from)?.address(0),
                to: operands.locate(&to)?.address(0),
                bytes,
            },
            Command::Fill { to, bytes, value } => {
                let Binding { handle, offset, .. } = operands.locate(&to)?;
                Op::Fill { to: handle, offset, bytes, value }
            }
        };
        self.ops.push(op);
        Ok(())
    }

    fn launch(&mut self, launch: &Launch<'_>) -> Result<Op<A::Kernel>> {
        let operands = self.operands;
        let entry_point = launch.kernel.downcast_ref::<EntryPoint<A>>();
        let entry_point =
            entry_point.filter(|entry_point| Arc::ptr_eq(&entry_point.hardware, operands.hardware));
        let entry_point = entry_point.ok_or_else(|| DeviceError::foreign("kernel"))?;
        let (bindings, further_bindings) = direct_and_further(launch.bindings);
        let (scalars, further_scalars) = direct_and_further(launch.scalars);
        let mut arguments = Vec::with_capacity(entry_point.info.arguments.unwrap_or(0));
        for location in bindings {
            let Binding { handle, offset, .. } = operands.locate(location)?;
            arguments.extend([Argument::Memory(handle), Argument::Long(offset as u64)]);
        }
        arguments.extend(scalars.iter().map(|&scalar| Argument::Long(scalar as u64)));
        arguments.extend([
            Argument::Memory(operands.bind(operands.scratch)?.handle),
            Argument::Long(scratch_stride(launch) as u64),
            Argument::Memory(operands.bind(operands.fault)?.handle),
            Argument::Int(launch.site),
        ]);
        if !further_bindings.is_empty() || !further_scalars.is_empty() {
            let (spill, mut table) = self.spill(further_bindings)?;
            table.extend(further_scalars);
            arguments.extend([spill, self.table(&table)?].map(|memory| Argument::Memory(memory.handle)));
        }
        entry_point.check_launch(launch.workgroup, arguments.len())?;
        Ok(Op::Launch {
            kernel: entry_point.kernel.clone(),
            arguments,
            grid: launch.grid,
            workgroup: launch.workgroup,
        })
    }

    /// One allocation that holds all of `bindings`, and the offset of each. Where they lie in
    /// several, each slot is copied from the first byte that is named to its end.
    fn spill(&mut self, bindings: &[Location]) -> Result<(Binding, Vec<i64>)> {
        let operands = self.operands;
        let located =
            bindings.iter().map(|location| operands.locate(location)).collect::<Result<Vec<_>>>()?;
        let first = located.first().copied().map_or_else(|| operands.bind(operands.scratch), Ok)?;
        if located.iter().all(|binding| (binding.serial, binding.handle) == (first.serial, first.handle)) {
            return Ok((first, located.iter().map(|binding| binding.offset as i64).collect()));
        }
        let mut starts = BTreeMap::new();
        for &Location { slot, offset } in bindings {
            starts.entry(slot).and_modify(|start| *start = offset.min(*start)).or_insert(offset);
        }
        let length = |slot: usize| operands.slots[slot].len().saturating_sub(starts[&slot]);
        let (mut places, mut end) = (BTreeMap::new(), 0);
        for &slot in starts.keys() {
            places.insert(slot, end);
            end += length(slot).max(1).next_multiple_of(ALIGNMENT);
        }
        let spill = operands.bind(&self.allocate(end, Scope::Device)?)?;
        for (&slot, &offset) in starts.iter().filter(|(slot, _)| length(**slot) > 0) {
            let from = operands.locate(&Location { slot, offset })?.address(0);
            self.ops.push(Op::Copy { from, to: spill.address(places[&slot]), bytes: length(slot) });
        }
        let offset = |Location { slot, offset }: &Location| (places[slot] + offset - starts[slot]) as i64;
        Ok((spill, bindings.iter().map(offset).collect()))
    }

    /// Device memory that holds `values` by the time that the next command runs.
    fn table(&mut self, values: &[i64]) -> Result<Binding> {
        let bytes = size_of_val(values);
        let (pinned, table) = (self.allocate(bytes, Scope::Pinned)?, self.allocate(bytes, Scope::Device)?);
        let (Some(host), Route::Direct(from)) =
            (pinned.host_address(), self.operands.hardware.route(&pinned)?)
        else {
            unreachable!("both the host and the device reach pinned memory")
        };
        // SAFETY: the memory is new, aligned, and as long as the values.
        unsafe { host.cast::<i64>().as_ptr().copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        let table = self.operands.bind(&table)?;
        self.ops.push(Op::Copy { from, to: table.address(0), bytes });
        Ok(table)
    }

    fn allocate(&mut self, bytes: usize, scope: Scope) -> Result<Buffer> {
        let buffer = self.operands.hardware.allocate(bytes, ALIGNMENT, scope)?;
        self.spills.push(buffer.clone());
        Ok(buffer)
    }
}
