//! Command lists, which only take note of what is appended.

use precast_device::Workgroup;
use precast_gpu::{Argument, Handle};
use precast_level_zero::sys::*;

use crate::devices::{Device, device};
use crate::memory::{Allocation, Span};
use crate::modules::Kernel;
use crate::signature::Parameter;
use crate::state::{Failure, Outcome, State, require, slice};

#[derive(Clone)]
pub enum Work {
    Launch {
        kernel: Handle,
        arguments: Vec<Argument>,
        memory: Vec<Span>,
        grid: [u32; 3],
        workgroup: Workgroup,
    },
    Copy {
        from: Span,
        to: Span,
    },
    Fill {
        to: Span,
        value: u8,
    },
    Barrier,
    /// Only the waits, which hold back the commands after it.
    Nothing,
}

#[derive(Clone)]
pub struct Command {
    pub work: Work,
    pub waits: Vec<Handle>,
    pub signal: Option<Handle>,
}

impl Command {
    /// The memory that it touches, and whether it may write there. A kernel may write to all that it is given.
    pub fn accesses(&self) -> Vec<(Span, bool)> {
        match &self.work {
            Work::Launch { memory, .. } => memory.iter().map(|&span| (span, true)).collect(),
            Work::Copy { from, to } => vec![(*from, false), (*to, true)],
            Work::Fill { to, .. } => vec![(*to, true)],
            Work::Barrier | Work::Nothing => Vec::new(),
        }
    }

    /// The objects that it uses.
    pub fn objects(&self) -> impl Iterator<Item = Handle> {
        let kernel = if let Work::Launch { kernel, .. } = self.work { Some(kernel) } else { None };
        let memory = self.accesses().into_iter().map(|(span, _)| span.allocation);
        memory.chain(kernel).chain(self.signal).chain(self.waits.iter().copied())
    }
}

pub struct List {
    pub device: Handle,
    pub group: u32,
    pub commands: Vec<Command>,
    pub is_closed: bool,
}

impl State {
    /// The context and the device of a list.
    fn place(&mut self, list: Handle) -> Outcome<(Handle, &'static Device)> {
        Ok((self.parent(list), device(self.get::<List>(list)?.device)?))
    }

    fn append(
        &mut self,
        list: Handle,
        work: Work,
        signal: Handle,
        count: u32,
        waits: *const Handle,
    ) -> Outcome {
        let list = self.get::<List>(list)?;
        require(!list.is_closed, "the list is closed")?;
        let (waits, signal) =
            (slice(waits, count as usize).to_vec(), (signal != Handle::NULL).then_some(signal));
        list.commands.push(Command { work, waits, signal });
        Ok(())
    }

    pub fn zeCommandListCreate(
        &mut self,
        context: Handle,
        device: Handle,
        desc: &ze_command_list_desc_t,
        out: &mut Handle,
    ) -> Outcome {
        let group = desc.commandQueueGroupOrdinal;
        self.device_in(context, device)?.computes_in(group)?;
        *out = self.create(context, List { device, group, commands: Vec::new(), is_closed: false });
        Ok(())
    }

    pub fn zeCommandListAppendLaunchKernel(
        &mut self,
        list: Handle,
        kernel: Handle,
        grid: &ze_group_count_t,
        signal: Handle,
        count: u32,
        waits: *const Handle,
    ) -> Outcome {
        let ((context, user), &mut List { device, group, .. }) = (self.place(list)?, self.get(list)?);
        require(user.computes_in(group)?, "the list's queues only copy")?;
        let launched = self.get::<Kernel>(kernel)?;
        require(launched.device == device, "the kernel was built for another device")?;
        let unsized_kernel = || Failure::Violation("the kernel's group size has not been set".to_owned());
        let workgroup = launched.workgroup.ok_or_else(unsized_kernel)?;
        let (mut arguments, mut memory) = (Vec::new(), Vec::new());
        for (parameter, bits) in launched.arguments.clone() {
            let bits = bits.ok_or_else(|| Failure::Violation("an argument has not been set".to_owned()))?;
            arguments.push(match parameter {
                Parameter::Integer { bytes: 4 } => Argument::Int(bits as u32),
                Parameter::Integer { .. } => Argument::Long(bits),
                Parameter::Pointer => {
                    let span = self.span(Handle::NULL.offset(bits as usize), None, context, user)?;
                    // OpenCL has no pointer into the middle of a buffer.
                    let buffer =
                        self.get::<Allocation>(span.allocation)?.backing.handle.filter(|_| span.offset == 0);
                    memory.push(span);
                    Argument::Memory(buffer.ok_or(Failure::Result(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE))?)
                }
            });
        }
        let grid = [grid.groupCountX, grid.groupCountY, grid.groupCountZ];
        self.append(list, Work::Launch { kernel, arguments, memory, grid, workgroup }, signal, count, waits)
    }

    pub fn zeCommandListAppendMemoryCopy(
        &mut self,
        list: Handle,
        to: Handle,
        from: Handle,
        bytes: usize,
        signal: Handle,
        count: u32,
        waits: *const Handle,
    ) -> Outcome {
        let (context, user) = self.place(list)?;
        let (from, to) =
            (self.span(from, Some(bytes), context, user)?, self.span(to, Some(bytes), context, user)?);
        require(!from.overlaps(&to), "the ranges overlap")?;
        self.append(list, Work::Copy { from, to }, signal, count, waits)
    }

    pub fn zeCommandListAppendMemoryFill(
        &mut self,
        list: Handle,
        to: Handle,
        pattern: &u8,
        pattern_bytes: usize,
        bytes: usize,
        signal: Handle,
        count: u32,
        waits: *const Handle,
    ) -> Outcome {
        require(pattern_bytes == 1, "the pattern is longer than the queues allow")?;
        let (context, user) = self.place(list)?;
        let to = self.span(to, Some(bytes), context, user)?;
        self.append(list, Work::Fill { to, value: *pattern }, signal, count, waits)
    }

    pub fn zeCommandListAppendBarrier(
        &mut self,
        list: Handle,
        signal: Handle,
        count: u32,
        waits: *const Handle,
    ) -> Outcome {
        // A barrier that names events waits only for those.
        self.append(list, if count == 0 { Work::Barrier } else { Work::Nothing }, signal, count, waits)
    }

    pub fn zeCommandListAppendWaitOnEvents(
        &mut self,
        list: Handle,
        count: u32,
        waits: *const Handle,
    ) -> Outcome {
        self.append(list, Work::Nothing, Handle::NULL, count, waits)
    }

    pub fn zeCommandListClose(&mut self, list: Handle) -> Outcome {
        require(!std::mem::replace(&mut self.get::<List>(list)?.is_closed, true), "the list is closed")
    }

    pub fn zeCommandListReset(&mut self, list: Handle) -> Outcome {
        self.require_idle(list)?;
        let list = self.get::<List>(list)?;
        (list.commands, list.is_closed) = (Vec::new(), false);
        Ok(())
    }

    pub fn zeCommandListDestroy(&mut self, list: Handle) -> Outcome {
        self.destroy::<List>(list)
    }
}
