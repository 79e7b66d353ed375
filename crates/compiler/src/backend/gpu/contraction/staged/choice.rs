//! Chooses the shape of a workgroup, by an estimate of the time that each would take.

use precast_kernel::collective::SUBGROUP;
use precast_tensor::DType;

use super::shape::{CORE_WORDS, Shape};
use crate::backend::gpu::contraction::operands::Operands;
use crate::backend::gpu::tile::LONGEST_PLAIN_SUM;
use crate::choices::Chooser;
use crate::codegen::Packed;
use crate::machine::{Machine, TensorCore};

const KNOBS: [&str; 7] = ["height", "width", "rows", "lanes", "layers", "steps", "stages"];

/// The most registers that a work-item gives to sums, to their totals, and to chunks that wait there.
const MOST_HELD: usize = 136;

/// The most instructions that multiply in the unrolled body of the loop.
const MOST_UNROLLED: usize = 1024;

/// The most chunks of a slab that one work-item asks for.
const MOST_CHUNKS: usize = 20;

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
    core: Option<TensorCore>,
    dtype: DType,
    weights: DType,
}

impl<'a> Work<'a> {
    pub fn new(
        operands: &Operands<'a>,
        packed: &Packed,
        core: Option<TensorCore>,
        usual_rows: usize,
    ) -> Self {
        let (problem, bytes) = (operands.problem, operands.aligned_bytes());
        let [matrices, rows, columns] = [&problem.matrices, &problem.rows, &problem.columns]
            .map(|size| size.fixed().map_or(usual_rows, |size| size as usize));
        Self {
            machine: operands.context.machine,
            matrices,
            rows,
            columns,
            depth: packed.rows,
            chunk: bytes.map_or(1, |bytes| bytes / 4),
            gathers: bytes.is_none(),
            core,
            dtype: problem.dtype(),
            weights: packed.dtype,
        }
    }

    pub fn choose(&self, chooser: &mut Chooser) -> Shape {
        let (sides, tiles, steps): (&[usize], &[usize], &[usize]) = match self.core {
            Some(_) => (&[16, 32, 48, 64], &[1, 2, 4], &[8, 16, 32]),
            None => (&[4, 8], &[4, 8, 16], &[4, 8, 16, 32]),
        };
        let stages: &[usize] = if self.machine.copies_ahead { &[2, 3, 4, 6] } else { &[2] };
        let pairs =
            |values: &'static [usize]| values.iter().flat_map(move |&x| values.iter().map(move |&y| [x, y]));
        let mut settings = Vec::new();
        for ([rows, lanes], [down, across]) in
            pairs(sides).flat_map(|tile| pairs(tiles).map(move |count| (tile, count)))
        {
            let layer = down * across * if self.core.is_some() { SUBGROUP } else { 1 };
            for layers in [64, 128, 256].map(|items| items / layer).into_iter().filter(|&layers| layers > 0) {
                for (&steps, &stages) in
                    steps.iter().flat_map(|steps| stages.iter().map(move |stages| (steps, stages)))
                {
                    settings.push([down * rows, across * lanes, rows, lanes, layers, steps, stages]);
                }
            }
        }
        settings.retain(|&setting| self.fits(&self.shape(setting)));
        settings.sort_by_cached_key(|&setting| self.cycles(&self.shape(setting)) as u64);
        self.shape(chooser.pick_together(KNOBS, settings))
    }

    fn shape(&self, [height, width, rows, lanes, layers, steps, stages]: [usize; 7]) -> Shape {
        let (&Self { core, dtype, weights, .. }, slabs) = (self, self.depth.div_ceil(layers * steps));
        Shape { height, width, rows, lanes, layers, steps, stages, slabs, core, dtype, weights }
    }

    pub fn workgroups(&self, shape: &Shape) -> usize {
        self.matrices
            .saturating_mul(self.rows.div_ceil(shape.height))
            .saturating_mul(self.columns.div_ceil(shape.width))
    }

    /// How many chunks of the rows and of the weights a work-item asks for in each slab.
    fn chunks(&self, shape: &Shape) -> [usize; 2] {
        let items: usize = shape.items().iter().product();
        [shape.height * shape.depth() / self.chunk, shape.right_words() / 4]
            .map(|chunks| chunks.div_ceil(items))
    }

    /// How many sums a work-item has, and how many times it adds to each in a slab.
    fn sums(&self, shape: &Shape) -> [usize; 2] {
        match self.core {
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
        sums * (1 + usize::from(has_totals)) + waiting * if self.gathers { 4 } else { 1 }
    }

    fn fits(&self, shape: &Shape) -> bool {
        let [sums, terms] = self.sums(shape);
        self.held(shape) <= MOST_HELD
            && sums * terms <= MOST_UNROLLED
            && self.chunks(shape).iter().sum::<usize>() <= MOST_CHUNKS
            && shape.shared_words() * 4 <= self.machine.shared_bytes
            // Further stages would never be used.
            && shape.stages <= 2 * shape.slabs
    }

    /// About how long the busiest unit takes.
    fn cycles(&self, shape: &Shape) -> f64 {
        let (items, [sums, terms]) = (shape.items().iter().product::<usize>(), self.sums(shape));
        let registers = items * (self.held(shape) + 72);
        let by_memory = 2 * self.machine.shared_bytes / (shape.shared_words() * 4 + 1024);
        let resident = (self.machine.register_file.unwrap_or(0) / registers).min(by_memory).max(1) as f64;
        let all = self.workgroups(shape) as f64;
        let groups = (all / self.machine.workers as f64).ceil();
        let (waves, warps) = ((groups / resident).ceil(), (items / SUBGROUP) as f64);
        let chunks = self.chunks(shape).iter().sum::<usize>() as f64 * if self.gathers { 4.0 } else { 1.0 };

        // For one subgroup and one slab: the cycles of its scheduler, and those of shared memory.
        let (multiplying, loads) = match self.core {
            Some(_) => (1.6 * (sums * terms) as f64, ((shape.rows + shape.lanes) / 4 * terms) as f64),
            None => ((sums * terms) as f64, ((shape.rows + shape.lanes) * terms) as f64 / 2.0),
        };
        let issue = multiplying + loads / 2.0 + 6.0 * chunks + 20.0;
        let words = (shape.height.min(self.rows) * shape.depth() + shape.right_words()) as f64;
        let fetching = (words * groups / 13.0).max(words * all / 1000.0);
        let busy = [(groups * warps / 4.0).ceil() * issue, groups * (warps * loads + words / 32.0), fetching];
        let waiting = waves * (100.0 + 500.0 / (shape.stages - 1) as f64);
        let slab = busy.into_iter().chain([waiting]).map(|cycles| cycles.powi(3)).sum::<f64>().cbrt();
        let area = (shape.height * shape.width) as f64;
        shape.slabs as f64 * slab + waves * 900.0 + groups * area * (shape.layers as f64 / 12.0 + 0.1)
    }
}
