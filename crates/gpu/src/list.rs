//! Command lists, which name buffers by slot, and their recordings for the buffers that they have met.

use std::sync::{Arc, Mutex};

use precast_device::{Command, CommandList, Location, RecordedList, Result};

use crate::recording::{Operands, Recording, scratch_stride};
use crate::{Api, QueueKind, lock};

/// How many recordings a list keeps. A session that swaps buffers to feed an output back needs two.
const KEPT_RECORDINGS: usize = 8;

pub struct GpuList<A: Api> {
    pub commands: RecordedList,
    /// The slots that they name, in order.
    pub slots: Vec<usize>,
    /// The most that any launch needs for all of its workgroups.
    pub scratch_bytes: usize,
    /// Shared with clones until either changes. The one used last is last.
    recordings: Arc<Mutex<Vec<Arc<Recording<A>>>>>,
}

impl<A: Api> GpuList<A> {
    pub fn new() -> Self {
        Self {
            commands: RecordedList::default(),
            slots: Vec::new(),
            scratch_bytes: 0,
            recordings: Arc::default(),
        }
    }

    /// A recording for these buffers that is not running, made only if there is none.
    pub fn recording(&self, operands: &Operands<'_, A>, kind: QueueKind) -> Result<Arc<Recording<A>>> {
        if kind == QueueKind::Timed {
            return Ok(Arc::new(Recording::new(&self.commands, operands, kind)?));
        }
        let mut recordings = lock(&self.recordings);
        let suits = |kept: &Arc<Recording<A>>| Arc::strong_count(kept) == 1 && kept.is_for(operands);
        let recording = match recordings.iter().rposition(suits) {
            Some(n) => recordings.remove(n),
            None => Arc::new(Recording::new(&self.commands, operands, kind)?),
        };
        if recordings.len() == KEPT_RECORDINGS {
            recordings.remove(0);
        }
        recordings.push(recording.clone());
        Ok(recording)
    }

    fn name(&mut self, locations: &[Location]) {
        for Location { slot, .. } in locations {
            if let Err(n) = self.slots.binary_search(slot) {
                self.slots.insert(n, *slot);
            }
        }
    }
}

impl<A: Api> Clone for GpuList<A> {
    fn clone(&self) -> Self {
        let (commands, slots, recordings) =
            (self.commands.clone(), self.slots.clone(), self.recordings.clone());
        Self { commands, slots, scratch_bytes: self.scratch_bytes, recordings }
    }
}

impl<A: Api> CommandList for GpuList<A> {
    fn clear(&mut self) {
        *self = Self::new();
    }

    fn push(&mut self, command: Command<'_>) -> Result<()> {
        match command {
            Command::Launch(launch) => {
                let stride = scratch_stride(&launch);
                let scratch = launch.grid.iter().fold(stride, |bytes, &n| bytes.saturating_mul(n as usize));
                self.scratch_bytes = self.scratch_bytes.max(scratch);
                self.name(launch.bindings);
            }
            Command::Copy { bytes: 0, .. } | Command::Fill { bytes: 0, .. } => return Ok(()),
            Command::Copy { from, to, .. } => self.name(&[from, to]),
            Command::Fill { to, .. } => self.name(&[to]),
        }
        self.recordings = Arc::default();
        self.commands.push(command)
    }
}
