//! VTCM, the small memory beside a Hexagon's vector unit, and the pass that lowers its allocations.
//!
//! A schedule writes an array with the block in which it lives. [`lower`] turns that into the calls
//! that a device has: allocate, check for null, the body, free.

use crate::{Array, ArrayDecl, Kernel, Statement};

/// What an allocation is aligned to, unless an [`Aligned`](Vtcm::Aligned) around it says otherwise.
pub const ALIGNMENT: usize = 2048;

/// A statement about VTCM. The first two are what schedules write, and the rest what they become.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Vtcm {
    /// Runs a block in which an array exists, with this many elements.
    Scoped(Array, usize, Vec<Statement>),
    /// Runs a block whose allocations are aligned to this many bytes, a power of two.
    Aligned(usize, Vec<Statement>),
    /// Asks the device for an array's memory, which is visible to the end of the block.
    Allocate {
        /// The array.
        array: Array,
        /// Its size.
        bytes: usize,
        /// What its address must be a multiple of.
        alignment: usize,
    },
    /// If the device had no memory for the array, runs the block, records a fault and leaves the kernel.
    UnlessAllocated(Array, Vec<Statement>),
    /// Gives back the latest allocation that has not been.
    Free(Array),
}

/// A kernel that needs more VTCM than its target has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the kernel {kernel} needs {needed} bytes of VTCM, and the target has {capacity}; --vtcm gives it more"
)]
pub struct Overflow {
    kernel: String,
    needed: usize,
    capacity: usize,
}

/// Replaces the scoped allocations of `kernel`, which must fit in `capacity` bytes.
pub fn lower(kernel: &mut Kernel, capacity: usize) -> Result<(), Overflow> {
    let body = std::mem::take(&mut kernel.body);
    kernel.body = Lowering { arrays: &mut kernel.arrays, held: Vec::new() }.block(body, ALIGNMENT);
    match peak(kernel).bytes {
        needed if needed > capacity => Err(Overflow { kernel: kernel.name.clone(), needed, capacity }),
        _ => Ok(()),
    }
}

struct Lowering<'a> {
    arrays: &'a mut [ArrayDecl],
    /// The allocations around the block that is being lowered, from the outermost.
    held: Vec<Array>,
}

impl Lowering<'_> {
    fn block(&mut self, block: Vec<Statement>, alignment: usize) -> Vec<Statement> {
        let mut lowered = Vec::new();
        for mut statement in block {
            match statement {
                Statement::Vtcm(Vtcm::Aligned(alignment, body)) => {
                    lowered.extend(self.block(body, alignment))
                }
                Statement::Vtcm(Vtcm::Scoped(array, elements, body)) => {
                    let declared = &mut self.arrays[array.0 as usize];
                    declared.alignment = alignment.max(declared.dtype.bytes());
                    let bytes = elements.saturating_mul(declared.dtype.bytes());
                    let unwind = self.held.iter().rev().map(|&outer| Statement::Vtcm(Vtcm::Free(outer)));
                    lowered.push(Statement::Vtcm(Vtcm::Allocate {
                        array,
                        bytes,
                        alignment: declared.alignment,
                    }));
                    lowered.push(Statement::Vtcm(Vtcm::UnlessAllocated(array, unwind.collect())));
                    self.held.push(array);
                    lowered.extend(self.block(body, alignment));
                    self.held.pop();
                    lowered.push(Statement::Vtcm(Vtcm::Free(array)));
                }
                _ => {
                    for inner in statement.blocks_mut() {
                        *inner = self.block(std::mem::take(inner), alignment);
                    }
                    lowered.push(statement);
                }
            }
        }
        lowered
    }
}

/// The most that a kernel holds at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peak {
    /// With the gaps that alignment leaves.
    pub bytes: usize,
    /// How many allocations.
    pub arrays: usize,
}

/// The peak of a lowered kernel, on a device that hands out its memory as a stack.
pub fn peak(kernel: &Kernel) -> Peak {
    fn visit(block: &[Statement], tops: &mut Vec<usize>, peak: &mut Peak) {
        for statement in block {
            match statement {
                Statement::Vtcm(Vtcm::Allocate { bytes, alignment, .. }) => {
                    let start = tops.last().unwrap_or(&0).checked_next_multiple_of(*alignment);
                    let top = start.map_or(usize::MAX, |start| start.saturating_add(*bytes));
                    tops.push(top);
                    *peak = Peak { bytes: peak.bytes.max(top), arrays: peak.arrays.max(tops.len()) };
                }
                Statement::Vtcm(Vtcm::Free(_)) => drop(tops.pop()),
                Statement::Vtcm(Vtcm::UnlessAllocated(..)) => {}
                _ => statement.blocks().for_each(|inner| visit(inner, tops, peak)),
            }
        }
    }
    let mut peak = Peak::default();
    visit(&kernel.body, &mut Vec::new(), &mut peak);
    peak
}
