//! Shares independent tasks among workgroups.

use precast_graph::Value;
use precast_kernel::Builder;
use precast_tensor::Size;

use crate::codegen::{Context, Frame, Launch, grid};
use crate::index;

/// A kernel that computes `root` by running `task` at each index of `shape`. One task reads about
/// `cost` elements, and a workgroup takes a run of neighbouring ones.
pub fn each_task(
    context: &Context,
    (root, name): (impl Into<Option<Value>>, &str),
    shape: &[Size],
    cost: &Size,
    task: impl FnOnce(&mut Frame, &mut Builder, Vec<Size>),
) -> Launch {
    let (mut frame, count) = (Frame::new(context, root.into()), shape.iter().product());
    let (mut b, workgroup) = frame.start(grid::for_tasks(context.threads, &count, cost));
    workgroup.each_task(&mut b, &count, |b, number| task(&mut frame, b, index::unflatten(&number, shape)));
    frame.finish(b, name, workgroup.grid)
}
