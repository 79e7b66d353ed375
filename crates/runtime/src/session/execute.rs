//! Walks a program's blocks: submits segments, binds symbols, and takes branches and loops.

use precast_artifact::{Bound, BufferId, BufferKind};
use precast_device::Buffer;

use super::record::Recorder;
use super::{Operands, OutputPort, ProfileEntry, Queue, Recording, Result, Session, Sizes, reserve};
use crate::executable::Executable;
use crate::schedule::Block;

/// The parts of a session that steps change.
struct Machine<'a> {
    executable: &'a Executable,
    queue: &'a mut Queue,
    sizes: &'a mut Sizes,
    slots: &'a mut [Buffer],
    outputs: &'a mut [OutputPort],
    recordings: &'a mut [Recording],
    operands: &'a mut Operands,
    profile: Option<&'a mut Vec<ProfileEntry>>,
}

impl Session {
    pub(super) fn execute(&mut self) -> Result {
        let Self { executable, queue, sizes, slots, outputs, recordings, operands, profile, .. } = self;
        let mut machine = Machine {
            executable,
            queue,
            sizes,
            slots,
            outputs,
            recordings,
            operands,
            profile: profile.as_mut(),
        };
        machine.run(&executable.schedule.blocks)
    }
}

impl Machine<'_> {
    fn run(&mut self, blocks: &[Block]) -> Result {
        let executable = self.executable;
        for block in blocks {
            match block {
                Block::Segment(segment) => self.submit(*segment)?,
                Block::Reserve(buffer) => self.reserve(*buffer)?,
                Block::Bind { symbol, value } => {
                    let value = match value {
                        Bound::Size(size) => self.sizes.value(executable, size)?,
                        Bound::Read(buffer) => self.read_back(buffer.0 as usize)?,
                    };
                    self.sizes.bind(executable, *symbol, value)?
                }
                Block::If { condition, then, otherwise } => {
                    self.run(if self.sizes.value(executable, condition)? != 0 { then } else { otherwise })?
                }
                Block::Loop { condition, body } => {
                    while self.sizes.value(executable, condition)? != 0 {
                        self.run(body)?;
                        self.queue.check_cancellation()?;
                    }
                }
            }
        }
        Ok(())
    }

    fn submit(&mut self, n: usize) -> Result {
        let (segment, recording) = (&self.executable.schedule.segments[n], &mut self.recordings[n]);
        let work_limit = self.queue.work_limit();
        if self.profile.is_some() || !recording.is_current(segment, self.sizes, work_limit) {
            let (executable, profile) = (self.executable, self.profile.as_deref_mut());
            recording.record(
                segment,
                work_limit,
                Recorder { executable, sizes: self.sizes, operands: self.operands, profile },
            )?;
        }
        recording.lists().iter().try_for_each(|list| self.queue.submit(list, self.slots, self.executable))
    }

    fn reserve(&mut self, buffer: BufferId) -> Result {
        let (executable, n) = (self.executable, buffer.0 as usize);
        if !executable.is_late[n] {
            return Ok(());
        }
        let (declared, slot) = (&executable.program.buffers[n], &mut self.slots[executable.slot_of[n]]);
        let Some(bytes) = self.sizes.try_length(&declared.bytes) else {
            self.sizes.lengths[n] = None;
            return Ok(());
        };
        if declared.kind == BufferKind::Output {
            let port = executable.program.outputs.iter().position(|port| port.buffer == buffer);
            let staging = &mut self.outputs[port.expect("a valid program has a port for it")].staging;
            *slot = Buffer::default();
            reserve(&*executable.device, staging, bytes)?;
            *slot = staging.clone();
        } else {
            reserve(&*executable.device, slot, bytes)?;
        }
        self.sizes.lengths[n] = Some(bytes);
        Ok(())
    }

    fn read_back(&mut self, buffer: usize) -> Result<i64> {
        let bytes = size_of::<i64>();
        let from = self.sizes.locate(self.executable, buffer, 0, bytes)?;
        Ok(self.queue.read(&self.slots[from.slot].slice(from.offset, bytes), self.executable)? as i64)
    }
}
