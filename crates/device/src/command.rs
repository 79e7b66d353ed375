//! Command lists: work that is recorded once and replayed, with other buffers if need be.

use std::any::Any;

use crate::{Kernel, Result, Workgroup};

/// A position in whichever buffer fills a slot when the list is submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    /// An index into the slots given to [`Stream::submit`](crate::Stream::submit).
    pub slot: usize,
    /// The distance from that buffer's start, in bytes.
    pub offset: usize,
}

/// One run of a kernel over a grid of workgroups.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    /// A kernel of the list's device.
    pub kernel: &'a Kernel,
    /// The memory that it sees, in its order.
    pub bindings: &'a [Location],
    /// The integers that it is given, in its order.
    pub scalars: &'a [i64],
    /// The number of workgroups in x, y and z. None is 0, and their product fits in 32 bits.
    pub grid: [u32; 3],
    /// The work-items and the shared memory of each, which must be those that the kernel was written for.
    pub workgroup: Workgroup,
    /// The scratch memory that each workgroup needs.
    pub scratch_bytes: usize,
    /// What [`DeviceError::Fault`](crate::DeviceError::Fault) will call this launch. Never 0.
    pub site: u32,
    /// Whether it may run together with the launch before it, and with all that that one may. None
    /// of them touches a byte that another writes. A device is free to run them in order.
    pub concurrent: bool,
}

/// One entry of a list. It starts when those before it have finished, and sees what they wrote,
/// unless it is [concurrent](Launch::concurrent) with them.
#[derive(Clone, Copy)]
pub enum Command<'a> {
    /// Runs a kernel.
    Launch(Launch<'a>),
    /// Copies between ranges that do not overlap.
    Copy {
        /// Where the bytes are.
        from: Location,
        /// Where they go.
        to: Location,
        /// How many there are.
        bytes: usize,
    },
    /// Sets every byte of a range.
    Fill {
        /// Where the range starts.
        to: Location,
        /// How long it is.
        bytes: usize,
        /// The value of each byte.
        value: u8,
    },
}

/// A list in a device's own form. Changing or dropping it does not disturb earlier submissions.
pub trait CommandList: Any + Send {
    /// Empties the list, keeping its memory for what is recorded next.
    fn clear(&mut self);

    /// Appends a command.
    fn push(&mut self, command: Command<'_>) -> Result<()>;
}
