//! Products with constant weights on NVIDIA's GPUs, on tensor cores where the types allow. Several slabs of
//! the depth are on their way to shared memory while one is multiplied, and layers of work-items share each.
//!
//! ```text
//! workgroup:  ask for the first slabs of the weights
//!             wait for the kernel before, and ask for the first slabs of the rows
//!             for each slab of the depth
//!                 wait for it, and ask for a later one in the place of the last
//!                 each layer adds its own steps of it to its tiles of sums
//!             the tiles go to shared memory, and from there through the epilogue
//! ```

mod choice;
mod feed;
mod shape;
mod tiles;

use precast_kernel::Builder;
use precast_kernel::collective::{Overlap, Transfer};
use precast_tensor::{DType, Size};

use super::operands::Operands;
use super::sums::Sums;
use crate::backend::gpu::grid::{Written, each_workgroup, sweep};
use crate::choices::Chooser;
use crate::codegen::{Frame, PANEL, Packed};
use crate::machine::TensorCore;
use crate::schedule::panels::Panels;
use feed::Feed;
use shape::Workgroup;
use tiles::Tiles;

/// The bytes that one prefetch is sure to bring.
const PREFETCHED_BYTES: usize = 64;

/// The kernel for `packed` weights: in the order of a tensor core's fragments, or with none in plain panels.
/// `usual_rows` stands for a symbolic number of rows.
pub fn write(
    frame: &mut Frame,
    operands: &Operands,
    (packed, core): (&Packed, Option<TensorCore>),
    usual_rows: usize,
    chooser: &mut Chooser,
) -> Written {
    let (problem, work) = (operands.problem, choice::Work::new(operands, packed, core, usual_rows));
    let shape = work.choose(chooser);
    let is_one_wave = work.workgroups(&shape) <= 2 * operands.context.machine.workers;
    let prefetches = chooser.flag("prefetch", is_one_wave && shape.slabs >= shape.stages);
    let admits_late = chooser.flag("late", false);
    let groups = [
        problem.matrices.clone(),
        problem.rows.ceil_div(shape.height),
        problem.columns.ceil_div(shape.width),
    ];
    each_workgroup(frame, &groups, shape.items(), |frame, b, group, item| {
        let corner = [group[0].clone(), &group[1] * shape.height, &group[2] * shape.width];
        let (shared, weights) =
            (b.shared(DType::I32, shape.shared_words()), Panels::bind(packed, b, frame).array());
        let workgroup = Workgroup { shape, operands, packed, weights, item, corner: &corner, shared };

        let right = Feed::of_weights(b, &workgroup);
        let first = 0..(shape.stages - 1).min(shape.slabs);
        first.clone().for_each(|slab| right.prime(frame, b, slab));
        if prefetches {
            prefetch(b, &workgroup, (&group[1], &groups[1]));
        }
        let left = Feed::of_rows(b, &workgroup);
        b.overlap(Overlap::AwaitEarlier);
        for slab in 0..shape.stages - 1 {
            if first.contains(&slab) {
                left.prime(frame, b, slab);
            }
            b.transfer(Transfer::Commit);
        }
        let mut sums = Sums::new(shape.sums(), operands, item, &corner);
        sums.load_ahead(frame, b);

        let tiles = Tiles::new(b, &workgroup);
        tiles.each_slab(b, |b, slab| {
            b.transfer(Transfer::Await(shape.stages - 2));
            [&right, &left].iter().for_each(|feed| feed.deliver(b, &slab));
            b.barrier();
            [&right, &left].iter().for_each(|feed| feed.advance(frame, b, &slab));
            b.transfer(Transfer::Commit);
            let stage = shape.stage(b, &slab);
            tiles.add(b, &stage);
        });
        if admits_late {
            b.overlap(Overlap::AdmitNext);
        }
        b.barrier();
        tiles.store(b);
        b.barrier();
        sums.conclude(frame, b, shared);
    })
}

/// Brings the weights of a workgroup's columns to the second-level cache, while the kernel before still runs.
/// The workgroups above and below it share that work: it is one of so many.
fn prefetch(b: &mut Builder, workgroup: &Workgroup, (number, count): (&Size, &Size)) {
    let Workgroup { shape, packed, corner: [matrix, _, edge], .. } = workgroup;
    let (each, panel) = (PREFETCHED_BYTES / packed.dtype.bytes(), packed.rows * PANEL);
    let start = (matrix * packed.panels + edge.floor_div(PANEL)) * panel;
    let share = Size::from((shape.width / PANEL * panel).div_ceil(each)).ceil_div(count.greater(1));
    let ((item, items), last) = (workgroup.item.among_all(), packed.bytes / packed.dtype.bytes() - 1);
    sweep(b, &share, (&item, items), 1, |b, line| {
        let offset = (start + (number * &share + &line.first) * each).lesser(last);
        b.prefetch(workgroup.weights, offset, precast_kernel::Cache::L2);
    });
}
