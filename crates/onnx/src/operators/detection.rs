//! The operators on boxes that object detectors use.

use precast_graph::{Binary, Builder, Combine, Coordinate, Unary, Value, bail, ensure};
use precast_tensor::{DType, Range, Size};

use super::constants::positions;
use super::sampling::{Sampler, linear_taps};
use super::windows::per_axis;
use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("MaxRoiPool", 1, max_roi_pool),
    one("NonMaxSuppression", 10, non_max_suppression),
    one("RoiAlign", 10, roi_align),
];

/// Whether any element is true along these axes, which go.
fn any(g: &mut Builder, flags: Value, axes: &[usize]) -> Result<Value> {
    let any = g.reduce(Combine::Max, flags, axes)?;
    g.remove_axes(any, axes)
}

/// Every class of every image takes its best remaining box in each round of one loop.
fn non_max_suppression(node: &Node, g: &mut Builder) -> Result<Value> {
    let (boxes, scores) = (node.input(0)?, node.input(1)?);
    let [batch, classes, count] = &g.shape(scores)[..] else { bail!("its scores need three axes") };
    let message = "the boxes have a size of {left} where {right} is needed";
    let boxes = g.respell(boxes, &[batch.clone(), count.clone(), 4.into()], message)?;
    let [limit, most_overlap, least_score] = [2, 3, 4].map(|number| {
        let given = node.optional(number).filter(|&value| !g.ty(value).elements().is(0));
        given.map(|value| g.reshape(value, &[])).transpose()
    });
    let limit = limit?.map_or(Ok(Size::from(0)), |limit| g.size(limit))?;
    let most_overlap = most_overlap?.map_or_else(|| g.scalar(g.dtype(boxes), 0), Ok)?;
    let most_overlap = g.guard_range(most_overlap, 0, 1, "its threshold of overlap must be from 0 to 1")?;

    // Most boxes reach the threshold in no class, and are dropped before the sort.
    let (candidates, passes) = match least_score? {
        Some(least) => {
            let passes = g.less(least, scores)?;
            let is_candidate = any(g, passes, &[0, 1])?;
            (g.true_positions(is_candidate)?, passes)
        }
        None => (g.iota(count)?, g.full(DType::Bool, &g.shape(scores), 1)?),
    };
    let scores = g.take(scores, 2, candidates)?;
    let order = g.sort(scores, true)?;
    let (numbers, shape) = (g.take(candidates, 0, order)?, g.shape(order));
    let boxes_at = |g: &mut Builder, numbers| {
        let (shape, numbers) = ([g.shape(numbers), vec![4.into()]].concat(), g.unsqueeze(numbers, 3)?);
        let at = [Coordinate::Axis(0), Coordinate::Operand(0), Coordinate::Axis(3)];
        let boxes = g.gather(boxes, &at, &[numbers], &shape)?;
        g.box_extents(boxes, node.flag("center_point_box", false)?)
    };
    let (ranked, remaining) = (boxes_at(g, numbers)?, g.take_along(passes, 2, numbers)?);
    let initial = [any(g, remaining, &[0, 1, 2])?, remaining, g.full(DType::Bool, &shape, 0)?];
    let results = g.repeat(limit.lesser(&shape[2]), true, &initial, |g, _, carried| -> Result<_> {
        let (remaining, ranks) = (carried[1], positions(g, order, 2)?);
        let open = g.select(remaining, ranks, &shape[2] - 1)?;
        let best = g.reduce(Combine::Min, open, &[2])?;
        let (is_best, chosen) = (g.equal(ranks, best)?, g.take_along(numbers, 2, best)?);
        let (is_taken, chosen) = (g.and(is_best, remaining)?, boxes_at(g, chosen)?);
        let overlap = g.overlap(ranked, chosen)?;
        let is_covered = g.less(most_overlap, overlap)?;
        let goes = g.or(is_best, is_covered)?;
        let remaining = g.select(goes, 0, remaining)?;
        Ok(vec![any(g, remaining, &[0, 1, 2])?, remaining, g.or(carried[2], is_taken)?])
    })?;

    let (taken, numbers) = (g.along(results[2], 0, 1)?, g.along(numbers, 0, 1)?);
    let taken = g.true_positions(taken)?;
    let rows = g.divide(taken, &shape[2])?;
    let columns =
        [g.divide(rows, classes)?, g.binary(Binary::Rem, rows, classes)?, g.take(numbers, 0, taken)?];
    g.stack(&columns, 1)
}

