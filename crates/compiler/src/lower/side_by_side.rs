//! Runs several rounds of a loop at once, where they are independent and there are threads to spare.
//!
//! The body's kernels stay as they are but for one more axis of their grids, which counts the rounds,
//! so a result does not depend on how many go together. Each round has its own copy of the temporaries.

use precast_artifact::{ALIGNMENT, BufferKind};
use precast_graph::{Loop, Op, View};
use precast_kernel::{Array, Expression, Kernel, Scope, Statement};
use precast_tensor::{Range, Size, Symbol};

use super::Assembly;
use crate::codegen::{Launch, Memory};

/// Each round keeps this many threads, whose caches together hold one of its large results.
const THREADS_PER_ROUND: usize = 4;

/// The most rounds that go together.
const MOST_ROUNDS: usize = 64;

/// The rounds of one loop that go together.
pub struct SideBySide<'a> {
    counter: &'a Symbol,
    /// The most that ever do.
    most: Size,
    /// How many do this time.
    pub count: Size,
    /// The threads that each has.
    pub threads: Size,
    /// The number of the first buffer that belongs to the body.
    first_buffer: usize,
}

impl<'a> SideBySide<'a> {
    /// For the body that is written next, if its rounds are independent and differ only in what they address.
    pub fn of(repeat: &'a Loop, threads: &Size, assembly: &Assembly) -> Option<Self> {
        let Loop { trips, counter, carried, body, .. } = repeat;
        let is_uniform = body.nodes.iter().all(|node| {
            let mut varies = node.ty.shape.iter().any(|size| assembly.is_late_size(size));
            match node.op {
                Op::Bind(_) | Op::Check(_) | Op::If(_) | Op::Loop(_) => varies = true,
                Op::View(View::Slice(_)) | Op::Sizes(_) => {}
                _ => node.for_each_size(&mut |size| varies |= assembly.is_late_size(size)),
            }
            !varies
        });
        let applies =
            *carried == 0 && is_uniform && threads.fixed().is_none() && !assembly.is_late_size(trips);
        let most = threads.floor_div(THREADS_PER_ROUND).lesser(MOST_ROUNDS).lesser(trips).greater(1);
        let even = trips.ceil_div(trips.ceil_div(&most)).greater(1);
        applies.then(|| Self {
            counter,
            count: even.lesser(trips - Size::from(counter)),
            threads: threads.floor_div(even),
            most,
            first_buffer: assembly.program.buffers.len(),
        })
    }

    /// The distance in bytes between the copies of a buffer, if it is one of the body's temporaries.
    fn stride(&self, buffer: usize, assembly: &Assembly) -> Option<Size> {
        let declared = &assembly.program.buffers[buffer];
        (buffer >= self.first_buffer && declared.kind == BufferKind::Temporary)
            .then(|| declared.bytes.round_up(ALIGNMENT))
    }

    /// Makes a dispatch of the body do its work for all the rounds.
    pub fn widen(&self, launch: &mut Launch, assembly: &Assembly) {
        assert!(launch.grid[2].is(1), "a CPU's grids leave their last axis to the rounds");
        let Launch { kernel: Kernel { workgroup, arrays, body, .. }, bindings, .. } = launch;
        workgroup[2].range = Range::Below(MOST_ROUNDS.into());
        let round = Size::from(&workgroup[2]);
        let shift = |Array(array): Array| {
            let array = &arrays[array as usize];
            let Scope::Global { binding, .. } = array.scope else { return None };
            let Memory::Buffer(buffer) = bindings[binding] else { return None };
            Some(self.stride(buffer.0 as usize, assembly)?.floor_div(array.dtype.bytes()) * &round)
        };
        let own_counter = &round + Size::from(self.counter);
        each_size(body, &mut |size, array| {
            *size = size.with(self.counter, &own_counter) + array.and_then(shift).unwrap_or_default();
        });
        launch.grid[2] = self.count.clone();
        launch.flops = &launch.flops * &self.count;
        launch.traffic_bytes = &launch.traffic_bytes * &self.count;
    }

    /// Gives the body's temporaries room for all their copies, once it has been written.
    pub fn enlarge_temporaries(&self, assembly: &mut Assembly) {
        for buffer in self.first_buffer..assembly.program.buffers.len() {
            if let Some(stride) = self.stride(buffer, assembly) {
                assembly.program.buffers[buffer].bytes = stride * &self.most;
            }
        }
    }
}

/// Visits each number, count and address that `block` works out, an address with its array.
fn each_size(block: &mut [Statement], visit: &mut impl FnMut(&mut Size, Option<Array>)) {
    for statement in block {
        match statement {
            Statement::Let(_, Expression::Size(size)) | Statement::Index(_, size) => visit(size, None),
            Statement::Let(_, Expression::Load(access)) | Statement::Store(access, _) => {
                visit(&mut access.offset, Some(access.array));
                access.count.iter_mut().for_each(|count| visit(count, None));
            }
            Statement::Prefetch(array, offset, _) => visit(offset, Some(*array)),
            Statement::For(Symbol { range: Range::Below(end), .. }, _) => visit(end, None),
            _ => {}
        }
        statement.blocks_mut().for_each(|block| each_size(block, visit));
    }
}
