//! The shape of a workgroup, and its choice by an estimate of the time that each would take.

use precast_kernel::collective::SUBGROUP;
use precast_tensor::{DType, Size};

use super::plain::{ACROSS, DOWN, UNROLLED};
use super::stage::{CHUNK_BYTES, Stage};
use crate::backend::gpu::grid::LANES;
use crate::backend::gpu::tile::LONGEST_PLAIN_SUM;
use crate::choices::Chooser;
use crate::machine::TensorCore;
use crate::options::Precision;
use crate::schedule::attention::Heads;

/// The fewest queries of a subgroup.
pub const TILE: usize = 16;

const KNOBS: [&str; 4] = ["rows", "down", "layers", "keys"];

/// The most registers that a work-item gives to scores, to sums and to their totals.
const MOST_HELD: usize = 136;

/// The most chunks of a stage that one work-item brings.
const MOST_CHUNKS: usize = 16;

/// What stands for a symbolic number of queries or keys.
const USUAL_LENGTH: usize = 128;

/// The figures of the estimate. They are reasoned from an H100's data sheet and from the kernels' machine code. None is measured.
mod cost {
    /// A unit's schedulers, its shared memory in 99ths of what one workgroup may have, and what the driver adds to each.
    pub const SCHEDULERS: usize = 4;
    pub const UNIT_MEMORY: [usize; 2] = [228, 99];
    pub const RESERVED_BYTES: usize = 1024;

    /// A work-item's registers for addresses and operands.
    pub const OTHER_REGISTERS: usize = 80;

    /// The bytes that a unit gets in a cycle: from shared memory, and from the second-level cache when
    /// it has one workgroup and when all units are full.
    pub const SHARED_RATE: usize = 128;
    pub const LONE_RATE: usize = 40;
    pub const CROWDED_RATE: usize = 24;

    /// The bytes of keys and values that a tensor core takes in a cycle, for one score of each member.
    pub const CORE_RATE: usize = 26;

    /// A subgroup's instructions to weigh a score of each member, to find a query's peak, and to ask for a chunk each.
    pub const PER_SCORE: usize = 8;
    pub const PER_QUERY: usize = 4;
    pub const PER_CHUNK: usize = 5;

    /// The cycles of a round's barriers and copies, and those of them that only another workgroup could fill.
    pub const ROUND_LATENCY: usize = 400;
    pub const EXPOSED_LATENCY: usize = 300;

    /// The cycles of a workgroup's start and end, and the sums that a unit sets aside and reads back in one more.
    pub const ENDS: usize = 1200;
    pub const MERGE_RATE: usize = 12;
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub core: Option<TensorCore>,
    /// The length of a key and of a value, with the zeros that fill them up.
    pub depth: usize,
    pub width: usize,
    /// How many queries a subgroup has, and how many keys of a block.
    pub rows: usize,
    pub keys: usize,
    /// How many subgroups share the queries, and how many the keys.
    pub down: usize,
    pub layers: usize,
}

impl Shape {
    /// What the stages hold.
    pub fn dtype(&self) -> DType {
        self.core.map_or(DType::F32, |core| core.types[0])
    }

    pub fn subgroups(&self) -> usize {
        self.down * self.layers
    }

    /// The queries of a workgroup.
    pub fn height(&self) -> usize {
        self.down * self.rows
    }

    /// The keys of a block.
    pub fn block(&self) -> usize {
        self.layers * self.keys
    }

    /// Those of the queries, the keys and the values.
    pub fn stages(&self) -> [Stage; 3] {
        let mut start = 0;
        [(self.height(), self.depth), (self.block(), self.depth), (self.block(), self.width)].map(
            |(rows, length)| {
                let stage = Stage { dtype: self.dtype(), start, rows, length };
                start = stage.end();
                stage
            },
        )
    }

    /// The distance between queries whose sums are set aside. It leaves room for a peak and a total, and staggers the banks.
    pub fn sums_pitch(&self) -> usize {
        self.width + 8
    }

    pub fn shared_bytes(&self) -> usize {
        let weights = if self.core.is_some() { 0 } else { self.subgroups() * self.rows * self.keys };
        let staged = (self.stages()[2].end() + weights) * self.dtype().bytes();
        staged.max(self.subgroups() * self.rows * self.sums_pitch() * 4)
    }
}

/// An attention, and the settings of the knobs that fit the machine.
pub struct Work<'a> {
    heads: &'a Heads<'a>,
    core: Option<TensorCore>,
    settings: Vec<[usize; 4]>,
}

impl<'a> Work<'a> {
    /// `None` if no setting fits.
    pub fn new(heads: &'a Heads<'a>) -> Option<Self> {
        let (options, machine) = (heads.context.options, heads.context.machine);
        let dtype = match options.precision {
            Precision::F16 => DType::F16,
            Precision::Bf16 => DType::BF16,
            _ => DType::F32,
        };
        let core = options.tensor_core(machine, [dtype, dtype, DType::F32]);
        let mut work = Self { heads, core, settings: Vec::new() };
        for (rows, layers) in
            [TILE, 2 * TILE].into_iter().flat_map(|rows| [1, 2, 4, 8].map(|layers| (rows, layers)))
        {
            for down in 1..=machine.workgroup_items / SUBGROUP / layers {
                let fitting = [16, 32, 48, 64].map(|keys| [rows, down, layers, keys]);
                let fitting: Vec<_> =
                    fitting.into_iter().filter(|&setting| work.fits(&work.shape(setting))).collect();
                work.settings.extend(fitting);
            }
        }
        (!work.settings.is_empty()).then_some(work)
    }

