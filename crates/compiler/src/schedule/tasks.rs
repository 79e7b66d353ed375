//! Shares independent tasks among workgroups.

use precast_graph::Value;
use precast_kernel::Builder;
use precast_tensor::Size;

use crate::codegen::{Context, Frame, Launch};
use crate::index;

/// About how many elements a workgroup reads: a few microseconds of work.
pub const GRAIN: usize = 8192;

/// A kernel that computes `root` by running `task` at each index of `shape`. One task reads about
/// `cost` elements, and a workgroup takes a band of neighbouring ones.
pub fn each_task(
    context: &Context,
    (root, name): (impl Into<Option<Value>>, &str),
    shape: &[Size],
    cost: &Size,
    task: impl FnOnce(&mut Frame, &mut Builder, Vec<Size>),
) -> Launch {
    let count: Size = shape.iter().product();
    let band = Size::from(GRAIN).floor_div(cost.greater(1)).lesser(&count).greater(1);
    let grid = [count.ceil_div(&band), 1.into(), 1.into()];
    let (mut frame, mut b) = (Frame::new(context, root.into()), Builder::new(&grid));
    let first = &b.workgroup()[0] * &band;
    b.repeat((&count - &first).lesser(&band), |b, offset| {
        let number = b.index(offset + first, &count);
        task(&mut frame, b, index::unflatten(&number, shape));
    });
    frame.finish(b, name, grid)
}
