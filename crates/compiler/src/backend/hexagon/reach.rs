//! Keeps a program within the reach of 32-bit addresses.

use precast_artifact::{Buffer, BufferKind, Check, Program};
use precast_graph::Value;
use precast_tensor::Size;

use crate::codegen::Context;
use crate::error::Error;

/// The greatest index, and the most bytes in all.
const MOST: i64 = i32::MAX as i64;

/// Checks of the axes that a group only loops over. Stored ones fit, or their memory cannot be had.
pub fn check_axes(context: &Context, root: Value, target: &str) -> Vec<Check> {
    let unstored = context.fused(root).into_iter().filter(|&value| value != root);
    let mut long: Vec<&Size> = unstored.flat_map(|value| &context.graph[value].ty.shape).collect();
    long.retain(|&size| size.bounds().1 > MOST && !context.graph[root].ty.shape.contains(size));
    long.sort();
    long.dedup();
    let check = |size: &Size| Check {
        left: size.clone(),
        right: size.lesser(MOST),
        message: format!("an axis has {{left}} elements, and {target} can index {{right}}"),
        nodes: vec![context.graph[root].origin.to_string()],
        presumed: false,
    };
    long.into_iter().map(check).collect()
}

/// Fails if the program's fixed sizes already show that it cannot fit in memory.
pub fn check_memory(program: &Program, target: &str) -> Result<(), Error> {
    let (temporary, lasting): (Vec<_>, Vec<_>) =
        program.buffers.iter().partition(|buffer| buffer.kind == BufferKind::Temporary);
    let least = |buffer: &&Buffer| buffer.bytes.bounds().0.max(0) as u128;
    let arena = program
        .plan(&[])
        .map_or(temporary.iter().map(least).max().unwrap_or(0), |plan| plan.arena_bytes as u128);
    match arena + lasting.iter().map(least).sum::<u128>() {
        bytes if bytes > MOST as u128 => Err(Error::TooLarge(format!(
            "the model needs {bytes} bytes of memory, and {target} has 32-bit addresses, which reach {MOST}"
        ))),
        _ => Ok(()),
    }
}
