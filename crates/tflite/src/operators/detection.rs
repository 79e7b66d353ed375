//! Non-maximum suppression. Its results have fixed sizes, so each round of one loop picks a box or none.

use precast_graph::{Builder, Combine, Unary, Value, ensure};
use precast_tensor::{DType, Size, Tensor};

use super::Rule;
use super::reductions::first_extreme;
use crate::Result;
use crate::flexbuffer::Attributes;
use crate::node::{Input, Node};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("NON_MAX_SUPPRESSION_V4", Rule::Many(non_max_suppression)),
    ("NON_MAX_SUPPRESSION_V5", Rule::Many(non_max_suppression)),
];

pub const CUSTOM_OPERATORS: &[(&str, Rule)] = &[("TFLite_Detection_PostProcess", Rule::Many(post_process))];

/// The score of a box that is out of the running.
const OUT: f32 = f32::NEG_INFINITY;

/// The numbers and the scores of the boxes that are picked from each row of `scores`, the best first. After
/// each pick, `rescore` is given the scores and every box's overlap with it. Those that are left over are [`OUT`].
fn pick(
    boxes: Value,
    scores: Value,
    most: &Size,
    g: &mut Builder,
    rescore: impl Fn(Value, Value, &mut Builder) -> Result<Value>,
) -> Result<[Value; 2]> {
    let count = g.axis_size(scores, 1)?;
    let boxes = g.respell(
        boxes,
        &[count.clone(), 4.into()],
        "the boxes have a size of {left} where {right} is needed",
    )?;
    let (rounds, all) = (most.lesser(&count), g.box_extents(boxes, false)?);
    if rounds.is(0) {
        let shape = [g.axis_size(scores, 0)?, most.clone()];
        return Ok([g.full(DType::I32, &shape, 0)?, g.full(DType::F32, &shape, OUT)?]);
    }
    let results = g.repeat(rounds, false, &[scores], |g, _, carried| -> Result<_> {
        let [score, number] = first_extreme(Combine::Max, carried[0], 1, DType::I32, g)?;
        let (best, numbers) = (g.take(boxes, 0, number)?, g.iota(&count)?);
        let (best, numbers) = (g.box_extents(best, false)?, g.cast(numbers, DType::I32)?);
        let overlap = g.overlap(all, best)?;
        let is_number = g.at_most(0, overlap)?;
        let overlap = g.select(is_number, overlap, 0)?;
        let (is_best, scores) = (g.equal(numbers, number)?, rescore(carried[0], overlap, g)?);
        Ok(vec![g.select(is_best, OUT, scores)?, g.squeeze(number, 1)?, g.squeeze(score, 1)?])
    })?;
    let mut filled = |stack: Value, fill: f32| {
        let rows = g.transpose(stack, &[1, 0])?;
        let rows = g.pad_axis(rows, 1, 0, most - g.axis_size(rows, 1)?, fill)?;
        g.reshape_axes(rows, 1..2, std::slice::from_ref(most))
    };
    Ok([filled(results[1], 0.0)?, filled(results[2], OUT)?])
}

/// How many of the flags are true, as a scalar.
fn count_of(flags: Value, dtype: DType, g: &mut Builder) -> Result<Value> {
    let ones = g.cast(flags, dtype)?;
    let count = g.reduce(Combine::Sum, ones, &(0..g.rank(ones)).collect::<Vec<_>>())?;
    g.reshape(count, &[])
}

/// With a sixth input, a box that overlaps too little to be dropped loses some of its score.
fn non_max_suppression(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (scores, most) = (g.along(node.input(1)?.floats()?, 1, 2)?, node.extent(2, g)?);
    let (most_overlap, least_score) = (g.reshape(node.value(3)?, &[])?, g.reshape(node.value(4)?, &[])?);
    let decay = node.optional(5).map(|sigma| {
        let sigma = g.reshape(sigma.value, &[])?;
        let sigma = g.guard_range(sigma, 0, f32::INFINITY, "its sigma is negative")?;
        let (is_soft, decay) = (g.less(0, sigma)?, g.divide(-0.5, sigma)?);
        g.select(is_soft, decay, 0)
    });
    let decay = decay.transpose()?;
    let sift = |scores: Value, g: &mut Builder| {
        g.less(least_score, scores).and_then(|passes| g.select(passes, scores, OUT))
    };
    let [numbers, scores] =
        pick(node.input(0)?.floats()?, sift(scores, g)?, &most, g, |mut scores, overlap, g| {
            if let Some(decay) = decay {
                let exponent = g.times(decay, overlap).and_then(|x| g.times(x, overlap))?;
                let factor = g.unary(Unary::Exp, exponent)?;
                scores = sift(g.times(scores, factor)?, g)?;
            }
            let stays = g.less(overlap, most_overlap)?;
            g.select(stays, scores, OUT)
        })?;
    let is_picked = g.less(OUT, scores)?;
    let mut picked = |row: Value| g.select(is_picked, row, 0).and_then(|row| g.squeeze(row, 0));
    let (numbers, scores, count) = (picked(numbers)?, picked(scores)?, count_of(is_picked, DType::I32, g)?);
    Ok(if decay.is_some() { vec![numbers, scores, count] } else { vec![numbers, count] })
}

