//! The schedule that works for every group: a work-item for each element or short vector, with
//! neighbours side by side in the result.

use precast_graph::{Op, Value};
use precast_tensor::Size;

use super::grid::{LANES, each_item, whole_width};
use crate::codegen::{Context, Frame, Lanes, Launch, Storage, Survey};
use crate::index;

/// Computes `value` into `destination`, or with no `root` copies it there.
pub fn schedule(context: &Context, value: Value, root: Option<Value>, destination: &Storage) -> Launch {
    let shape = &context.graph[value].ty.shape;
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.sort_by_key(|&axis| (!shape[axis].is(1), destination.strides[axis].is(1)));
    let mut outer = index::permute(shape, &order);
    let length = outer.pop().unwrap_or(1.into());

    let index = |row: &[Size], lanes: &Lanes| {
        index::permute(&[row, &[lanes.position()]].concat(), &index::inverse(&order))
    };

    let mut survey = Survey::new(Frame::new(context, root));
    let (row, lanes) = (survey.index(&outer), survey.lanes(&length, whole_width(&length, LANES)));
    let width =
        if survey.moves_whole(value, destination, &index(&row, &lanes), &lanes) { lanes.width } else { 1 };

    let mut frame = Frame::new(context, root);
    let written =
        each_item(&mut frame, &[&outer[..], &[length.floor_div(width)]].concat(), |frame, b, mut row| {
            let vector: Size = row.pop().expect("a row has vectors");
            // Only a named vector is known to lie within its row.
            let first = if width == 1 { vector } else { b.index(vector, length.floor_div(width)) * width };
            let lanes = Lanes::new(b, &length, first, width);
            let at = index(&row, &lanes);
            let element = frame.element(b, value, &at, Some(&lanes));
            frame.store(b, destination, &at, &lanes, element);
        });
    written.finish(frame, name(context, root))
}

fn name(context: &Context, root: Option<Value>) -> &'static str {
    let loops =
        |member: &Value| matches!(context.graph[*member].op, Op::Reduce(..) | Op::MatMul | Op::Conv(_));
    root.map_or("copy", |root| if context.fused(root).iter().any(loops) { "reduce" } else { "map" })
}