/// Regions are pooled over `[regions, channels, bins.., samples..]`, with two axes of each kind.
const RANK: usize = 6;
const SAMPLE_AXES: [usize; 2] = [4, 5];
const REGION_AND_CHANNEL: [Coordinate; 2] = [Coordinate::Operand(0), Coordinate::Axis(1)];

/// One number of each region.
fn column(g: &mut Builder, regions: Value, number: usize) -> Result<Value> {
    ensure!(g.rank(regions) == 2, "its regions {} need two axes", g.ty(regions));
    let column = g.slice_axis(regions, 1, number, 1)?;
    g.along(column, 0, RANK)
}

/// The numbers from 0 up to `count` along an axis.
fn counting(g: &mut Builder, dtype: DType, count: impl Into<Size>, axis: usize) -> Result<Value> {
    let numbers = g.iota(count)?;
    let numbers = g.cast(numbers, dtype)?;
    g.along(numbers, axis, RANK)
}

/// The greatest of some counts, as the size of an axis that has room for each of them.
fn room_for(g: &mut Builder, counts: Value) -> Result<Size> {
    let counts = g.cast(counts, DType::I64)?;
    let most = g.reduce(Combine::Max, counts, &(0..RANK).collect::<Vec<_>>())?;
    let most = g.max(most, 1)?;
    g.bind(most, Range::Extent)
}

fn roi_align(node: &Node, g: &mut Builder) -> Result<Value> {
    let (image, regions, dtype) = (node.input(0)?, node.input(1)?, g.dtype(node.input(0)?));
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let centred = node.choice("coordinate_transformation_mode", &modes)? && node.version >= 16;
    let regions = g.mul_add(regions, node.float("spatial_scale", 1.0)?, if centred { -0.5 } else { 0.0 })?;
    let mut shape = vec![Size::from(1); RANK];
    (shape[0], shape[1]) = (g.axis_size(regions, 0)?, g.axis_size(image, 1)?);
    let (mut axes, mut is_sample, mut total) = (Vec::new(), g.scalar(DType::Bool, 1)?, g.scalar(dtype, 1)?);
    for (n, name) in ["output_height", "output_width"].into_iter().enumerate() {
        let (start, end, bins) =
            (column(g, regions, 1 - n)?, column(g, regions, 3 - n)?, node.count(name)?.unwrap_or(1));
        let length = g.minus(end, start)?;
        let length = if centred { length } else { g.max(length, 1)? };
        let bin = g.divide(length, bins)?;
        let (count, room) = match node.int("sampling_ratio", 0)? {
            ratio @ 1.. => (g.scalar(dtype, ratio)?, ratio.into()),
            _ => g.unary(Unary::Ceil, bin).and_then(|count| Ok((count, room_for(g, count)?)))?,
        };
        let (bin_numbers, samples) = (counting(g, dtype, bins, 2 + n)?, counting(g, dtype, &room, 4 + n)?);
        (shape[2 + n], shape[4 + n]) = (bins.into(), room);
        let (corner, middles) = (g.mul_add(bin_numbers, bin, start)?, g.plus(samples, 0.5)?);
        let offsets = g.times(middles, bin)?;
        let offsets = g.divide(offsets, count)?;
        let position = g.plus(corner, offsets)?;

        // Up to one pixel outside the image its edge goes on, and further out there are zeros.
        let size = g.axis_size(image, 2 + n)?;
        let (near, inside) = (g.clamp(position, -1, &size)?, g.clamp(position, 0, size - 1)?);
        let is_near = g.equal(near, position)?;
        let position = g.select(is_near, inside, -2)?;
        axes.push(linear_taps(g, position)?);
        let (is_counted, count) = (g.less(samples, count)?, g.max(count, 0)?);
        (is_sample, total) = (g.and(is_sample, is_counted)?, g.times(total, count)?);
    }
    let images = g.natural_indices(node.input(2)?)?;
    let images = g.along(images, 0, RANK)?;
    let sampler = Sampler { image, leading: &REGION_AND_CHANNEL, indices: &[images], shape: &shape };
    let combine = node.choice("mode", &[("avg", Combine::Sum), ("max", Combine::Max)])?;
    let (samples, identity) =
        (sampler.blend(g, &axes, combine.binary())?, g.constant(combine.identity(dtype)));
    let samples = g.select(is_sample, samples, identity)?;
    let pooled = g.reduce(combine, samples, &SAMPLE_AXES)?;
    let (is_empty, pooled) =
        (g.equal(total, 0)?, if combine == Combine::Sum { g.divide(pooled, total)? } else { pooled });
    let pooled = g.select(is_empty, 0, pooled)?;
    g.remove_axes(pooled, &SAMPLE_AXES)
}

