//! A variant made ready on a device: all that sessions share.

use std::sync::{Arc, OnceLock};

use precast_artifact::{
    BufferKind, Declaration, Fallback, Interface, Lifetimes, Plan, Port, Program, Variant,
};
use precast_device::{Buffer, Code, Device, DeviceError, Kernel};
use precast_tensor::{Range, Size, StringTable, listed};

use crate::RunError;
use crate::schedule::Schedule;

/// The slot that holds the arena, and so every temporary that is not late.
pub(crate) const ARENA: usize = 0;

pub(crate) struct Executable {
    pub device: Arc<dyn Device>,
    pub interface: Interface,
    /// The model's strings, if its inputs and outputs are not just those of the program.
    pub marshalling: Option<Arc<StringTable>>,
    /// The program without its steps, which are in `schedule`.
    pub program: Program,
    pub schedule: Schedule,
    pub lifetimes: Lifetimes,
    /// The plan for every run, where the sizes are fixed.
    pub plan: Option<Plan>,
    pub kernels: Vec<Kernel>,
    pub constants: Vec<Buffer>,
    /// The slot in which command lists find each buffer.
    pub slot_of: Vec<usize>,
    pub slot_count: usize,
    /// The slots whose memory is a session's own, and so neither a constant nor a port.
    pub session_slots: Vec<usize>,
    /// Whether each buffer is late, and the numbers of those that are.
    pub is_late: Vec<bool>,
    pub late: Vec<usize>,
    /// Whether the compiler took each symbol to be the size of an axis, and so within `MAX_EXTENT`.
    pub is_extent: Vec<bool>,
    /// The slot of each state buffer, and its value after a reset.
    pub state: Vec<(usize, Buffer)>,
    /// The numbers of the buffers that are journals.
    pub journals: Vec<usize>,
    /// The slot of the seed, if the program draws random numbers.
    pub seed: Option<usize>,
    /// The value of the program's symbol for the threads.
    pub threads: i64,
    /// The variant's other programs, each made ready when a run first needs it.
    pub fallbacks: Vec<(Fallback, OnceLock<Arc<Executable>>)>,
}

/// Loads the code of a variant that `device` can run.
pub(crate) fn load_kernels(device: &dyn Device, variant: &Variant) -> Result<Vec<Kernel>, DeviceError> {
    let &Variant { ref target, ref code, format, abi, ref sources, ref program, .. } = variant;
    let (entry_points, starts_early) = (&program.entry_points, target.kernels_start_early());
    let code = Code { image: code, format, abi, starts_early, entry_points, sources };
    #[allow(unsafe_code)]
    // SAFETY: an artifact is trusted as code is. Its checksums show that this is what the compiler wrote.
    Ok(unsafe { device.load(code) }?.kernels)
}

impl Executable {
    /// Readies a variant that `device` can run, whose `kernels` it has.
    pub fn new(
        device: Arc<dyn Device>,
        interface: Interface,
        variant: Variant,
        kernels: Vec<Kernel>,
        plan: Option<Plan>,
    ) -> Result<Self, DeviceError> {
        let Variant { program, fallbacks, constants, .. } = variant;
        let constants = device.constants(constants)?;
        let fallbacks = fallbacks.into_iter().map(|fallback| (fallback, OnceLock::new())).collect();
        Ok(Self { plan, fallbacks, ..Self::of(device, interface, program, kernels, constants) })
    }

    /// The fallback at this position.
    pub fn fallback(&self, position: usize) -> Result<Arc<Self>, RunError> {
        let (stored, ready) = &self.fallbacks[position];
        if let Some(ready) = ready.get() {
            return Ok(ready.clone());
        }
        let lengths: Vec<_> = self.constants.iter().map(Buffer::len).collect();
        let program =
            stored.program(&self.program, &lengths).map_err(|error| RunError::Size(error.to_string()))?;
        let (kernels, constants) = (self.kernels.clone(), self.constants.clone());
        let make =
            || Arc::new(Self::of(self.device.clone(), self.interface.clone(), program, kernels, constants));
        Ok(ready.get_or_init(make).clone())
    }

    fn of(
        device: Arc<dyn Device>,
        interface: Interface,
        mut program: Program,
        kernels: Vec<Kernel>,
        constants: Vec<Buffer>,
    ) -> Self {
        let lifetimes = Lifetimes::of(&program);
        let (slot_of, slot_count) = assign_slots(&program, &lifetimes);
        let mut is_own = vec![true; slot_count];
        for (buffer, &slot) in program.buffers.iter().zip(&slot_of) {
            is_own[slot] = matches!(
                buffer.kind,
                BufferKind::Temporary | BufferKind::State(_) | BufferKind::Seed | BufferKind::Journal { .. }
            );
        }
        let session_slots = (0..slot_count).filter(|&slot| is_own[slot]).collect();
        let is_late: Vec<_> = program.buffers.iter().map(|buffer| program.is_late(&buffer.bytes)).collect();
        let late = (0..is_late.len()).filter(|&n| is_late[n]).collect();
        let state = |(buffer, &slot): (&precast_artifact::Buffer, &usize)| match buffer.kind {
            BufferKind::State(constant) => Some((slot, constants[constant].clone())),
            _ => None,
        };
        let state = program.buffers.iter().zip(&slot_of).filter_map(state).collect();
        let is_journal = |&n: &usize| matches!(program.buffers[n].kind, BufferKind::Journal { .. });
        let journals = (0..program.buffers.len()).filter(is_journal).collect();
        let seed = program.seed().map(|buffer| slot_of[buffer.0 as usize]);
        let is_extent = find_extents(&program);
        let threads = device.attributes().compute_units.max(1) as i64;
        let schedule = Schedule::take_from(&mut program);
        Self {
            device,
            marshalling: interface.is_marshalled().then(|| Arc::new(interface.strings[..].into())),
            interface,
            program,
            schedule,
            lifetimes,
            plan: None,
            kernels,
            constants,
            slot_of,
            slot_count,
            session_slots,
            is_late,
            late,
            is_extent,
            state,
            journals,
            seed,
            threads,
            fallbacks: Vec::new(),
        }
    }

