//! Chooses the shape of a workgroup, by an estimate of the time that each would take.

use precast_kernel::collective::SUBGROUP;
use precast_tensor::DType;

use super::shape::{CORE_WORDS, Right, Shape};
use crate::backend::gpu::contraction::operands::Operands;
use crate::backend::gpu::grid::least;
use crate::backend::gpu::tile::LONGEST_PLAIN_SUM;
use crate::choices::Chooser;
use crate::codegen::PANEL;
use crate::machine::Machine;

const KNOBS: [&str; 8] = ["parts", "height", "width", "rows", "lanes", "layers", "steps", "stages"];

/// The most registers that a work-item gives to sums, to their totals, and to chunks that wait there.
const MOST_HELD: usize = 136;

/// The most instructions that multiply in the unrolled body of the loop.
const MOST_UNROLLED: usize = 1024;

/// The most chunks of a slab that one work-item asks for.
const MOST_CHUNKS: usize = 20;

// What an H100 does in a cycle, and the cycles that it takes. These come from published figures and from counting
// instructions. No card has timed these kernels: `cargo xtask card layers` gives the data to fit them to.
/// The words that one unit, and all of them together, get from the second-level cache.
const UNIT_WORDS: f64 = 13.0;
const DEVICE_WORDS: f64 = 1000.0;
/// A tensor core's instruction, for each sum of a work-item.
const CORE_CYCLES: f64 = 1.6;
/// Asking for a chunk, passing a barrier, and waiting for a chunk.
const CHUNK_CYCLES: f64 = 6.0;
const BARRIER_CYCLES: f64 = 100.0;
const FETCH_CYCLES: f64 = 500.0;
/// A workgroup's first wait and its epilogue, and a second kernel.
const WAVE_CYCLES: f64 = 900.0;
const LAUNCH_CYCLES: f64 = 3500.0;
/// The registers of a work-item beside those that it holds, and how many subgroups of a unit issue at once.
const OTHER_REGISTERS: usize = 72;
const SCHEDULERS: f64 = 4.0;

/// The sizes of a product.
pub struct Work<'a> {
    machine: &'a Machine,
    matrices: usize,
    rows: usize,
    columns: usize,
    /// The words in a row.
    depth: usize,
    /// The words in a chunk of a row, and whether those are gathered in registers.
    chunk: usize,
    gathers: bool,
    right: Right,
    /// The words in a chunk of the right operand.
    right_chunk: usize,
    dtype: DType,
}

impl<'a> Work<'a> {
    pub fn new(operands: &Operands<'a>, right: Right, usual_rows: usize) -> Self {
        let (problem, bytes) = (operands.problem, operands.aligned_bytes());
        let [rows, columns] = [&problem.rows, &problem.columns]
            .map(|size| size.fixed().map_or(usual_rows, |size| size as usize));
        let (depth, right_chunk) = match (right, operands.packed) {
            (Right::Computed(_), _) | (_, None) => (least(&operands.steps), operands.right_vectors.1),
            (_, Some(packed)) => (packed.rows, 4),
        };
        Self {
            machine: operands.context.machine,
            matrices: least(&problem.matrices),
            rows,
            columns,
            depth,
            chunk: bytes.map_or(1, |bytes| bytes / 4),
            gathers: bytes.is_none(),
            right,
            right_chunk,
            dtype: problem.dtype(),
        }
    }

    pub fn choose(&self, chooser: &mut Chooser) -> Shape {
        let (sides, tiles, steps): (&[usize], &[usize], &[usize]) = match self.right.core() {
            Some(_) => (&[16, 32, 48, 64], &[1, 2, 4], &[8, 16, 32]),
            None => (&[4, 8], &[4, 8, 16], &[4, 8, 16, 32]),
        };
        let stages: &[usize] = if self.machine.copies_ahead { &[2, 3, 4, 6] } else { &[2] };
        let pairs =
            |values: &'static [usize]| values.iter().flat_map(move |&x| values.iter().map(move |&y| [x, y]));
        // Workgroups share the depth only where even the smallest would leave some units idle.
        let smallest = [self.rows, self.columns]
            .iter()
            .fold(self.matrices, |count, size| count.saturating_mul(size.div_ceil(PANEL)));
        let is_scarce = smallest < self.machine.workers && !matches!(self.right, Right::Computed(_));
        let parts: &[usize] = if is_scarce { &[1, 4, 8, 16, 32] } else { &[1] };
        let mut settings = Vec::new();
        for ([rows, lanes], [down, across]) in
            pairs(sides).flat_map(|tile| pairs(tiles).map(move |count| (tile, count)))
        {
            let layer = down * across * if self.right.core().is_some() { SUBGROUP } else { 1 };
            for layers in [64, 128, 256].map(|items| items / layer).into_iter().filter(|&layers| layers > 0) {
                for (&steps, &stages) in
                    steps.iter().flat_map(|steps| stages.iter().map(move |stages| (steps, stages)))
                {
                    let setting =
                        |&parts| [parts, down * rows, across * lanes, rows, lanes, layers, steps, stages];
                    settings.extend(parts.iter().map(setting));
                }
            }
        }
        settings.retain(|&setting| self.fits(&self.shape(setting)));
        settings.sort_by_cached_key(|&setting| self.cycles(&self.shape(setting)) as u64);
        self.shape(chooser.pick_together(KNOBS, settings))
    }

