//! The blocking of a product whose time goes into reading its weights.

use super::{Blocking, Sharing, Work, typical};
use crate::backend::cpu::tile::Tile;
use crate::choices::Chooser;
use crate::codegen::Context;
use crate::codegen::summation::PRODUCT_BLOCK;
use crate::schedule::problem::Problem;

/// A loop turns back over weights that fill up to this many caches. Beyond that, too few are met again.
const MOST_CACHES_REVISITED: usize = 16;

/// The widest tile of few rows, in vectors, and in bytes where it turns back.
const MOST_STREAMS: usize = 8;
const MOST_REVISITED_BYTES: usize = 256;

/// What a step costs beside its loads of weights, counted in such loads.
const STEP_OVERHEAD: usize = 2;

/// The numbers of threads that the usual tile is chosen for. More of them may get a narrower one.
const FEW_THREADS: [usize; 3] = [1, 2, 4];

/// So many steps that the weights of a tile of few rows are nearly always read in one stream.
const WHOLE_DEPTH: usize = 1 << 14;

impl Blocking {
    /// For so few rows that the time goes into reading the weights. Each vector of a tile is a
    /// stream of its own, and a core reads faster from many than from few.
    pub fn for_few_rows(
        problem: &Problem,
        context: &Context,
        is_packed: bool,
        most: usize,
        chooser: &mut Chooser,
    ) -> Self {
        let (machine, rows) =
            (context.machine, problem.rows.fixed().map_or(most, |rows| rows.max(1) as usize));
        let work = Work::new(problem, machine, rows, typical(&problem.columns).div_ceil(machine.lanes));
        let loads = work.vectors * work.depth;
        let caches = (loads * machine.vector_bytes() * work.matrices).div_ceil(machine.l2_bytes);

        // A loop reads the same weights again. Going back the way that it came, a core meets first
        // those that are still in its cache, where going round again would find none.
        let alternates =
            chooser.flag("alternates", context.round.is_some() && caches <= MOST_CACHES_REVISITED);
        // Each vector takes a register for its weights and one for each row. A step needs two more.
        let widths = 1..=((machine.registers - 2) / (rows + 1)).min(MOST_STREAMS);
        let suits = |width: &usize| !alternates || width * machine.vector_bytes() <= MOST_REVISITED_BYTES;
        let fastest = widths
            .clone()
            .filter(suits)
            .min_by(|&a, &b| work.streaming_time(a).total_cmp(&work.streaming_time(b)));
        let knob = if rows == 1 && problem.rows.fixed().is_none() { "lone_vectors" } else { "few_vectors" };
        let tile = Tile { rows, vectors: chooser.pick(knob, fastest.unwrap_or(1), widths) };

        // One block holds all the tiles, unless their sums would have to be kept from slab to slab.
        let is_one_block = alternates || is_packed && work.depth <= WHOLE_DEPTH;
        Self {
            tile,
            steps: WHOLE_DEPTH,
            // The end of each block interrupts the streams, and packed weights come in long ones.
            block: if is_packed { 3 * PRODUCT_BLOCK } else { PRODUCT_BLOCK },
            unroll: 1,
            tiles_down: 1,
            tiles_across: if is_one_block { work.vectors.div_ceil(tile.vectors) } else { 1 },
            // Each workgroup of a loop has a cacheful of weights to turn back over.
            sharing: if alternates { Sharing::Caches(caches) } else { Sharing::Tiles },
            shares_weights: false,
            interleaves: false,
            alternates,
            prefetches: chooser.flag("few_prefetches", false),
            concludes_in_registers: false,
        }
    }
}

impl Work<'_> {
    /// The time of the busiest thread for a step of all its tiles of few rows, if they are `width` wide,
    /// relative to its fair share and summed over some numbers of threads.
    fn streaming_time(&self, width: usize) -> f64 {
        let tiles: usize =
            FEW_THREADS.map(|threads| self.vectors.div_ceil(width).next_multiple_of(threads)).iter().sum();
        (tiles * width.min(self.vectors) * (width + STEP_OVERHEAD)) as f64 / width as f64
    }
}
