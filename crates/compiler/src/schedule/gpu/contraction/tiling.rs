//! Chooses the shape of a contraction's tiles and workgroups.

use precast_tensor::Size;

use crate::choices::Chooser;
use crate::schedule::contraction::Problem;
use crate::schedule::gpu::grid::{ITEMS, LANES, MOST_SHARED_BYTES};
use crate::schedule::product::Product;

/// The usual number of steps in a slab.
const STEPS: usize = 16;

/// The most rows of a tile, unless tuning finds better. Eight by eight sums, with their operands and
/// addresses, are more than the registers of Intel's GPUs hold.
const ROWS: usize = 4;

/// With fewer workgroups than this, lower ones keep more of a device busy.
const FEW_WORKGROUPS: usize = 16;

/// A workgroup is `across` by `down` work-items, each with a tile of `rows` vectors of `lanes`.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub rows: usize,
    pub lanes: usize,
    pub across: usize,
    pub down: usize,
    /// How many steps of the sum a slab has: a multiple of a vector.
    pub steps: usize,
}

impl Tiling {
    /// A plain product is one of matrices whose weights need no widening. Any other has more to keep
    /// in registers, and its tile is half as wide.
    pub fn new(problem: &Problem, is_plain: bool, chooser: &mut Chooser) -> Self {
        let (mut height, width) = (side(&problem.rows), side(&problem.columns));
        let workgroups = problem.rows.ceil_div(height) * problem.columns.ceil_div(width) * &problem.matrices;
        if workgroups.known_at_most(FEW_WORKGROUPS - 1) {
            height = height.min(32);
        }
        let lanes = chooser.pick("lanes", if is_plain && width > 16 { 8 } else { LANES }, [4, 8, 16]);
        let across = chooser.pick("across", (width / lanes).max(4), [4, 8, 16]);
        let rows = chooser.pick("rows", (height * across / ITEMS).clamp(2, ROWS), [2, 4, 8]);
        let down = chooser.pick("down", (height / rows).min(16), [4, 8, 16]);

        // Equal slabs, so that the last is not mostly padding.
        let equal = |most: usize| match (problem.run_steps() * problem.runs).fixed() {
            Some(steps @ 1..) => {
                (steps as usize).div_ceil((steps as usize).div_ceil(most)).next_multiple_of(LANES)
            }
            _ => most,
        };
        let fits = |steps: &usize| steps * (rows * down + LANES + lanes * across) * 4 <= MOST_SHARED_BYTES;
        // Intel's compiler unrolls a loop of two slabs of floats, and then holds the loads of both in registers.
        let is_pair =
            problem.step == Product::Single && (problem.run_steps() * problem.runs).ceil_div(STEPS).is(2);
        let steps = chooser.pick(
            "steps",
            equal(if is_pair { STEPS / 2 } else { STEPS }),
            [equal(STEPS / 2), equal(STEPS), equal(STEPS * 2)].into_iter().filter(fits),
        );
        Self { rows, lanes, across, down, steps }
    }
}

/// How many rows or columns a workgroup takes. A shorter side wastes less at the edge, but loads more
/// for each product: as much as 16 more positions would cost.
fn side(extent: &Size) -> usize {
    let cost = |side: usize| extent.fixed().map(|extent| (extent as usize).div_ceil(side) * (side + 16));
    [64, 32, 16].into_iter().min_by_key(|&side| cost(side)).expect("there are sides to choose from")
}