/// The nearest whole number, with ties away from zero.
fn round_outwards(g: &mut Builder, x: Value) -> Result<Value> {
    let (is_negative, lower, higher) = (g.less(x, 0)?, g.minus(x, 0.5)?, g.plus(x, 0.5)?);
    let (lower, higher) = (g.unary(Unary::Ceil, lower)?, g.unary(Unary::Floor, higher)?);
    g.select(is_negative, lower, higher)
}

fn max_roi_pool(node: &Node, g: &mut Builder) -> Result<Value> {
    let (image, regions, dtype) = (node.input(0)?, node.input(1)?, g.dtype(node.input(0)?));
    node.required("pooled_shape", Node::ints)?;
    let corners = g.times(regions, node.float("spatial_scale", 1.0)?)?;
    let corners = round_outwards(g, corners)?;
    let mut shape = vec![Size::from(1); RANK];
    (shape[0], shape[1]) = (g.axis_size(regions, 0)?, g.axis_size(image, 1)?);
    let (mut indices, mut is_filled) = (vec![column(g, regions, 0)?], g.scalar(DType::Bool, 1)?);
    for (n, bins) in per_axis(node, "pooled_shape", 2, 1)?.into_iter().enumerate() {
        let (first, last, size) =
            (column(g, corners, 2 - n)?, column(g, corners, 4 - n)?, g.axis_size(image, 2 + n)?);
        let length = g.minus(last, first)?;
        let length = g.max(length, 0).and_then(|length| g.plus(length, 1))?;
        let (bin, numbers) = (g.divide(length, bins)?, counting(g, dtype, bins, 2 + n)?);
        let [start, end] = [(0, Unary::Floor), (1, Unary::Ceil)].map(|(side, rounding)| {
            let edge = g.plus(numbers, side).and_then(|edge| g.times(edge, bin))?;
            let edge = g.unary(rounding, edge).and_then(|edge| g.plus(edge, first))?;
            g.clamp(edge, 0, &size)
        });
        let (start, end) = (start?, end?);
        let count = g.minus(end, start)?;
        (shape[2 + n], shape[4 + n]) = (bins.into(), room_for(g, count)?);

        // A bin that is smaller than the greatest reads its last pixel again.
        let (steps, last) = (counting(g, dtype, &shape[4 + n], 4 + n)?, g.minus(end, 1)?);
        indices.push(g.plus(start, steps).and_then(|pixels| g.min(pixels, last))?);
        is_filled = g.less(0, count).and_then(|has_pixels| g.and(is_filled, has_pixels))?;
    }
    let mut indices = indices.into_iter().map(|x| g.cast(x, DType::I32)).collect::<Result<Vec<_>>>()?;
    indices[0] = g.natural_indices(indices[0])?;
    let at = [REGION_AND_CHANNEL, [1, 2].map(Coordinate::Operand)].concat();
    let pixels = g.gather(image, &at, &indices, &shape)?;
    let pooled = g.reduce(Combine::Max, pixels, &SAMPLE_AXES)?;
    let pooled = g.select(is_filled, pooled, 0)?;
    g.remove_axes(pooled, &SAMPLE_AXES)
}
