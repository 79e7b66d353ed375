//! How a product is cut up for the registers, the caches and the cores.

mod few_rows;
mod many_rows;

use precast_tensor::Size;

use crate::backend::cpu::tile::Tile;
use crate::machine::Machine;
use crate::schedule::problem::Problem;

/// What a symbolic size is taken to be when choosing.
const TYPICAL: usize = 512;

/// Less work than this many vector multiply-adds is not worth waking another core for.
const LEAST_WORK: usize = 4096;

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
