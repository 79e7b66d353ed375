//! Depthwise convolution: vectors run along the channels, and a tile is a few positions in a row.

use precast_kernel::Builder;
use precast_tensor::Size;

use super::tile::Cover;
use crate::codegen::{Context, Frame, Lanes, Launch};
use crate::fuse::Epilogue;
use crate::index;
use crate::schedule::depthwise::Depthwise;

/// The most positions in a tile: enough to hide the latency of a multiply-add.
const POSITIONS: usize = 8;

/// About how many vector multiply-adds a workgroup does.
const GRAIN: usize = 8192;

/// The dispatch for a convolution with its epilogue, if each channel is a group of its own.
pub fn schedule(context: &Context, epilogue: &Epilogue) -> Option<Vec<Launch>> {
    let depthwise = Depthwise::new(context, epilogue)?;
    let [outer @ .., width, channels] = &context.graph[epilogue.source].ty.shape[..] else { return None };

    // Where the width is symbolic, the last tile of a row repeats its last position.
    let cover = width.fixed().map(|_| Cover::new(width, POSITIONS, 1..=usize::MAX));
    let tiles_in_row = cover.as_ref().map_or(width.ceil_div(POSITIONS), |cover| cover.tiles.clone());
    let tiles = outer.iter().product::<Size>() * &tiles_in_row;
    let work = channels.ceil_div(context.lanes()) * depthwise.taps.iter().product::<Size>() * POSITIONS;
    let band = Size::from(GRAIN).floor_div(work.greater(1)).greater(1);
    let grid = [tiles.ceil_div(&band), 1.into(), 1.into()];

    let (mut frame, mut b) = (Frame::new(context, Some(epilogue.end())), Builder::new(&grid));
    let first = &b.workgroup()[0] * &band;
    b.repeat((&tiles - &first).lesser(&band), |b, tile| {
        let tile = b.index(tile + first, &tiles);
        let at = index::unflatten(&tile, &[outer, std::slice::from_ref(&tiles_in_row)].concat());
        let sizes = outer.iter().chain([&tiles_in_row]);
        let mut at: Vec<Size> =
            at.into_iter().zip(sizes).map(|(coordinate, size)| b.index(coordinate, size)).collect();
        let tile = at.pop().expect("a row has tiles");
        let mut sweep = |b: &mut Builder, first: &Size, count: usize, is_whole: bool| {
            Lanes::sweep(b, channels, (&0.into(), channels), context.lanes(), |b, lanes| {
                depthwise.tile(&mut frame, b, &at, (first, count), is_whole, lanes);
            });
        };
        match &cover {
            Some(cover) if depthwise.margins.is_some() => {
                cover.specialise_ends(b, &tile, |b, first, count| sweep(b, first, count, true));
            }
            Some(cover) => {
                let (first, count) = cover.place(b, &tile);
                cover.specialise(b, &count, |b, count| sweep(b, &first, count, true));
            }
            None => {
                let is_whole = b.size_less(&tile * POSITIONS + (POSITIONS - 1), width);
                b.branch(is_whole, |b, is_whole| sweep(b, &(&tile * POSITIONS), POSITIONS, is_whole));
            }
        }
    });
    Some(vec![frame.finish(b, "depthwise", grid)])
}
