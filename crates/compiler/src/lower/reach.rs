//! Keeps a program within the reach of a target with 32-bit addresses.

use precast_artifact::{BufferKind, Check, Step, Target};
use precast_graph::Value;
use precast_kernel::vtcm;
use precast_tensor::Size;

use super::Assembly;
use crate::schedule::Context;

/// The greatest index, and the most bytes in all.
const MOST: i64 = i32::MAX as i64;

impl Assembly {
    /// Checks the axes that a group only loops over. Stored ones fit, or their memory cannot be had.
    pub(super) fn check_axes(&mut self, context: &Context, root: Value) {
        let unstored = context.fused(root).into_iter().filter(|&value| value != root);
        let mut long: Vec<&Size> = unstored.flat_map(|value| &context.graph[value].ty.shape).collect();
        long.retain(|&size| size.bounds().1 > MOST && !context.graph[root].ty.shape.contains(size));
        long.sort();
        long.dedup();
        for size in long {
            self.push(Step::Check(Check {
                left: size.clone(),
                right: size.lesser(MOST),
                message: format!("an axis has {{left}} elements, and {} can index {{right}}", context.target),
                nodes: vec![context.graph[root].origin.to_string()],
            }));
        }
    }

    /// Gives the kernels their places in VTCM, or says why the program does not fit the target.
    pub fn fit(&mut self, target: &Target) -> Result<(), String> {
        self.excess(target).map_or(Ok(()), Err)?;
        let lower =
            |kernel| vtcm::lower(kernel, target.vtcm_bytes()).map_err(|overflow| overflow.to_string());
        self.kernels.iter_mut().try_for_each(lower)
    }

    /// Why the program cannot fit in the target's memory, if its fixed sizes already show that.
    fn excess(&self, target: &Target) -> Option<String> {
        let program = &self.program;
        let (temporary, lasting): (Vec<_>, Vec<_>) =
            program.buffers.iter().partition(|buffer| buffer.kind == BufferKind::Temporary);
        let least = |buffer: &&precast_artifact::Buffer| buffer.bytes.bounds().0.max(0) as u128;
        let arena = program
            .plan(&[])
            .map_or(temporary.iter().map(least).max().unwrap_or(0), |plan| plan.arena_bytes as u128);
        let bytes = arena + lasting.iter().map(least).sum::<u128>();
        (bytes > MOST as u128).then(|| {
            format!("the model needs {bytes} bytes of memory, and {target} has 32-bit addresses, which reach {MOST}")
        })
    }
}