    fn shape(&self, [parts, height, width, rows, lanes, layers, steps, stages]: [usize; 8]) -> Shape {
        let (&Self { right, dtype, .. }, slabs) = (self, self.depth.div_ceil(parts * layers * steps));
        Shape { height, width, rows, lanes, layers, steps, stages, parts, slabs, right, dtype }
    }

    pub fn workgroups(&self, shape: &Shape) -> usize {
        [self.rows.div_ceil(shape.height), self.columns.div_ceil(shape.width), shape.parts]
            .into_iter()
            .fold(self.matrices, usize::saturating_mul)
    }

    /// How many chunks of the rows and of the weights a work-item asks for in each slab.
    fn chunks(&self, shape: &Shape) -> [usize; 2] {
        let items: usize = shape.items().iter().product();
        [
            shape.height * shape.depth() / self.chunk,
            shape.depth() * shape.width * self.right.stored().bytes() / 4 / self.right_chunk,
        ]
        .map(|chunks| chunks.div_ceil(items))
    }

    /// How many sums a work-item has, and how many times it adds to each in a slab.
    fn sums(&self, shape: &Shape) -> [usize; 2] {
        match self.right.core() {
            Some(_) => [shape.rows * shape.lanes / SUBGROUP, shape.steps / CORE_WORDS],
            None => [shape.rows * shape.lanes, shape.steps],
        }
    }

    fn held(&self, shape: &Shape) -> usize {
        let ([sums, terms], [left, right]) = (self.sums(shape), self.chunks(shape));
        let has_totals = self.dtype.is_float() && shape.slabs * terms > LONGEST_PLAIN_SUM;
        let waiting = match self.machine.copies_ahead {
            true => usize::from(self.gathers) * left,
            false => left * self.chunk + right * 4,
        };
        // What is gathered has an address for each step.
        let waiting = waiting * if self.gathers { 4 } else { 1 };
        // What is computed may have a scale and a zero point.
        let computed = if let Right::Computed(_) = self.right { 2 * right * self.right_chunk } else { 0 };
        sums * (1 + usize::from(has_totals)) + waiting + computed
    }

    fn fits(&self, shape: &Shape) -> bool {
        let [sums, terms] = self.sums(shape);
        self.held(shape) <= MOST_HELD
            && sums * terms <= MOST_UNROLLED
            && self.chunks(shape).iter().sum::<usize>() <= MOST_CHUNKS
            && shape.shared_words() * 4 <= self.machine.shared_bytes
            // Further stages and parts would never be used.
            && (shape.parts - 1) * shape.slabs * shape.depth() < self.depth
            && shape.stages <= 2 * shape.slabs
    }

    /// About how long the busiest unit takes.
    fn cycles(&self, shape: &Shape) -> f64 {
        let (items, [sums, terms]) = (shape.items().iter().product::<usize>(), self.sums(shape));
        let registers = items * (self.held(shape) + OTHER_REGISTERS);
        let by_memory = 2 * self.machine.shared_bytes / (shape.shared_words() * 4 + 1024);
        let resident = (self.machine.register_file.unwrap_or(0) / registers).min(by_memory).max(1) as f64;
        let all = self.workgroups(shape) as f64;
        let groups = (all / self.machine.workers as f64).ceil();
        let (waves, warps) = ((groups / resident).ceil(), (items / SUBGROUP) as f64);
        // A chunk that passes through registers takes several times the instructions.
        let is_slow = [self.gathers, matches!(self.right, Right::Computed(_))];
        let chunks: usize = self
            .chunks(shape)
            .iter()
            .zip(is_slow)
            .map(|(chunks, is_slow)| chunks * if is_slow { 4 } else { 1 })
            .sum();

        // For one subgroup and one slab: the cycles of its scheduler, and those of shared memory.
        let (multiplying, loads) = match self.right.core() {
            Some(_) => (CORE_CYCLES * (sums * terms) as f64, ((shape.rows + shape.lanes) / 4 * terms) as f64),
            None => ((sums * terms) as f64, ((shape.rows + shape.lanes) * terms) as f64 / 2.0),
        };
        let issue = multiplying + loads / 2.0 + CHUNK_CYCLES * (chunks + 3) as f64;
        let words = (shape.height.min(self.rows) * shape.depth() + shape.right_words()) as f64;
        let limits = [
            (groups * warps / SCHEDULERS).ceil() * issue,
            groups * (warps * loads + words / SUBGROUP as f64),
            (words * groups / UNIT_WORDS).max(words * all / DEVICE_WORDS),
            waves * (BARRIER_CYCLES + FETCH_CYCLES / (shape.stages - 1) as f64),
        ];
        // They overlap, but not wholly.
        let slab = limits.into_iter().map(|cycles| cycles.powi(3)).sum::<f64>().cbrt();
        let area = (shape.height * shape.width) as f64;
        let joining = if shape.parts > 1 { LAUNCH_CYCLES + 2.0 * all * area / DEVICE_WORDS } else { 0.0 };
        let concluding = groups * area * (shape.layers + 1) as f64 / UNIT_WORDS;
        shape.slabs as f64 * slab + waves * WAVE_CYCLES + concluding + joining
    }
}
