//! A program at given sizes: the steps that do work, and where each temporary lies meanwhile.

use std::ops::RangeInclusive;

use precast_artifact::{BufferKind, Program, Step};
use precast_tensor::Size;

pub struct Timeline {
    pub steps: Vec<Work>,
    pub blocks: Vec<Block>,
    pub arena_bytes: usize,
    /// How many temporaries are outside the arena, since their sizes are computed during the run.
    pub late: usize,
}

/// A dispatch, a copy or a fill. What depends on computed sizes is unknown.
pub struct Work {
    pub name: String,
    pub nodes: Vec<String>,
    pub flops: Option<u64>,
    pub bytes: Option<u64>,
    /// Whether it is in a loop, or in a branch that only a run decides.
    pub is_conditional: bool,
}

/// A temporary in the arena.
pub struct Block {
    pub offset: usize,
    pub bytes: usize,
    /// Positions in [`Timeline::steps`].
    pub life: RangeInclusive<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reached {
    Never,
    Perhaps,
    Once,
}

struct Walk<'a> {
    program: &'a Program,
    symbols: &'a [i64],
    /// The next step's number, as live ranges count them.
    next: usize,
    /// Each with its number.
    steps: Vec<(usize, Work)>,
    is_used: Vec<bool>,
}

impl Walk<'_> {
    fn known(&self, size: &Size) -> Option<i64> {
        size.evaluate(self.symbols).filter(|_| !self.program.is_late(size))
    }

    fn visit(&mut self, steps: &[Step], reached: Reached) {
        for step in steps {
            let amount = |size| self.known(size).map(|amount| amount.max(0) as u64);
            let work = match step {
                Step::Dispatch(dispatch) => Some((
                    self.program.entry_points[dispatch.entry_point].as_str(),
                    &dispatch.nodes[..],
                    amount(&dispatch.flops),
                    amount(&dispatch.traffic_bytes),
                )),
                Step::Copy { bytes, .. } => {
                    Some(("copy", &[][..], Some(0), amount(bytes).map(|bytes| 2 * bytes)))
                }
                Step::Fill { bytes, .. } => Some(("fill", &[][..], Some(0), amount(bytes))),
                _ => None,
            };
            if let Some((name, nodes, flops, bytes)) = work.filter(|_| reached > Reached::Never) {
                let (name, nodes, is_conditional) =
                    (name.to_owned(), nodes.to_vec(), reached < Reached::Once);
                self.steps.push((self.next, Work { name, nodes, flops, bytes, is_conditional }));
                step.for_each_buffer(|buffer| self.is_used[buffer.0 as usize] = true);
            }
            self.next += 1;
            let taken = if let Step::If { condition, .. } = step { self.known(condition) } else { None };
            let ways = match taken {
                Some(0) => [Reached::Never, Reached::Once],
                Some(_) => [Reached::Once, Reached::Never],
                None => [Reached::Perhaps; 2],
            };
            step.blocks().into_iter().zip(ways).for_each(|(block, way)| self.visit(block, way.min(reached)));
        }
    }
}

impl Timeline {
    /// Nothing, if the memory that it needs overflows.
    pub fn of(program: &Program, symbols: &[i64]) -> Option<Self> {
        let plan = program.plan(symbols)?;
        let mut walk = Walk {
            program,
            symbols,
            next: 0,
            steps: Vec::new(),
            is_used: vec![false; program.buffers.len()],
        };
        walk.visit(&program.steps, Reached::Once);

        let (mut blocks, mut late) = (Vec::new(), 0);
        for (n, (buffer, range)) in program.buffers.iter().zip(program.live_ranges()).enumerate() {
            let (BufferKind::Temporary, true, Some((first, last))) = (&buffer.kind, walk.is_used[n], range)
            else {
                continue;
            };
            let before = |number| walk.steps.partition_point(|&(own, _)| own < number);
            match walk.known(&buffer.bytes) {
                None => late += 1,
                Some(..=0) => {}
                Some(bytes) => {
                    let life = before(first)..=before(last + 1) - 1;
                    blocks.push(Block { offset: plan.offsets[n], bytes: bytes as usize, life });
                }
            }
        }
        let steps = walk.steps.into_iter().map(|(_, work)| work).collect();
        Some(Self { steps, blocks, arena_bytes: plan.arena_bytes, late })
    }

    /// The most bytes that are alive at one step, which no plan can go below.
    pub fn fullest_bytes(&self) -> usize {
        let mut alive = vec![0; self.steps.len()];
        for block in &self.blocks {
            alive[block.life.clone()].iter_mut().for_each(|bytes| *bytes += block.bytes);
        }
        alive.into_iter().max().unwrap_or(0)
    }
}
