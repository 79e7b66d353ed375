//! Depthwise convolution: neighbouring work-items take neighbouring channels, and each a few
//! positions in a row, which share their inputs and weights.

mod patches;

use super::grid::{LANES, each_item, whole_width};
use crate::choices::Chooser;
use crate::codegen::{Context, Frame, Lanes, Launch};
use crate::fuse::Epilogue;
use crate::schedule::depthwise::Depthwise;

/// As many results as a unit of a wide GPU has in hand at once, at a vector to a work-item.
const RESULTS_PER_UNIT: usize = 4096;

/// The dispatch for a convolution with its epilogue, if each channel is a group of its own.
pub fn schedule(context: &Context, epilogue: &Epilogue, chooser: &mut Chooser) -> Option<Vec<Launch>> {
    let depthwise = Depthwise::new(context, epilogue)?;
    if context.machine.exchanges
        && let Some(launch) = patches::schedule(context, epilogue, depthwise.taps, chooser)
    {
        return Some(vec![launch]);
    }
    let [outer @ .., width, channels] = &context.graph[epilogue.source].ty.shape[..] else { return None };
    // A wide GPU gains more from work-items for all its units than from loads that are shared.
    let results = context.graph[epilogue.source].ty.elements();
    let is_scarce =
        context.machine.is_wide() && results.known_at_most(context.machine.workers * RESULTS_PER_UNIT);
    let most = chooser.pick("positions", if is_scarce { 1 } else { 4 }, [1, 2, 4, 8]);
    let positions = width.fixed().map_or(most, |width| most.min(width as usize));
    let (lanes, mut frame) = (whole_width(channels, LANES), Frame::new(context, Some(epilogue.end())));
    let shape = [outer, &[width.ceil_div(positions), channels.floor_div(lanes)]].concat();

    let written = each_item(&mut frame, &shape, |frame, b, at| {
        let at: Vec<_> =
            at.into_iter().zip(&shape).map(|(coordinate, size)| b.index(coordinate, size)).collect();
        let (row, [tile, vector]) = at.split_last_chunk().expect("a row has tiles and channels");
        // The last tile of a fixed row overlaps the one before it, and stores the same values again.
        let is_whole = width.fixed().is_some();
        let first = match is_whole {
            true => b.index((tile * positions).lesser(width - positions), width - positions + 1),
            false => tile * positions,
        };
        let lanes = Lanes::new(b, channels, vector * lanes, lanes);
        depthwise.tile(frame, b, row, (&first, positions), is_whole, &lanes);
    });
    Some(vec![written.finish(frame, "depthwise")])
}
