//! Products on NVIDIA's GPUs, on tensor cores where the types allow. Several slabs of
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

use std::ops::RangeInclusive;

use precast_kernel::collective::{Overlap, Transfer};
use precast_kernel::{Builder, Cache};
use precast_tensor::{DType, Size};

pub use self::shape::Right;
use super::operands::Operands;
use super::parts::Parts;
use super::sums::Sums;
use crate::backend::gpu::grid::{PREFETCHED_BYTES, each_workgroup, sweep};
use crate::choices::Chooser;
use crate::codegen::{Frame, Launch, PANEL, Temporaries};
use feed::Feed;
use shape::Workgroup;
use tiles::Tiles;

/// The dispatches for some range of `rows`, shaped for `usual_rows` unless their number is fixed.
pub fn schedule(
    operands: &Operands,
    right: Right,
    (rows, usual_rows): (RangeInclusive<usize>, usize),
    name: &str,
    temporaries: Temporaries,
    chooser: &mut Chooser,
) -> Vec<Launch> {
    let (problem, work) = (operands.problem, choice::Work::new(operands, right, usual_rows));
    let (shape, is_packed) = (work.choose(chooser), !matches!(right, Right::Computed(_)));
    let is_one_wave = work.workgroups(&shape) <= 2 * operands.context.machine.workers;
    let prefetches =
        is_packed && chooser.flag("prefetch", is_one_wave && shape.slabs >= shape.stages && shape.parts == 1);
    let admits_late = chooser.flag("late", false);
    let parts = (shape.parts > 1).then(|| Parts::new(operands, shape.parts, *rows.end(), temporaries));

    let mut frame = Frame::new(operands.context, Some(operands.epilogue.end()));
    let (down, across) = (problem.rows.ceil_div(shape.height), problem.columns.ceil_div(shape.width));
    let groups = [problem.matrices.clone(), down, across, shape.parts.into()];
    let written = each_workgroup(&mut frame, &groups, shape.items(), |frame, b, group, item| {
        let corner = [group[0].clone(), &group[1] * shape.height, &group[2] * shape.width];
        let (shared, weights) = (b.shared(DType::I32, shape.shared_words()), operands.bind(frame, b));
        let workgroup =
            Workgroup { shape, operands, weights, item, corner: &corner, part: &group[3], shared };

        // Only packed weights are sure to be there before the kernel before has ended.
        let feeds = [Feed::of_right(b, &workgroup), Feed::of_rows(b, &workgroup)];
        let (early, late) = feeds.split_at(is_packed.into());
        let first = 0..(shape.stages - 1).min(shape.slabs);
        first.clone().for_each(|slab| early.iter().for_each(|feed| feed.prime(frame, b, slab)));
        if prefetches {
            prefetch(b, &workgroup, (&group[1], &groups[1]));
        }
        b.overlap(Overlap::AwaitEarlier);
        for slab in 0..shape.stages - 1 {
            late.iter().filter(|_| first.contains(&slab)).for_each(|feed| feed.prime(frame, b, slab));
            b.transfer(Transfer::Commit);
        }
        let mut sums = Sums::new(shape.sums(), operands, item, &corner);
        if parts.is_none() {
            sums.load_ahead(frame, b);
        }

        let tiles = Tiles::new(b, &workgroup);
        tiles.each_slab(b, |b, slab| {
            b.transfer(Transfer::Await(shape.stages - 2));
            feeds.iter().for_each(|feed| feed.deliver(b, &slab));
            b.barrier();
            feeds.iter().for_each(|feed| feed.advance(frame, b, &slab));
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
        match &parts {
            Some(parts) => sums.leave(frame, b, shared, (parts, &group[3])),
            None => sums.conclude(frame, b, shared),
        }
    });
    let name = if right.core().is_some() { format!("{name}_cores") } else { name.into() };
    [written.finish(frame, &name)].into_iter().chain(parts.map(|parts| parts.join())).collect()
}

/// Brings the weights of a workgroup's columns to the second-level cache, while the kernel before still runs.
/// The workgroups above and below it share that work: it is one of so many.
fn prefetch(b: &mut Builder, workgroup: &Workgroup, (number, count): (&Size, &Size)) {
    let (Workgroup { shape, corner: [matrix, _, edge], .. }, (packed, weights)) =
        (workgroup, workgroup.packed());
    let (each, panel) = (PREFETCHED_BYTES / packed.dtype.bytes(), packed.rows * PANEL);
    let start = (matrix * packed.panels + edge.floor_div(PANEL)) * panel;
    let share = Size::from((shape.width / PANEL * panel).div_ceil(each)).ceil_div(count.greater(1));
    let ((item, items), last) = (workgroup.item.among_all(), packed.bytes / packed.dtype.bytes() - 1);
    sweep(b, &share, (&item, items), 1, |b, line| {
        b.prefetch(weights, (start + (number * &share + &line.first) * each).lesser(last), Cache::L2);
    });
}