    /// Whether a run that stops halfway leaves a state that no journal can restore.
    pub fn has_state_without_journal(&self) -> bool {
        let is_journalled = |slot: usize| {
            self.journals.iter().any(|&n| {
                matches!(self.program.buffers[n].kind, BufferKind::Journal { buffer, .. } if self.slot_of[buffer.0 as usize] == slot)
            })
        };
        !self.state.iter().all(|&(slot, _)| is_journalled(slot))
    }

    pub fn slot(&self, port: &Port) -> usize {
        self.slot_of[port.buffer.0 as usize]
    }

    /// The position of the input called `name`, which is likely to be `guess`.
    pub fn find_input(&self, name: &str, guess: usize) -> Result<usize, RunError> {
        let ports = &self.program.inputs;
        find_port(ports, &self.interface.inputs, name, guess).ok_or_else(|| {
            let refusal = self.interface.refuse_initialiser(name);
            RunError::Argument(refusal.unwrap_or_else(|| self.unknown(ports, "input", name)))
        })
    }

    /// The position of the output called `name`, which is likely to be `guess`.
    pub fn find_output(&self, name: &str, guess: usize) -> Result<usize, RunError> {
        let ports = &self.program.outputs;
        find_port(ports, &self.interface.outputs, name, guess)
            .ok_or_else(|| RunError::Argument(self.unknown(ports, "output", name)))
    }

    #[cold]
    fn unknown(&self, ports: &[Port], role: &str, name: &str) -> String {
        format!("the model has no {role} {name:?}; its {role}s are: {}", self.describe_all(ports))
    }

    /// Fails if an input or an output of this name must be converted on the host in each run.
    pub fn check_plain(&self, name: &str) -> Result<(), RunError> {
        let mut ports =
            self.marshalling.iter().flat_map(|_| self.interface.inputs.iter().chain(&self.interface.outputs));
        match ports.find(|port| port.name == name && !port.is_plain()) {
            Some(port) => Err(RunError::Argument(format!(
                "{name:?} is {port}, and only a tensor of numbers can be fed back or given a buffer, or stay on the device"
            ))),
            None => Ok(()),
        }
    }

    /// Checks that the memory which a caller gives for a port is on the host or on this device.
    pub fn check_device(&self, role: &str, name: &str, device: Option<&str>) -> Result<(), RunError> {
        let Some(device) = device else { return Ok(()) };
        match &self.device.attributes().name {
            own if own == device => Ok(()),
            own => Err(RunError::Argument(format!("{role} {name:?} is on {device}, and the model on {own}"))),
        }
    }

    /// `"a" (f32[2]), "b" (i64[n])`, or the first few and a count.
    pub fn describe_all<'a>(&self, ports: impl IntoIterator<Item = &'a Port>) -> String {
        let described: Vec<_> = ports.into_iter().map(|port| self.describe(port)).collect();
        if described.is_empty() { "none".to_owned() } else { listed(described, 5, ", ") }
    }

    /// A port's name, type and shape, for a message: `"image" (f32[batch, 3])`.
    pub fn describe(&self, port: &Port) -> String {
        format!("{:?} ({})", port.name, self.signature(port))
    }

    /// A port's type and shape as the interface has them, which is the same for every program: `f32[batch, 3]`.
    pub fn signature(&self, port: &Port) -> String {
        let declared = match self.program.buffers[port.buffer.0 as usize].kind {
            BufferKind::Input => &self.interface.inputs,
            _ => &self.interface.outputs,
        };
        declared.iter().find(|own| own.name == port.name).map_or(port.dtype.to_string(), ToString::to_string)
    }
}

/// A port's own name comes before another's alias.
fn find_port(ports: &[Port], declared: &[Declaration], name: &str, guess: usize) -> Option<usize> {
    let guess = guess.min(ports.len());
    let by_alias = || declared.iter().take(ports.len()).position(|port| port.alias.as_deref() == Some(name));
    (guess..ports.len()).chain(0..guess).find(|&n| ports[n].name == name).or_else(by_alias)
}

fn find_extents(program: &Program) -> Vec<bool> {
    let mut is_extent = vec![false; program.symbols.len()];
    let mut note = |size: &Size| {
        size.for_each_symbol(&mut |symbol| is_extent[symbol.id as usize] |= symbol.range == Range::Extent)
    };
    program.walk(|step| step.for_each_size(&mut note));
    program.buffers.iter().for_each(|buffer| note(&buffer.bytes));
    program.outputs.iter().flat_map(|port| &port.shape).for_each(note);
    is_extent
}

/// Each buffer's slot, and the number of slots. Late temporaries share slots where they can.
fn assign_slots(program: &Program, lifetimes: &Lifetimes) -> (Vec<usize>, usize) {
    let mut slot_of = vec![ARENA; program.buffers.len()];
    for (buffer, group) in lifetimes.late_groups() {
        slot_of[buffer.0 as usize] = ARENA + 1 + group;
    }
    let mut count = slot_of.iter().max().unwrap_or(&ARENA) + 1;
    for (slot, buffer) in slot_of.iter_mut().zip(&program.buffers) {
        if buffer.kind != BufferKind::Temporary {
            *slot = count;
            count += 1;
        }
    }
    (slot_of, count)
}
