//! Schedules for GPUs, whose workgroups are many work-items with some memory on chip between them.

mod attention;
mod border;
mod contraction;
mod depthwise;
mod grid;
mod map;
mod rows;
mod scan;
mod scatter;
mod slab;
mod sort;
mod team;
mod tile;

use precast_graph::{Op, Value};

use super::{Context, Launch, Temporaries, with_choices};
use crate::fuse::Group;
use crate::storage::Storage;
pub use border::schedule as border;
pub use scatter::update;

/// The dispatches of a group, unless it is left to the generic lowering.
pub fn schedule(context: &Context, group: &Group, temporaries: Temporaries) -> Option<Vec<Launch>> {
    match context.graph[group.root].op {
        Op::Scan(combine, axis) => Some(vec![scan::scan(context, group.root, combine, axis)]),
        Op::Compact => Some(vec![scan::compact(context, group.root)]),
        Op::Sort { descending } => {
            context.target.units.map(|_| sort::schedule(context, group.root, descending, temporaries))
        }
        _ => product(context, group),
    }
}

/// The dispatches of a group that has a product, if tiles take it.
fn product(context: &Context, group: &Group) -> Option<Vec<Launch>> {
    with_choices(context, group, |epilogue, chooser| {
        // Too little work for the tiles to fill a device is better done an element at a time.
        let is_tiled = chooser.flag("tiled", true);
        match &group.attention {
            Some(attention) => Some(attention::schedule(context, attention, epilogue, is_tiled, chooser)),
            None if is_tiled => depthwise::schedule(context, epilogue, chooser)
                .or_else(|| contraction::schedule(context, epilogue, chooser)),
            None => Some(vec![compute(context, group.root, Some(group.root), context.storage(group.root))]),
        }
    })
}

/// Computes any `value` into `destination`. With no `root`, it is stored already and is copied.
pub fn compute(context: &Context, value: Value, root: Option<Value>, destination: &Storage) -> Launch {
    root.and_then(|root| rows::schedule(context, root, destination))
        .unwrap_or_else(|| map::schedule(context, value, root, destination))
}
