//! How a product is cut up for the registers, the caches and the cores.

use precast_artifact::Target;
use precast_tensor::Size;

use super::problem::Problem;
use crate::schedule::tile::Tile;

/// The most rows that one sweep over a panel of weights serves.
const MOST_ROWS: usize = 256;

/// A grid of fewer workgroups than this leaves cores idle while the last ones finish.
const ENOUGH_WORKGROUPS: usize = 16;

/// What a symbolic size is taken to be when choosing.
const TYPICAL: usize = 512;

/// The choices of the contraction schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocking {
    /// The register tile.
    pub tile: Tile,
    /// The most steps that a tile takes before its sums go back to memory.
    pub steps: usize,
    /// The most tiles that a workgroup has down its rows.
    pub tiles_down: usize,
    /// The most tiles that a workgroup has across its columns.
    pub tiles_across: usize,
    /// Whether workgroups that follow each other share their weights, rather than their rows.
    pub shares_weights: bool,
}

fn knob(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |v| v.parse().unwrap())
}

fn typical(size: &Size) -> usize {
    size.fixed().map_or(TYPICAL, |size| size.max(1) as usize)
}

impl Blocking {
    /// For so few rows that the time goes into reading the weights.
    pub fn for_few_rows(problem: &Problem, target: &Target, rows: usize) -> Self {
        let vectors = (typical(&problem.columns) * 4).div_ceil(target.vector_bytes());
        let widest = if target.vector_registers() > 16 { 4 } else { 3 };
        let is_balanced =
            |&width: &usize| vectors.div_ceil(width) % 2 == 0 || vectors / width >= ENOUGH_WORKGROUPS;
        let width = (2..=widest).rfind(is_balanced).unwrap_or(2);
        let tile = Tile { rows, vectors: knob("FEWV", width) };
        Self { tile, steps: 1 << 14, tiles_down: 1, tiles_across: 1, shares_weights: false }
    }

    /// For enough rows that the time goes into arithmetic.
    pub fn for_many_rows(problem: &Problem, target: &Target) -> Self {
        let vectors = (&problem.columns * 4).ceil_div(target.vector_bytes());
        let mut tile = Tile::best(target, problem.step, &problem.rows, &vectors);
        tile = Tile { rows: knob("TR", tile.rows), vectors: knob("TV", tile.vectors) };
        let steps = knob("KC", if target.vector_registers() > 16 { 768 } else { 384 });
        let (rows, row_bytes, cache) =
            (typical(&problem.rows), typical(&problem.row_bytes()), target.l2_bytes());
        let (down, across) = (rows.div_ceil(tile.rows), typical(&vectors).div_ceil(tile.vectors));
        let weight_bytes = typical(&problem.run_steps()) * problem.runs * typical(&problem.columns) * 4;
        let wanted = knob("WG", ENOUGH_WORKGROUPS).div_ceil(typical(&problem.matrices));

        // Weights that stay in the cache are swept whole, by a few rows at a time, so that each
        // core reads and writes one run of rows.
        if weight_bytes <= cache / knob("SMALLW", 4) && down >= wanted {
            let tiles_down = (down / wanted).min(knob("SMALLT", 8)).max(1);
            return Self { tile, steps, tiles_down, tiles_across: across, shares_weights: false };
        }
        // Rows too long to stay in the cache are read once for several tiles across.
        let fitting = cache * 3 / 4 / row_bytes;
        let (most_rows, tiles_across) = match fitting >= rows.min(MOST_ROWS / 2) {
            true => (fitting.min(knob("MC", MOST_ROWS)), 1),
            false => (knob("MC", MOST_ROWS), (across / 4).clamp(1, knob("NC", 4))),
        };
        let for_cores = wanted.div_ceil(across.div_ceil(tiles_across)).min(down / 12);
        let blocks = match rows.div_ceil(most_rows).max(for_cores) {
            odd @ 3.. if across % 2 == 1 => odd.next_multiple_of(2),
            blocks => blocks,
        };
        let shares_weights = knob("SW", (rows <= fitting && weight_bytes > rows * row_bytes).into()) == 1;
        Self { tile, steps, tiles_down: down.div_ceil(blocks), tiles_across, shares_weights }
    }
}
