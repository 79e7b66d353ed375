//! The schedule that works for every group: a work-item for each element or short vector, with
//! neighbours side by side in the result.

use precast_graph::{Op, Value};
use precast_tensor::Size;

use super::grid::{each_item, in_vectors, whole_width};
use crate::codegen::{Context, Frame, Lanes, Launch, Storage};
use crate::index;

/// Computes `value` into `destination`, or with no `root` copies it there.
pub fn schedule(context: &Context, value: Value, root: Option<Value>, destination: &Storage) -> Launch {
    let shape = &context.graph[value].ty.shape;
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.sort_by_key(|&axis| (!shape[axis].is(1), destination.strides[axis].is(1)));
    let mut outer = index::permute(shape, &order);
    let length = outer.pop().unwrap_or(1.into());

    in_vectors(
        || Frame::new(context, root),
        name(context, root),
        |frame, width| {
            let width = whole_width(&length, width);
            each_item(frame, &[&outer[..], &[length.floor_div(width)]].concat(), |frame, b, mut at| {
                let vector: Size = at.pop().expect("a row has vectors");
                // Only a named vector is known to lie within its row.
                let first =
                    if width == 1 { vector } else { b.index(vector, length.floor_div(width)) * width };
                let lanes = Lanes::new(b, &length, first, width);
                at.push(lanes.position());
                let at = index::permute(&at, &index::inverse(&order));
                let element = frame.element(b, value, &at, Some(&lanes));
                frame.store(b, destination, &at, &lanes, element);
            })
        },
    )
}

fn name(context: &Context, root: Option<Value>) -> &'static str {
    let loops =
        |member: &Value| matches!(context.graph[*member].op, Op::Reduce(..) | Op::MatMul | Op::Conv(_));
    root.map_or("copy", |root| if context.fused(root).iter().any(loops) { "reduce" } else { "map" })
}
