//! Copies, fills and timestamps as kernels.
//!
//! The driver has nodes for all three, but only a kernel can start while the one before it runs, and
//! only a kernel's node can be given any other addresses and sizes later.

use std::sync::Arc;

use precast_device::Workgroup;
use precast_gpu::{ApiError, Handle};

use crate::context::Context;
use crate::graph::Node;
use crate::module::{Kernel, Module};

/// How many copies one launch can do.
pub const COPIES_PER_LAUNCH: usize = 4;

const BLOCK: Workgroup = Workgroup { size: [256, 1, 1], shared_bytes: 0 };
const BLOCK_BYTES: usize = 16 * BLOCK.size[0] as usize;

/// A copy between two addresses.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub from: Handle,
    pub to: Handle,
    pub bytes: usize,
}

impl Transfer {
    /// Whether either writes a byte that the other touches.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let overlap = |own: Handle, theirs: Handle| {
            own.0 < theirs.offset(other.bytes).0 && theirs.0 < own.offset(self.bytes).0
        };
        overlap(self.to, other.to) || overlap(self.to, other.from) || overlap(self.from, other.to)
    }
}

pub struct Builtins {
    copy: Kernel,
    fill: Kernel,
    timestamp: Kernel,
}

fn blocks(bytes: usize) -> u32 {
    bytes.div_ceil(BLOCK_BYTES) as u32
}

impl Builtins {
    pub fn load(context: &Arc<Context>) -> Result<Self, ApiError> {
        let starts_early = context.adapter.has_programmatic_edges;
        let header = if starts_early { ".version 7.8\n.target sm_90" } else { ".version 6.5\n.target sm_75" };
        let lines = include_str!("builtin.ptx").lines();
        let lines = lines.filter(|line| starts_early || !line.trim_start().starts_with("griddepcontrol"));
        let ptx: Vec<_> = [header, ".address_size 64"].into_iter().chain(lines).collect();
        let module = Module::build(context, ptx.join("\n").as_bytes(), starts_early).program?;
        Ok(Self {
            copy: module.kernel(c"copy")?,
            fill: module.kernel(c"fill")?,
            timestamp: module.kernel(c"timestamp")?,
        })
    }

    /// At most [`COPIES_PER_LAUNCH`] copies, of which no two conflict.
    pub fn copy(&self, copies: &[Transfer]) -> Node {
        let mut arguments = vec![0; 3 * COPIES_PER_LAUNCH];
        for (three, copy) in arguments.as_chunks_mut().0.iter_mut().zip(copies) {
            *three = [copy.to.address(), copy.from.address(), copy.bytes as u64];
        }
        let grid = [copies.iter().map(|copy| blocks(copy.bytes)).fold(0, u32::max), copies.len() as u32, 1];
        Node { kernel: self.copy.clone(), grid, workgroup: BLOCK, arguments }
    }

    pub fn fill(&self, to: Handle, bytes: usize, value: u8) -> Node {
        let arguments = vec![to.address(), bytes as u64, u32::from_le_bytes([value; 4]).into()];
        Node { kernel: self.fill.clone(), grid: [blocks(bytes), 1, 1], workgroup: BLOCK, arguments }
    }

    pub fn timestamp(&self, to: Handle) -> Node {
        let (kernel, arguments) = (self.timestamp.clone(), vec![to.address()]);
        Node { kernel, grid: [1; 3], workgroup: Workgroup::default(), arguments }
    }
}
