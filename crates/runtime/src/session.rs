//! A session: the memory, state and command lists of one run at a time.

mod execute;
mod feedback;
mod inputs;
mod outputs;
mod profile;
mod queue;
mod record;
mod sizes;
mod writable;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use precast_artifact::{ALIGNMENT, Arch, BufferKind, GPU_BINDING_ALIGNMENT, SEED_BYTES};
use precast_device::{Buffer, Device, DeviceError, Scope, Workspace};
use precast_tensor::Tensor;

use crate::executable::Executable;
use crate::{Input, Output, RandomSequence, RunError};
use feedback::Feed;
use inputs::InputPort;
use outputs::OutputPort;
pub use profile::ProfileEntry;
use queue::Queue;
use record::{Operands, Recording};
use sizes::Sizes;
pub use writable::WritableTensor;

type Result<T = (), E = RunError> = std::result::Result<T, E>;

/// What one thread needs to run a model. Its memory is allocated by the first run that needs it and
/// kept, and its command lists are replayed for as long as the sizes stay the same.
pub struct Session {
    executable: Arc<Executable>,
    queue: Queue,
    sizes: Sizes,
    /// The memory that command lists name. A port's slot is filled only during a run.
    slots: Vec<Buffer>,
    inputs: Vec<InputPort>,
    outputs: Vec<OutputPort>,
    feeds: Vec<Feed>,
    /// The list of each segment.
    recordings: Vec<Recording>,
    operands: Operands,
    /// Host memory for the tensors that [`Session::run`] returns.
    tensors: Workspace,
    /// Whether the state must be restored before the next run.
    is_reset: bool,
    sequence: Arc<RandomSequence>,
    /// This run's seed and number, which the device may read until the run ends.
    seed: [u64; 2],
    /// An entry for each command so far, while a run is being profiled.
    profile: Option<Vec<ProfileEntry>>,
}

impl Session {
    pub(crate) fn new(executable: Arc<Executable>, sequence: Arc<RandomSequence>) -> Result<Self> {
        let Executable { device, program, .. } = &*executable;
        let mut slots = vec![Buffer::default(); executable.slot_count];
        for (buffer, &slot) in program.buffers.iter().zip(&executable.slot_of) {
            if let BufferKind::Constant(constant) = buffer.kind {
                slots[slot] = executable.constants[constant].clone();
            }
        }
        for (slot, initial) in &executable.state {
            reserve(&**device, &mut slots[*slot], initial.len())?;
        }
        if let Some(slot) = executable.seed {
            reserve(&**device, &mut slots[slot], SEED_BYTES)?;
        }
        let recordings = executable.schedule.segments.iter().map(|_| Recording::new(&**device));
        Ok(Self {
            queue: Queue::new(&**device)?,
            sizes: Sizes::new(&executable),
            slots,
            inputs: program.inputs.iter().map(|_| InputPort::default()).collect(),
            outputs: program.outputs.iter().map(|_| OutputPort::default()).collect(),
            feeds: Vec::new(),
            recordings: recordings.collect::<Result<_>>()?,
            operands: Operands::default(),
            // A caller often holds one run's outputs until the next run has returned.
            tensors: Workspace::new(device.clone(), Scope::Pinned, 2 * program.outputs.len()),
            is_reset: true,
            sequence,
            seed: [0; 2],
            profile: None,
            executable,
        })
    }