    /// The shape for about so many `tiles` of queries in all, if that number is symbolic.
    pub fn choose(&self, tiles: usize, chooser: &mut Chooser) -> Shape {
        let heads = self.heads;
        let usual =
            |size: &Size, otherwise: usize| size.fixed().map_or(otherwise, |size| size as usize).max(1);
        let queries = usual(
            heads.queries,
            heads.count().fixed().map_or(USUAL_LENGTH, |count| tiles * TILE / count.max(1) as usize),
        );
        let sizes = [
            usual(&heads.count(), tiles / queries.div_ceil(TILE)),
            queries,
            usual(heads.keys, queries.max(USUAL_LENGTH)),
        ];
        let mut settings = self.settings.clone();
        settings.sort_by_cached_key(|&setting| self.cycles(&self.shape(setting), sizes) as u64);
        self.shape(chooser.pick_together(KNOBS, settings))
    }

    fn shape(&self, [rows, down, layers, keys]: [usize; 4]) -> Shape {
        let [steps, columns] = self.core.map_or([UNROLLED, ACROSS * LANES], |core| [core.shape[2], TILE]);
        let (depth, width) =
            (self.heads.depth.next_multiple_of(steps), self.heads.width.next_multiple_of(columns));
        Shape { core: self.core, depth, width, rows, keys, down, layers }
    }

    /// The registers of a work-item that hold scores, sums and totals.
    fn held(&self, shape: &Shape) -> usize {
        let terms = self.heads.keys.ceil_div(shape.block()) * shape.keys;
        let has_totals = self.core.is_none() && !terms.known_at_most(LONGEST_PLAIN_SUM);
        shape.rows * (shape.keys + shape.width * (1 + usize::from(has_totals))) / SUBGROUP
    }

    fn fits(&self, shape: &Shape) -> bool {
        let chunks = |stage: &Stage| stage.rows * stage.length * shape.dtype().bytes() / CHUNK_BYTES;
        // A symbolic number of keys takes registers for addresses and bounds, which a tall tile must leave.
        let is_cramped = self.core.is_some() && shape.rows > TILE && self.heads.keys.fixed().is_none();
        self.held(shape) <= if is_cramped { MOST_HELD * 3 / 4 } else { MOST_HELD }
            && shape.shared_bytes() <= self.heads.context.machine.shared_bytes
            && shape.stages().iter().all(|stage| chunks(stage) <= MOST_CHUNKS * SUBGROUP * shape.subgroups())
    }

    /// About how long the busiest unit takes.
    fn cycles(&self, shape: &Shape, [count, queries, keys]: [usize; 3]) -> f64 {
        let (machine, &Shape { rows, depth, width, .. }) = (self.heads.context.machine, shape);
        let (bytes, scores) = (shape.dtype().bytes(), rows * shape.keys / SUBGROUP);
        // For one subgroup and one block: the cycles of its scheduler, and those of shared memory.
        let (multiplying, loading) = match self.core {
            Some(_) => (
                scores * (depth + width) * bytes / cost::CORE_RATE,
                (shape.keys * (depth + width) + rows * depth) * bytes / cost::SHARED_RATE,
            ),
            None => {
                let vectors = depth / LANES * (rows / DOWN + shape.keys / ACROSS)
                    + shape.keys * (rows / DOWN + width / ACROSS) / LANES;
                // A load of a vector takes two cycles at best.
                (scores * (depth + width) + vectors, vectors * 5 / 2)
            }
        };
        let fetched = shape.block() * (depth + width) * bytes;
        let copying = cost::PER_CHUNK * fetched / CHUNK_BYTES / SUBGROUP / shape.subgroups();
        let issue =
            multiplying + cost::PER_SCORE * scores + rows * (width / SUBGROUP + cost::PER_QUERY) + copying;

        let groups = count.saturating_mul(queries.div_ceil(shape.height())).div_ceil(machine.workers);
        let registers = shape.subgroups() * SUBGROUP * (self.held(shape) + cost::OTHER_REGISTERS);
        let memory = machine.shared_bytes * cost::UNIT_MEMORY[0] / cost::UNIT_MEMORY[1];
        let by_memory = memory / (shape.shared_bytes() + cost::RESERVED_BYTES);
        let resident = (machine.register_file.unwrap_or(0) / registers).min(by_memory).clamp(1, groups);
        let subgroups = resident * shape.subgroups();
        let limits = [
            subgroups.div_ceil(cost::SCHEDULERS) * issue,
            subgroups * loading + resident * fetched / cost::SHARED_RATE,
            resident * fetched / if groups == 1 { cost::LONE_RATE } else { cost::CROWDED_RATE },
            // A subgroup by itself issues in two cycles of three.
            3 * issue / 2 + cost::ROUND_LATENCY,
        ];
        // The greatest limit counts most, but they never overlap perfectly.
        let busy = limits.into_iter().map(|cycles| (cycles as f64).powi(3)).sum::<f64>().cbrt();
        let round = busy + if resident == 1 { cost::EXPOSED_LATENCY as f64 } else { 0.0 };
        let ends = cost::ENDS + subgroups * rows * width / cost::MERGE_RATE;
        groups as f64 / resident as f64 * (keys.div_ceil(shape.block()) as f64 * round + ends as f64)
    }
}
