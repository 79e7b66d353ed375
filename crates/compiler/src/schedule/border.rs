//! Fills what lies around the interior of a padded tensor, a row at a time.

use precast_graph::{Op, Value};
use precast_kernel::Builder;
use precast_tensor::Size;

use super::tasks::each_task;
use crate::codegen::{Context, Lanes, Launch, Storage};
use crate::index;

/// The dispatch for the padded tensor `root`, which is dense, with stores of `width` elements.
pub fn schedule(context: &Context, root: Value, width: usize) -> Option<Launch> {
    let node = &context.graph[root];
    let Op::Pad(before) = &node.op else { unreachable!("only a padded tensor has a border") };
    let (shape, interior) = (&node.ty.shape, &context.graph[node.inputs[0]].ty.shape);
    let axis = (0..shape.len()).rfind(|&axis| shape[axis] != interior[axis])?;
    let (rows, cell): (Size, Size) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let length = &shape[axis] * &cell;
    let ends = [&before[axis] * &cell, (&before[axis] + &interior[axis]) * &cell];
    let flat = Storage { strides: vec![length.clone(), 1.into()], ..context.storage(root).clone() };

    let filled = node.ty.elements() - interior.iter().product::<Size>();
    let cost = filled.floor_div(rows.greater(1));
    Some(each_task(context, (None, "border"), std::slice::from_ref(&rows), &cost, |frame, b, task| {
        frame.credit(root);
        frame.traffic_bytes = filled * node.ty.dtype.bytes();
        let row = &task[0];
        let at = index::unflatten(row, &shape[..axis]);
        let is_inside = |n: usize| at[n].less_than(&before[n] + &interior[n]) - at[n].less_than(&before[n]);
        let padded = (0..axis).filter(|&n| shape[n] != interior[n]);
        let is_crossing = padded.map(is_inside).fold(Size::from(1), |all, inside| all * b.index(inside, 2));
        let head = b.index(is_crossing.choose(&ends[0], &ends[1]), &length + 1);
        for (start, span) in [(0.into(), head), (ends[1].clone(), &length - &ends[1])] {
            let fill = |b: &mut Builder, lanes: &Lanes| {
                let fill = frame.element(b, node.inputs[1], &[], None);
                frame.store(b, &flat, &[row.clone(), lanes.position() + &start], lanes, fill);
            };
            Lanes::sweep(b, &span, (&0.into(), &span), width, fill);
        }
    }))
}
