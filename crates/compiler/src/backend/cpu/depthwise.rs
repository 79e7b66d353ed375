//! Depthwise convolution: vectors run along the channels, and a tile is a few positions in a row.

use precast_kernel::Builder;
use precast_tensor::Size;

use super::tile::Cover;
use crate::codegen::grid::{self, Span};
use crate::codegen::{Context, Frame, Lanes, Launch};
use crate::fuse::Epilogue;
use crate::index;
use crate::schedule::depthwise::Depthwise;

/// The most positions in a tile: enough to hide the latency of a multiply-add.
const POSITIONS: usize = 8;

/// From this many channels, those of one tile may be shared among workgroups, a cache line at a time.
const MANY_CHANNELS: usize = 128;
const LINE_BYTES: usize = 64;

/// The dispatch for a convolution with its epilogue, if each channel is a group of its own.
pub fn schedule(context: &Context, epilogue: &Epilogue) -> Option<Vec<Launch>> {
    let depthwise = Depthwise::new(context, epilogue)?;
    let [outer @ .., width, channels] = &context.graph[epilogue.source].ty.shape[..] else { return None };

    // Where the width is symbolic, the last tile of a row repeats its last position.
    let cover = width.fixed().map(|_| Cover::new(width, POSITIONS, 1..=usize::MAX));
    let tiles_in_row = cover.as_ref().map_or(width.ceil_div(POSITIONS), |cover| cover.tiles.clone());
    let tiles = outer.iter().product::<Size>() * &tiles_in_row;
    let line = LINE_BYTES / context.storage(epilogue.end()).dtype.bytes().min(4);
    let is_wide = Size::from(MANY_CHANNELS).known_at_most(channels);
    let lines = if is_wide { channels.ceil_div(line) } else { 1.into() };
    // Each tap costs a load and a multiply-add.
    let work = channels.ceil_div(context.lanes()) * depthwise.taps.iter().product::<Size>() * (2 * POSITIONS);

    let mut frame = Frame::new(context, Some(epilogue.end()));
    let (mut b, workgroup) =
        frame.start(grid::for_tasks(context.threads, &(&tiles * &lines), &work.floor_div(&lines)));
    let mut compute = |b: &mut Builder, tile: Size, (start, span): (Size, Size)| {
        let at = index::unflatten(&tile, &[outer, std::slice::from_ref(&tiles_in_row)].concat());
        let sizes = outer.iter().chain([&tiles_in_row]);
        let mut at: Vec<Size> =
            at.into_iter().zip(sizes).map(|(coordinate, size)| b.index(coordinate, size)).collect();
        let tile = at.pop().expect("a row has tiles");
        let mut sweep = |b: &mut Builder, first: &Size, count: usize, is_whole: bool| {
            Lanes::sweep(b, channels, (&start, &span), context.lanes(), |b, lanes| {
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
    };
    match is_wide {
        true => workgroup.each_block(&mut b, &tiles, |b, tile, part| {
            let Span { first, count } = part.of(b, &lines, &lines);
            let (start, lanes) = (first * line, context.lanes());
            let span = match channels.modulo(lanes).is(0) {
                true => (channels - &start).floor_div(lanes).lesser(count * (line / lanes)) * lanes,
                false => (channels - &start).lesser(count * line),
            };
            compute(b, tile, (start, span));
        }),
        false => {
            workgroup.each_task(&mut b, &tiles, |b, tile| compute(b, tile, (0.into(), channels.clone())))
        }
    }
    Some(vec![frame.finish(b, "depthwise", workgroup.grid)])
}
