//! Running totals: scans, and the positions of the true elements, which a running count places.

use precast_graph::{Combine, Value};
use precast_kernel::Type;
use precast_tensor::DType;

use super::tasks::each_task;
use crate::codegen::{Context, Lanes, Launch, maps, summation};

/// Walks along `axis`, with a vector of neighbouring lines at a time unless it is the innermost.
pub fn scan(context: &Context, root: Value, combine: Combine, axis: usize) -> Launch {
    let node = &context.graph[root];
    let shape = &node.ty.shape;
    let across = (axis + 1..shape.len()).rfind(|&inner| !shape[inner].is(1));
    let width = across.map_or(1, |_| context.machine.lanes_of(node.ty.dtype));
    let across = across.unwrap_or(axis);
    let mut lines = shape.clone();
    lines[axis] = 1.into();
    let breadth = lines[across].clone();
    lines[across] = breadth.ceil_div(width);

    each_task(context, (root, "scan"), &lines, &(&shape[axis] * width), |frame, b, mut at| {
        let lanes = Lanes::clipped(b, &breadth, &at[across] * width, width);
        at[across] = lanes.position();
        let identity = maps::identity(b, combine, Type::vector(node.ty.dtype, width));
        summation::scan(b, (combine, identity), &shape[axis], |b, step, take| {
            at[axis] = step;
            let element = frame.element(b, node.inputs[0], &at, Some(&lanes));
            let total = take(b, element);
            frame.store(b, context.storage(root), &at, &lanes, total);
        });
    })
}

/// Writes every position to the next free place, and keeps it there only if its flag is true.
pub fn compact(context: &Context, root: Value) -> Launch {
    let (node, storage) = (&context.graph[root], context.storage(root));
    let length = &node.ty.shape[0];
    each_task(context, (root, "compact"), &[], length, |frame, b, _| {
        let (positions, zero) = (frame.bind(b, &storage.memory, storage.dtype, true), b.size(0));
        let count = b.variable(zero);
        b.repeat(length, |b, position| {
            let flag = frame.element(b, node.inputs[0], std::slice::from_ref(&position), None);
            let (kept, position, step) = (b.read(count), b.size(position), b.convert(flag, DType::I64));
            let free = b.index_from(kept, length);
            b.store(positions, storage.address(&[free]), position);
            b.update(count, |b, kept| b.add(kept, step));
        });
        let kept = b.read(count);
        let kept = b.index_from(kept, length + 1);
        b.repeat(length - &kept, |b, n| b.store(positions, storage.address(&[n + &kept]), zero));
    })
}
