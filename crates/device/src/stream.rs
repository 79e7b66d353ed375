//! Streams: queues of work that a device does in order.

use std::time::Duration;

use crate::{Buffer, Cancellation, CommandList, Event, Result};

/// When a stream may do its work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StreamMode {
    /// However is quickest for a caller that waits at once, which may be inside the calls.
    #[default]
    Eager,
    /// While the caller goes on: no call but a wait blocks.
    Asynchronous,
}

/// When one command of a list ran, by the device's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// The time since [`Stream::start_timing`].
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
}

/// A queue of work. It keeps alive the allocations and the code that queued work names.
///
/// Enqueuing never fails. A failure is kept until [`wait`](Self::wait) returns it, and the work in
/// between may be left undone. Dropping a stream waits for it.
///
/// For every `unsafe` method, until the work has finished: buffers must be this device's or the
/// host's, borrowed ones must stay valid, and nothing else may write what the work reads or touch
/// what it writes.
pub trait Stream: Send {
    /// Copies all of `from` to the start of `to`. Either may be on the host or on the device.
    ///
    /// # Safety
    /// See the trait. `to` must be writable, at least as long, and apart from `from`.
    unsafe fn copy(&mut self, from: &Buffer, to: &Buffer);

    /// Sets every byte of `to`.
    ///
    /// # Safety
    /// See the trait. `to` must be writable.
    unsafe fn fill(&mut self, to: &Buffer, value: u8);

    /// Runs one of this device's lists with these buffers in its slots.
    ///
    /// # Safety
    /// See the trait. Every command must stay inside its buffers, and kernels can be given host
    /// memory only if the device [shares it](crate::Attributes::shares_host_memory).
    unsafe fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]);

    /// An event that happens when the work so far has finished, and carries its failure.
    fn signal(&mut self) -> Event;

    /// Holds back later work until `event` has happened. Its failure becomes this stream's.
    fn wait_for(&mut self, event: &Event);

    /// Waits for the work so far, and returns its first failure. The stream is then as good as new.
    fn wait(&mut self) -> Result<()>;

    /// From now on looks at `cancellation` between the commands of a list, and fails with
    /// [`Cancelled`](crate::DeviceError::Cancelled) if it says so. A stream that hands its device
    /// whole lists cannot, and returns `false`: its caller then keeps the lists short.
    fn set_cancellation(&mut self, _cancellation: Option<Cancellation>) -> bool {
        false
    }

    /// The scratch memory that it keeps for kernels.
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// Starts to time each command of the lists that are submitted from now on.
    fn start_timing(&mut self);

    /// Waits for the work so far, stops timing, and returns a timing for each command that ran.
    fn finish_timing(&mut self) -> Vec<Timing>;
}

impl std::fmt::Debug for dyn Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Stream")
    }
}
