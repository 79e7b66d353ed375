//! The memory planner: lays temporaries out in one arena, so that those alive together are apart.
//!
//! Lifetimes depend only on the steps and are found once. Offsets depend on the sizes, and are
//! solved by one sweep that is quick enough to repeat whenever a symbol changes.

mod heap;
mod ranges;

use serde::{Deserialize, Serialize};

use crate::{BufferId, BufferKind, Program};
use heap::Heap;

/// The alignment of every temporary and constant: a cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

/// Where each temporary lies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The arena's length.
    pub arena_bytes: usize,
    /// The offset of each buffer by number, and 0 for those that are not in the arena.
    pub offsets: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Birth(usize),
    Death(usize),
}

/// The order in which a program's temporaries come and go.
#[derive(Clone, Debug)]
pub struct Lifetimes {
    planned: Vec<Event>,
    late: Vec<Event>,
}

impl Lifetimes {
    /// The lifetimes in a valid program.
    pub fn of(program: &Program) -> Self {
        let mut events = Vec::new();
        for (n, (buffer, range)) in program.buffers.iter().zip(ranges::live_ranges(program)).enumerate() {
            if let (BufferKind::Temporary, Some((first, last))) = (&buffer.kind, range) {
                events.extend([(2 * first, Event::Birth(n)), (2 * last + 1, Event::Death(n))]);
            }
        }
        events.sort_by_key(|&(time, _)| time);
        let is_late =
            |&(Event::Birth(n) | Event::Death(n)): &Event| program.is_late(&program.buffers[n].bytes);
        let (late, planned) = events.into_iter().map(|(_, event)| event).partition(is_late);
        Self { planned, late }
    }

    /// The plan for buffers of these lengths, or `None` if the arena's length overflows.
    pub fn plan(&self, lengths: &[usize]) -> Option<Plan> {
        let (mut heap, mut offsets) = (Heap::default(), vec![0; lengths.len()]);
        let padded = |n: usize| lengths[n].checked_next_multiple_of(ALIGNMENT);
        for &event in &self.planned {
            match event {
                Event::Birth(n) => offsets[n] = heap.take(padded(n)?)?,
                Event::Death(n) => heap.give_back(offsets[n], padded(n)?),
            }
        }
        Some(Plan { arena_bytes: heap.end(), offsets })
    }

    /// Whether `plan` keeps the arena's buffers aligned and inside it in every run, and moves no other.
    pub(crate) fn admits(&self, plan: &Plan, program: &Program) -> bool {
        let mut in_arena = vec![false; program.buffers.len()];
        self.planned.iter().for_each(|&(Event::Birth(n) | Event::Death(n))| in_arena[n] = true);
        let is_placed = |(n, &offset): (usize, &usize)| {
            let end =
                program.buffers[n].bytes.fixed().and_then(|bytes| offset.checked_add(bytes.max(0) as usize));
            let inside = offset.is_multiple_of(ALIGNMENT) && end.is_some_and(|end| end <= plan.arena_bytes);
            if in_arena[n] { inside } else { offset == 0 }
        };
        plan.offsets.len() == in_arena.len() && plan.offsets.iter().enumerate().all(is_placed)
    }

    /// Numbers the late temporaries so that those with one number are never alive together, and
    /// can take turns in one allocation. The numbers start at 0 and leave no gaps.
    pub fn late_groups(&self) -> Vec<(BufferId, usize)> {
        let mut groups = std::collections::BTreeMap::new();
        let (mut free, mut fresh) = (Vec::new(), 0..);
        for &event in &self.late {
            match event {
                Event::Birth(n) => groups.extend(free.pop().or_else(|| fresh.next()).map(|group| (n, group))),
                Event::Death(n) => free.push(groups[&n]),
            }
        }
        groups.into_iter().map(|(n, group)| (BufferId(n as u32), group)).collect()
    }
}

impl Program {
    /// The first and last step at which each buffer is alive, counting steps as [`Program::walk`] meets them.
    pub fn live_ranges(&self) -> Vec<Option<(usize, usize)>> {
        ranges::live_ranges(self)
    }

    /// The plan of a valid program for these values of the symbols. Symbols that are not given are
    /// unknown, so with none this is the plan that holds for every run, if there is one.
    pub fn plan(&self, symbols: &[i64]) -> Option<Plan> {
        let length = |buffer: &crate::Buffer| match buffer.kind {
            BufferKind::Temporary if !self.is_late(&buffer.bytes) => {
                usize::try_from(buffer.bytes.evaluate(symbols)?.max(0)).ok()
            }
            _ => Some(0),
        };
        let lengths = self.buffers.iter().map(length).collect::<Option<Vec<_>>>()?;
        Lifetimes::of(self).plan(&lengths)
    }
}