    /// Runs the model and returns its outputs in order, leaving out those that are
    /// [fed back](Self::feed_back). When a tensor is dropped, its memory serves a later run.
    pub fn run(&mut self, inputs: &[Input<'_>]) -> Result<Vec<Tensor>> {
        self.run_as(inputs)
    }

    /// [`run`](Self::run), with the outputs as any type that a [`WritableTensor`] can become.
    pub fn run_as<T: From<WritableTensor>>(&mut self, inputs: &[Input<'_>]) -> Result<Vec<T>> {
        self.want_tensors();
        self.run_once(inputs)?;
        Ok(self.take_tensors())
    }

    /// Runs the model into the caller's memory. Outputs that are given no room are dropped. With
    /// the same sizes as the run before, this allocates nothing.
    pub fn run_into(&mut self, inputs: &[Input<'_>], outputs: &mut [Output<'_>]) -> Result {
        self.want_outputs(outputs)?;
        self.run_once(inputs)
    }

    /// Restores the model's initial state, and forgets the outputs that were fed back. Random numbers
    /// go on as they would have.
    pub fn reset(&mut self) {
        self.is_reset = true;
        self.feeds.iter_mut().for_each(Feed::forget);
    }

    /// The length of the arena in the last run.
    pub fn arena_bytes(&self) -> usize {
        self.sizes.plan.arena_bytes
    }

    /// The value that each of the program's symbols had in the last run.
    pub fn symbols(&self) -> &[i64] {
        &self.sizes.symbols
    }

    fn run_once(&mut self, inputs: &[Input<'_>]) -> Result {
        // The caller's memory is borrowed only for this call, so even a run that fails or panics must
        // wait for the device, and then forget that memory.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            let submitted = self.submit(inputs);
            // A failure on the device came first, and may be the cause of the other.
            self.queue.wait(&self.executable).and(submitted).map(|()| self.advance_feeds())
        }));
        if outcome.is_err() {
            self.queue.wait(&self.executable).ok();
        }
        self.release_ports();
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    fn submit(&mut self, inputs: &[Input<'_>]) -> Result {
        self.accept_inputs(inputs)?;
        self.bind_symbols()?;
        self.sizes.update(&self.executable, &self.feeds, &mut self.slots)?;
        self.place_feeds()?;
        self.place_inputs()?;
        self.place_outputs()?;
        if std::mem::take(&mut self.is_reset) {
            self.executable
                .state
                .iter()
                .for_each(|(slot, initial)| self.queue.copy(initial, &self.slots[*slot]));
        }
        if let Some(slot) = self.executable.seed {
            self.seed = self.sequence.advance()?;
            self.queue.copy(&Buffer::borrowed(bytemuck::bytes_of(&self.seed)), &self.slots[slot]);
        }
        self.execute()?;
        self.deliver_outputs()
    }

    /// Lets go of the caller's memory.
    fn release_ports(&mut self) {
        let Executable { program, .. } = &*self.executable;
        for port in program.inputs.iter().chain(&program.outputs) {
            self.slots[self.executable.slot(port)] = Buffer::default();
        }
        self.inputs.iter_mut().for_each(InputPort::release);
        self.outputs.iter_mut().for_each(OutputPort::release);
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Session(on {})", self.executable.device.attributes().name)
    }
}

/// Makes `memory` at least `bytes` long, losing what it held if it must grow.
fn reserve(device: &dyn Device, memory: &mut Buffer, bytes: usize) -> Result<(), DeviceError> {
    if memory.len() < bytes.max(1) {
        // What has grown once will grow again, as a decoder's buffers do with every token.
        let ample = bytes.max(memory.len() / 4 * 5).max(ALIGNMENT);
        *memory = Buffer::default();
        let allocate = |bytes| device.allocate(bytes, ALIGNMENT, Scope::Device);
        *memory = allocate(ample).or_else(|_| allocate(bytes))?;
    }
    Ok(())
}

/// Whether kernels can use the caller's `memory` for a buffer of `bytes` bytes with elements of `alignment`.
fn is_bindable(device: &dyn Device, memory: &Buffer, bytes: usize, alignment: usize) -> bool {
    let is_gpu = device.attributes().target.arch == Arch::Gpu;
    let alignment = if is_gpu { GPU_BINDING_ALIGNMENT } else { alignment };
    let position = memory.host_address().map_or(memory.offset(), |address| address.addr().get());
    // Nothing lies behind an empty slice, and a kernel that meets a bad index uses element 0.
    memory.len() >= bytes.max(1)
        && position.is_multiple_of(alignment)
        && (!memory.is_borrowed() || device.attributes().shares_host_memory)
}
