//! The blocking of a product whose time goes into arithmetic.

use super::{Blocking, Sharing, Work, typical};
use crate::backend::cpu::tile::{LONGEST_SLAB, Tile};
use crate::choices::Chooser;
use crate::machine::Machine;
use crate::schedule::problem::Problem;

/// Small weights are swept by blocks of rows, where there are tiles for this many blocks.
const FEWEST_SWEEPS: usize = 16;

/// The most rows that one pass over a panel of weights serves.
const MOST_ROWS: usize = 256;

/// The most tiles in a block along the side that it does not cover whole.
const MOST_TILES_ASIDE: usize = 4;

/// The steps of a slab, whose weights stay in the second-level cache while the tiles pass over them.
const SLAB_STEPS: usize = 384;

/// With up to this many rows, large weights come from memory as fast as it can go. Slabs that fit
/// the first-level cache then leave its few outstanding misses to the prefetches.
const MOST_STARVED_ROWS: usize = 64;
const STARVED_SLAB_STEPS: usize = 128;

/// From this many steps, unrolling them gains more than its code costs.
const DEEP: usize = 128;

/// With up to this many steps, a tile spends much of its time on its epilogue.
const SHALLOW: usize = 48;

impl Blocking {
    /// For enough rows that the time goes into arithmetic.
    pub fn for_many_rows(
        problem: &Problem,
        machine: &Machine,
        is_packed: bool,
        chooser: &mut Chooser,
    ) -> Self {
        let vectors = (&problem.columns * 4).ceil_div(machine.vector_bytes());
        let tile = Tile::choose(machine, problem.step, &problem.rows, &vectors, chooser);
        let work = Work::new(problem, machine, typical(&problem.rows), typical(&vectors));
        let (down, cache) = (work.rows.div_ceil(tile.rows), machine.l2_bytes);

        // Weights that take a small part of the cache are swept whole, by a few rows at a time, so
        // that each core reads and writes one run of rows. Those that are not packed would be staged for each sweep.
        let fewest = FEWEST_SWEEPS.div_ceil(work.matrices);
        let sweeps = chooser.flag("sweeps", is_packed && work.weight_bytes <= cache / 8 && down >= fewest);
        let (blocks_down, tiles_across) = match sweeps {
            true => (
                down.div_ceil((down / fewest).clamp(1, MOST_TILES_ASIDE)),
                work.vectors.div_ceil(tile.vectors),
            ),
            false => work.blocks(tile, chooser),
        };
        let tiles_down = down.div_ceil(blocks_down);
        let is_starved = work.rows <= MOST_STARVED_ROWS && work.weight_bytes > cache;
        let weights_are_larger =
            work.rows <= work.cached_rows() && work.weight_bytes > work.rows * work.row_bytes;
        Self {
            tile,
            steps: chooser.pick(
                "steps",
                if is_starved { STARVED_SLAB_STEPS } else { SLAB_STEPS },
                [STARVED_SLAB_STEPS, 256, SLAB_STEPS, LONGEST_SLAB],
            ),
            block: LONGEST_SLAB,
            unroll: chooser.pick("unroll", if work.depth >= DEEP { 4 } else { 1 }, [1, 4]),
            tiles_down: chooser.pick(
                "tiles_down",
                tiles_down,
                [tiles_down.div_ceil(2), (tiles_down * 2).min(down)],
            ),
            tiles_across,
            sharing: Sharing::Blocks { fewest_rows: work.weight_bytes / (2 * work.row_bytes) },
            shares_weights: chooser.flag("shares_weights", weights_are_larger),
            interleaves: problem.is_grouped()
                && chooser.flag("interleaves", work.weight_bytes * work.matrices <= cache / 2),
            alternates: false,
            prefetches: chooser.flag("prefetches", !sweeps),
            concludes_in_registers: chooser
                .flag("concludes_in_registers", problem.rows.fixed().is_some() && work.depth <= SHALLOW),
        }
    }
}

impl Work<'_> {
    /// How many rows stay in the cache, with a quarter of it left for the weights that pass through.
    fn cached_rows(&self) -> usize {
        self.machine.l2_bytes * 3 / 4 / self.row_bytes
    }

    /// Into how many blocks the rows are cut, and how many tiles across each workgroup has, where the
    /// weights pass by rows that stay in the cache.
    fn blocks(&self, tile: Tile, chooser: &mut Chooser) -> (usize, usize) {
        let across = self.vectors.div_ceil(tile.vectors);
        let (usual_across, block_rows) = match self.cached_rows() >= self.rows.min(MOST_ROWS / 2) {
            true => (1, self.cached_rows().min(MOST_ROWS)),
            // Rows too long to stay in the cache are read once for several tiles across.
            false => ((across / MOST_TILES_ASIDE).clamp(1, MOST_TILES_ASIDE), MOST_ROWS),
        };
        let tiles_across = chooser.pick("tiles_across", usual_across, [1, 2, MOST_TILES_ASIDE]);
        (self.rows.div_ceil(block_rows), tiles_across)
    }
}
