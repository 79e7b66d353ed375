//! Decision trees, with a work-item for each row.

use precast_graph::{Forest, Value};

use super::grid::each_item;
use crate::codegen::{Context, Frame, Launch};
use crate::schedule::forest::Walk;

/// The dispatch for the forest `root`.
pub fn schedule(context: &Context, root: Value, forest: &Forest) -> Launch {
    let (walk, mut frame) = (Walk::new(context, root, forest), Frame::new(context, Some(root)));
    let rows = &context.graph[root].ty.shape[..1];
    let written = each_item(&mut frame, rows, |frame, b, row| walk.write(frame, b, row[0].clone(), 1));
    written.finish(frame, "forest")
}
