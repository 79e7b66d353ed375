//! How a product is cut up for the registers, the caches and the cores.

mod few_rows;
mod many_rows;

use precast_tensor::Size;

use crate::backend::cpu::tile::Tile;
use crate::codegen::{Context, PANEL, grid};
use crate::machine::Machine;
use crate::schedule::problem::Problem;

/// What a symbolic size is taken to be when choosing.
const TYPICAL: usize = 512;

/// A piece of fewer tiles than this spends too much of its time on fetching the weights.
const FEWEST_TILES_DOWN: usize = 12;

/// What a load of weights costs a tile of few rows, counted in elements that are read from the cache.
const LOAD_COST: usize = 4;

/// With less work than this many grains, the usual tiles of few rows are as many as are worth sharing.
const NARROWED_GRAINS: i64 = 2;

/// A tile of one panel reads its weights this many quarters as slowly as a wide one.
const NARROW_QUARTERS: usize = 5;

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
    /// The most tiles that a block has down its rows.
    pub tiles_down: usize,
    /// The most tiles that a block has across its columns.
    pub tiles_across: usize,
    /// How the blocks are shared among the threads.
    pub sharing: Sharing,
    /// Whether blocks that follow each other share their weights, rather than their rows.
    pub shares_weights: bool,
    /// Whether blocks that follow each other take the groups of a convolution in turn, which
    /// share their cache lines and pages.
    pub interleaves: bool,
    /// Whether the odd rounds of a loop take the tiles across from the last to the first.
    pub alternates: bool,
    /// Whether each tile prefetches its share of the weights that come next.
    pub prefetches: bool,
    /// Whether the epilogue is written out for each sum of a tile, rather than looped over them.
    pub concludes_in_registers: bool,
}

/// How a product is shared among the threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// By blocks, which are cut where they are few. Threads get blocks of rows of their own, as long
    /// as each has this many rows. With fewer it is better that they share the rows and divide the weights.
    Blocks { fewest_rows: usize },
    /// By tiles of few rows.
    Tiles,
    /// By parts of the weights that each fill a cache, of which there are so many.
    Caches(usize),
}

impl Blocking {
    /// Into how many blocks so many tiles are cut `down` the rows.
    pub fn blocks_down(&self, problem: &Problem, down: &Size, threads: &Size) -> Size {
        let for_cache = down.ceil_div(self.tiles_down);
        match self.sharing {
            Sharing::Blocks { fewest_rows }
                if problem.matrices.is(1) && self.tiles_down > FEWEST_TILES_DOWN =>
            {
                let most = problem.rows.floor_div(fewest_rows.max(FEWEST_TILES_DOWN * self.tile.rows));
                if most.known_at_most(&for_cache) {
                    for_cache
                } else {
                    for_cache.greater(most.lesser(threads))
                }
            }
            _ => for_cache,
        }
    }

    /// How many workgroups there are, if tiles are so many `vectors` wide.
    pub fn workgroups(
        &self,
        problem: &Problem,
        context: &Context,
        vectors: usize,
        (down, blocks_down): (&Size, &Size),
    ) -> Size {
        let (threads, across) = (context.threads, problem.columns.ceil_div(vectors * context.lanes()));
        let (tiles, loads) =
            (&problem.matrices * down * &across, problem.run_steps() * (problem.runs * vectors));
        let most = |cost: Size| grid::most_workgroups(&tiles, &(&tiles * cost).floor_div(grid::GRAIN));
        match self.sharing {
            Sharing::Blocks { .. } => {
                let blocks = &problem.matrices * blocks_down * across.ceil_div(self.tiles_across);
                grid::for_blocks(threads, &blocks, &tiles, FEWEST_TILES_DOWN)
                    .lesser(most(loads * self.tile.rows))
            }
            Sharing::Tiles => grid::for_tasks(threads, &tiles, &(loads * LOAD_COST)),
            Sharing::Caches(caches) => {
                (Size::from(caches).ceil_div(threads) * threads).lesser(most(loads * LOAD_COST))
            }
        }
    }

    /// The width of a narrower tile for few rows, and the condition under which it pays: where
    /// the usual tiles are too few to keep all the threads busy.
    pub fn narrowing(&self, problem: &Problem, context: &Context) -> Option<(Size, usize)> {
        let (wide, narrow) = (self.tile.vectors, PANEL.div_ceil(context.lanes()));
        let time = |vectors: usize| {
            let tiles = &problem.matrices * problem.columns.ceil_div(vectors * context.lanes());
            tiles.ceil_div(context.threads) * vectors
        };
        let loads = problem.columns.ceil_div(context.lanes()) * problem.run_steps() * problem.runs;
        let is_large =
            (loads * LOAD_COST).fixed().is_some_and(|cost| cost >= NARROWED_GRAINS * grid::GRAIN as i64);
        let applies = !matches!(self.sharing, Sharing::Blocks { .. }) && narrow < wide && is_large;
        applies.then(|| ((time(narrow) * NARROW_QUARTERS).less_than(time(wide) * 4), narrow))
    }

    /// The same blocks, of tiles that are so many `vectors` wide.
    pub fn with_width(self, vectors: usize) -> Self {
        let tiles_across = (self.tiles_across * self.tile.vectors).div_ceil(vectors);
        Self { tile: Tile { vectors, ..self.tile }, tiles_across, ..self }
    }
}

/// The sizes of a product as numbers, on a machine.
struct Work<'a> {
    machine: &'a Machine,
    matrices: usize,
    rows: usize,
    /// How many vectors the columns take.
    vectors: usize,
    /// How many steps each sum takes.
    depth: usize,
    /// The bytes of the left operand that each row adds.
    row_bytes: usize,
    /// The bytes of one matrix of weights.
    weight_bytes: usize,
}

fn typical(size: &Size) -> usize {
    size.fixed().map_or(TYPICAL, |size| size.max(1) as usize)
}

impl<'a> Work<'a> {
    fn new(problem: &Problem, machine: &'a Machine, rows: usize, vectors: usize) -> Self {
        let depth = typical(&problem.run_steps()) * problem.runs;
        let (matrices, row_bytes) = (typical(&problem.matrices), typical(&problem.row_bytes()));
        Self {
            machine,
            matrices,
            rows,
            vectors,
            depth,
            row_bytes,
            weight_bytes: depth * typical(&problem.columns) * 4,
        }
    }
}
