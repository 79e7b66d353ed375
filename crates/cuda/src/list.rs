//! Turns commands into chains of kernels, with what the copy engines must do in between.

use std::mem::take;
use std::ops::Range;

use precast_gpu::{Address, ApiError, Argument, Op, QueueKind};

use crate::Cuda;
use crate::builtin::{Builtins, COPIES_PER_LAUNCH, Transfer};
use crate::context::Object;
use crate::graph::{Chain, Node};
use crate::module::Kernel;

/// The longest copy to or from the host that a kernel does. A copy engine makes better use of the bus,
/// but the graph must stop for it.
pub const MOST_KERNEL_TRANSFER_BYTES: usize = 1 << 20;

pub enum Step {
    Kernels(Chain),
    Transfer(Transfer),
}

/// Commands with their arguments worked out.
pub struct List {
    pub(crate) steps: Vec<Step>,
    /// If it is timed, device memory for the time of its start and of each command's end, and their count.
    times: Option<(Object, usize)>,
}

struct Recorder<'a> {
    builtins: &'a Builtins,
    steps: Vec<Step>,
    /// The chain that follows the steps.
    nodes: Vec<Node>,
    /// The copies that follow the chain, and will share a launch.
    copies: Vec<Transfer>,
}

impl Cuda {
    pub(crate) fn list(&self, kind: QueueKind, ops: Vec<Op<Kernel>>) -> Result<List, ApiError> {
        let count = ops.len() + 1;
        let times = (kind == QueueKind::Timed).then(|| self.context.device_memory(count * size_of::<u64>()));
        let times = times.transpose()?;
        let timestamp =
            |n| Some(self.builtins.timestamp(times.as_ref()?.handle.offset(n * size_of::<u64>())));
        let (steps, nodes, copies) = (Vec::new(), Vec::from_iter(timestamp(0)), Vec::new());
        let mut recorder = Recorder { builtins: &self.builtins, steps, nodes, copies };
        for (n, op) in (1..).zip(ops) {
            recorder.command(op, kind)?;
            timestamp(n).into_iter().for_each(|node| recorder.launch(node));
        }
        recorder.end_chain();
        Ok(List { steps: recorder.steps, times: times.map(|times| (times, count)) })
    }
}

impl Recorder<'_> {
    fn command(&mut self, op: Op<Kernel>, kind: QueueKind) -> Result<(), ApiError> {
        match op {
            Op::Launch { kernel, arguments, grid, workgroup } => {
                kernel.allow_shared(workgroup.shared_bytes)?;
                let arguments = arguments.into_iter().map(|argument| match argument {
                    Argument::Memory(start) => start.address(),
                    Argument::Long(value) => value,
                    Argument::Int(value) => value.into(),
                });
                self.launch(Node {
                    kernel: Kernel::clone(&kernel),
                    grid,
                    workgroup,
                    arguments: arguments.collect(),
                });
            }
            Op::Fill { to, offset, bytes, value } => {
                self.launch(self.builtins.fill(to.offset(offset), bytes, value))
            }
            Op::Copy { from, to, bytes } => {
                let suits_kernel = |address| match address {
                    Address::Device(..) => true,
                    Address::Host(_) => bytes <= MOST_KERNEL_TRANSFER_BYTES,
                    Address::Peer(..) => false,
                };
                let transfer = Transfer { from: from.pointer(), to: to.pointer(), bytes };
                if kind != QueueKind::Copy && suits_kernel(from) && suits_kernel(to) {
                    self.copy(transfer);
                } else {
                    self.end_chain();
                    self.steps.push(Step::Transfer(transfer));
                }
            }
        }
        Ok(())
    }

    fn launch(&mut self, node: Node) {
        self.launch_copies();
        self.nodes.push(node);
    }

    fn copy(&mut self, copy: Transfer) {
        if self.copies.len() == COPIES_PER_LAUNCH
            || self.copies.iter().any(|other| copy.conflicts_with(other))
        {
            self.launch_copies();
        }
        self.copies.push(copy);
    }

    fn launch_copies(&mut self) {
        if !self.copies.is_empty() {
            self.nodes.push(self.builtins.copy(&take(&mut self.copies)));
        }
    }

    fn end_chain(&mut self) {
        self.launch_copies();
        if !self.nodes.is_empty() {
            self.steps.push(Step::Kernels(take(&mut self.nodes).into()));
        }
    }
}

impl List {
    pub(crate) fn timestamps(&self) -> Result<Vec<Range<u64>>, ApiError> {
        let Some((memory, count)) = &self.times else { return Ok(Vec::new()) };
        let mut times = vec![0_u64; *count];
        // SAFETY: both are that long, and the list has run.
        memory.context.enter(|cu| unsafe {
            cu.cuMemcpyDtoH_v2(times.as_mut_ptr().cast(), memory.handle, size_of_val(&times[..]))
        })?;
        Ok(times.windows(2).map(|pair| pair[0]..pair[1]).collect())
    }
}
