//! How a product is cut up for the registers, the caches and the cores.

use precast_tensor::Size;

use crate::backend::cpu::tile::{LONGEST_SLAB, Tile};
use crate::choices::Chooser;
use crate::codegen::Context;
use crate::codegen::summation::PRODUCT_BLOCK;
use crate::machine::Machine;
use crate::schedule::problem::Problem;

/// The most rows that one sweep over a panel of weights serves.
const MOST_ROWS: usize = 256;

/// A grid of fewer workgroups than this leaves cores idle while the last ones finish.
const ENOUGH_WORKGROUPS: usize = 16;

/// Less work than this many vector multiply-adds is not worth waking another core for.
const LEAST_WORK: usize = 4096;

/// With up to this many steps, a tile spends much of its time on its epilogue.
const SHALLOW: usize = 48;

/// What a symbolic size is taken to be when choosing.
const TYPICAL: usize = 512;

/// The choices of the contraction schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocking {
    /// The register tile.
    pub tile: Tile,
    /// The most steps that a tile takes before its sums go back to memory.
    pub steps: usize,
    /// How many of them are summed in one block. Only a tile of few rows has registers for totals.
    pub block: usize,
    /// How many steps one round of the inner loop takes.
    pub unroll: usize,
    /// The most tiles that a workgroup has down its rows.
    pub tiles_down: usize,
    /// The most tiles that a workgroup has across its columns.
    pub tiles_across: usize,
    /// Whether workgroups that follow each other share their weights, rather than their rows.
    pub shares_weights: bool,
    /// Whether workgroups that follow each other take the groups of a convolution in turn, which
    /// share their cache lines and pages.
    pub interleaves: bool,
    /// Whether the odd rounds of a loop take the tiles across from the last to the first.
    pub alternates: bool,
    /// Whether each tile prefetches its share of the weights that come next.
    pub prefetches: bool,
    /// Whether the epilogue is written out for each sum of a tile, rather than looped over them.
    pub concludes_in_registers: bool,
}

fn typical(size: &Size) -> usize {
    size.fixed().map_or(TYPICAL, |size| size.max(1) as usize)
}

impl Blocking {
    /// For so few rows that the time goes into reading the weights. Each vector of a tile is a
    /// stream of its own, and a core reads faster from many than from few.
    pub fn for_few_rows(problem: &Problem, context: &Context, rows: usize, chooser: &mut Chooser) -> Self {
        let (machine, rows) =
            (context.machine, problem.rows.fixed().map_or(rows, |rows| rows.max(1) as usize));
        let vectors = (typical(&problem.columns) * 4).div_ceil(machine.vector_bytes());
        let work = vectors * typical(&problem.run_steps()) * problem.runs;
        let caches = (work * machine.vector_bytes() * typical(&problem.matrices)).div_ceil(machine.l2_bytes);

        // A loop reads the same weights again. Going back the way that it came, a core meets first
        // those that are still in its cache, where going round again would find none.
        let alternates = chooser.flag("alternates", context.round.is_some() && caches <= 16);
        let widths = 1..=((machine.registers - 2) / (rows + 1)).min(8);
        let busier_half = |&width: &usize| {
            vectors.div_ceil(width).div_ceil(2) * width.min(vectors) * (width + 2) * 840 / width
        };
        let balanced = widths
            .clone()
            .filter(|&width| !alternates || width * machine.vector_bytes() <= 256)
            .min_by_key(busier_half);
        let is_lone = rows == 1 && problem.rows.fixed().is_none();
        let width =
            chooser.pick(if is_lone { "lone_vectors" } else { "few_vectors" }, balanced.unwrap_or(1), widths);
        let across = vectors.div_ceil(width);
        let workgroups = if work < LEAST_WORK / 2 {
            1
        } else if alternates {
            caches.next_multiple_of(2).div_ceil(typical(&problem.matrices))
        } else {
            across
        };
        Self {
            tile: Tile { rows, vectors: width },
            steps: 1 << 14,
            block: PRODUCT_BLOCK,
            unroll: 1,
            tiles_down: 1,
            tiles_across: across.div_ceil(workgroups),
            shares_weights: false,
            interleaves: false,
            alternates,
            prefetches: chooser.flag("few_prefetches", false),
            concludes_in_registers: false,
        }
    }

    /// For enough rows that the time goes into arithmetic.
    pub fn for_many_rows(problem: &Problem, machine: &Machine, chooser: &mut Chooser) -> Self {
        let vectors = (&problem.columns * 4).ceil_div(machine.vector_bytes());
        let tile = Tile::choose(machine, problem.step, &problem.rows, &vectors, chooser);
        let (rows, row_bytes, cache) =
            (typical(&problem.rows), typical(&problem.row_bytes()), machine.l2_bytes);
        let (down, across) = (rows.div_ceil(tile.rows), typical(&vectors).div_ceil(tile.vectors));
        let depth = typical(&problem.run_steps()) * problem.runs;
        let weight_bytes = depth * typical(&problem.columns) * 4;
        let work = rows * typical(&vectors) * depth;
        let wanted = ENOUGH_WORKGROUPS.div_ceil(typical(&problem.matrices)).min(work.div_ceil(LEAST_WORK));

        // Weights that stay in the cache are swept whole, by a few rows at a time, so that each
        // core reads and writes one run of rows.
        let sweeps = chooser.flag("sweeps", weight_bytes <= cache / 8 && down >= wanted);
        let fitting = cache * 3 / 4 / row_bytes;
        let (blocks, tiles_across) = if sweeps {
            (down.div_ceil((down / wanted).clamp(1, 4)), across)
        } else {
            // Rows too long to stay in the cache are read once for several tiles across.
            let fits = fitting >= rows.min(MOST_ROWS / 2);
            let tiles_across =
                chooser.pick("tiles_across", if fits { 1 } else { (across / 4).clamp(1, 4) }, [1, 2, 4]);
            let columns = across.div_ceil(tiles_across);
            let for_cores = wanted.div_ceil(columns).min(down / 12);
            let blocks = rows.div_ceil(if fits { fitting.min(MOST_ROWS) } else { MOST_ROWS }).max(for_cores);
            let is_lopsided = columns * blocks < wanted
                && (columns % 2 == 1 || !typical(&vectors).is_multiple_of(tile.vectors));
            (if is_lopsided { blocks.next_multiple_of(2) } else { blocks }, tiles_across)
        };
        let tiles_down = down.div_ceil(blocks);
        // With few rows the weights come from memory as fast as it can go. Slabs that fit the first-level
        // cache then leave its few outstanding misses to the prefetches.
        let steps = if rows <= 64 && weight_bytes > cache { 128 } else { 384 };
        let is_fixed = problem.rows.fixed().is_some();
        Self {
            tile,
            steps: chooser.pick("steps", steps, [128, 256, 384, LONGEST_SLAB]),
            block: LONGEST_SLAB,
            unroll: chooser.pick("unroll", if depth >= 128 { 4 } else { 1 }, [1, 4]),
            tiles_down: chooser.pick(
                "tiles_down",
                tiles_down,
                [tiles_down.div_ceil(2), (tiles_down * 2).min(down)],
            ),
            tiles_across,
            shares_weights: chooser
                .flag("shares_weights", rows <= fitting && weight_bytes > rows * row_bytes),
            interleaves: problem.is_grouped()
                && chooser.flag("interleaves", weight_bytes * typical(&problem.matrices) <= cache / 2),
            alternates: false,
            prefetches: chooser.flag("prefetches", !sweeps),
            concludes_in_registers: chooser.flag("concludes_in_registers", is_fixed && depth <= SHALLOW),
        }
    }
}
