//! Schedules for GPUs, whose workgroups are many work-items with some memory on chip between them.

mod attention;
mod contraction;
mod depthwise;
mod grid;
mod map;
mod rows;
mod team;
mod tile;

use precast_graph::Value;

use super::{Context, Launch, with_choices};
use crate::fuse::Group;
use crate::storage::Storage;
pub use grid::{ITEMS, sweep};

/// The dispatches of a group that has a product, if tiles take it.
pub fn schedule(context: &Context, group: &Group) -> Option<Vec<Launch>> {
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