/// The corners of boxes that are given as changes to the centres and sizes of anchors.
fn decode(changes: &Input, anchors: &Input, options: &Attributes, g: &mut Builder) -> Result<Value> {
    let (changes, anchors) = (changes.real(g)?, anchors.real(g)?);
    let changes = g.squeeze(changes, 0)?;
    let mut change = |first: usize, names: [&str; 2]| {
        let scales = [options.number(names[0], None)? as f32, options.number(names[1], None)? as f32];
        let (pair, scales) = (g.slice_axis(changes, 1, first, 2)?, g.constant(Tensor::vector(scales.into())));
        g.divide(pair, scales)
    };
    let (shift, growth) = (change(0, ["y_scale", "x_scale"])?, change(2, ["h_scale", "w_scale"])?);
    let (centre, size) = (g.slice_axis(anchors, 1, 0, 2)?, g.slice_axis(anchors, 1, 2, 2)?);
    let (centre, growth) = (g.mul_add(shift, size, centre)?, g.unary(Unary::Exp, growth)?);
    let half = g.times(growth, size).and_then(|size| g.times(size, 0.5))?;
    let corners = [g.minus(centre, half)?, g.plus(centre, half)?];
    g.concat(&corners, 1)
}

/// An SSD's boxes, classes and scores, and how many of them there are. The rest are zeros.
fn post_process(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (options, [_, _, columns]) = (node.attributes()?, node.input(1)?.dims()?);
    let boxes = decode(node.input(0)?, node.input(2)?, &options, g)?;
    let (most, classes) = (options.count("max_detections", None)?, options.count("num_classes", None)?);
    let per_box = options.count("max_classes_per_detection", None)?;
    let is_regular = options.number("use_regular_nms", Some(0.0))? != 0.0;
    ensure!(classes.min(per_box) > 0, "it has no classes");
    // The background, if there is one, is the first class.
    g.require_at_most(classes, &columns, "it has {left} classes, and scores for {right}")?;
    let scores = node.input(1)?.real(g)?;
    let scores = g.squeeze(scores, 0)?;
    let scores = g.slice_axis(scores, 1, columns - classes, classes)?;

    let (least_score, most_overlap) =
        (options.number("nms_score_threshold", None)?, options.number("nms_iou_threshold", None)?);
    let suppress = |rows: Value, most: usize, g: &mut Builder| {
        let passes = g.at_most(least_score, rows)?;
        pick(boxes, g.select(passes, rows, OUT)?, &most.into(), g, |scores, overlap, g| {
            let goes = g.less(most_overlap, overlap)?;
            g.select(goes, OUT, scores)
        })
    };
    // Each is a matrix with a row for each detection, and a column for each of its classes.
    let (numbers, labels, found, is_picked) = if is_regular {
        let per_class = options.count("detections_per_class", Some(100.0))?.min(most);
        let [numbers, found] = suppress(g.transpose(scores, &[1, 0])?, per_class, g)?;
        let (numbers, found) = (g.along(numbers, 0, 1)?, g.along(found, 0, 1)?);
        let order = g.sort(found, true)?;
        let best = g.slice_axis(order, 0, 0, most.min(classes * per_class))?;
        let best = g.along(best, 0, 2)?;
        let found = g.take(found, 0, best)?;
        (g.take(numbers, 0, best)?, g.divide(best, per_class)?, found, g.less(OUT, found)?)
    } else {
        let greatest = g.reduce(Combine::Max, scores, &[1])?;
        let [numbers, greatest] = suppress(g.along(greatest, 1, 2)?, most, g)?;
        let numbers = g.along(numbers, 0, 1)?;
        let (rows, greatest) = (g.take(scores, 0, numbers)?, g.along(greatest, 0, 2)?);
        let order = g.sort(rows, true)?;
        let labels = g.slice_axis(order, 1, 0, per_box.min(classes))?;
        (g.along(numbers, 0, 2)?, labels, g.take_along(rows, 1, labels)?, g.less(OUT, greatest)?)
    };
    let (corners, labels) = (g.take(boxes, 0, numbers)?, g.cast(labels, DType::F32)?);
    let mut output = |x: Value| {
        let (flags, mut shape) = (g.along(is_picked, 0, g.rank(x))?, g.shape(x));
        shape[1] = g.axis_size(found, 1)?;
        let x = g.select(flags, x, 0).and_then(|x| g.broadcast(x, &shape))?;
        let room = if is_regular { 1 } else { per_box };
        let x = g.pad_axis(x, 1, 0, Size::from(room) - &shape[1], 0)?;
        let x = g.merge_axes(x, 0..2)?;
        let x = g.pad_axis(x, 0, 0, Size::from(most * per_box) - g.axis_size(x, 0)?, 0)?;
        g.unsqueeze(x, 0)
    };
    let lists = [output(corners)?, output(labels)?, output(found)?];
    let count = count_of(is_picked, DType::F32, g)?;
    Ok([&lists[..], &[g.unsqueeze(count, 0)?]].concat())
}
