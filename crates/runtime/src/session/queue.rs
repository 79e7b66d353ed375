//! A session's stream. All that the runtime must promise a device is promised here.
//!
//! The promises hold because a session has its buffers to itself, holds the caller's borrows until
//! it has waited, and checks each range against its buffer's length while recording. What a kernel
//! does inside its bindings is the compiler's promise.
#![allow(unsafe_code)]

use bytes::Bytes;
use precast_device::{Buffer, CommandList, Device, DeviceError, Loan, Stream, StreamMode, Timing};

use super::Result;
use crate::RunError;
use crate::executable::Executable;

pub(super) struct Queue(Box<dyn Stream>);

impl Queue {
    pub fn new(device: &dyn Device) -> Result<Self> {
        Ok(Self(device.stream(StreamMode::Eager)?))
    }

    pub fn copy(&mut self, from: &Buffer, to: &Buffer) {
        assert!(from.len() <= to.len(), "a copy would overrun its destination");
        if !from.is_empty() {
            // SAFETY: see the top of the file.
            unsafe { self.0.copy(from, to) }
        }
    }

    pub fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]) {
        // SAFETY: see the top of the file.
        unsafe { self.0.submit(list, slots) }
    }

    /// Waits for the work so far, and reads the bytes of `from`, at most 8, as a little-endian number.
    pub fn read(&mut self, from: &Buffer, executable: &Executable) -> Result<u64> {
        let mut word = [0; 8];
        self.copy(from, &Buffer::borrowed_mut(&mut word));
        self.wait(executable)?;
        Ok(u64::from_le_bytes(word))
    }

    /// Reads as [`read`](Self::read) does from memory that no queued work writes, so that host
    /// memory costs no trip to the device.
    pub fn peek(&mut self, from: &Buffer, executable: &Executable) -> Result<u64> {
        let Some(address) = from.host_address() else { return self.read(from, executable) };
        let mut word = [0; 8];
        // SAFETY: see the top of the file.
        word[..from.len()]
            .copy_from_slice(unsafe { std::slice::from_raw_parts(address.as_ptr(), from.len()) });
        Ok(u64::from_le_bytes(word))
    }

    pub fn wait(&mut self, executable: &Executable) -> Result {
        self.0.wait().map_err(|error| {
            let dispatch = match error {
                DeviceError::Fault(site) => {
                    executable.schedule.dispatches.get((site as usize).wrapping_sub(1))
                }
                _ => None,
            };
            dispatch
                .map_or(error.into(), |dispatch| RunError::IndexOutOfRange { nodes: dispatch.nodes.clone() })
        })
    }

    pub fn start_timing(&mut self) {
        self.0.start_timing();
    }

    pub fn finish_timing(&mut self) -> Vec<Timing> {
        self.0.finish_timing()
    }
}

/// The first `len` bytes of a loan of pinned memory, which no work names any more.
pub(super) fn into_bytes(loan: Loan, len: usize) -> Bytes {
    struct Owner(Loan);

    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            let address = self.0.host_address().expect("the host can reach pinned memory");
            // SAFETY: the loan keeps the memory alive, and from anyone who would write it.
            unsafe { std::slice::from_raw_parts(address.as_ptr(), self.0.len()) }
        }
    }

    let mut bytes = Bytes::from_owner(Owner(loan));
    bytes.truncate(len);
    bytes
}
