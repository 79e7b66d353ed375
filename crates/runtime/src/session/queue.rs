//! A session's stream. All that the runtime must promise a device is promised here.
//!
//! The promises hold because a session has its buffers to itself, holds the caller's borrows until
//! it has waited, and checks each range against its buffer's length while recording. What a kernel
//! does inside its bindings is the compiler's promise.
#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe};
use std::process;

use precast_device::{Buffer, CommandList, Device, DeviceError, Stream, StreamMode, Timing};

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
        let copied =
            panic::catch_unwind(AssertUnwindSafe(|| self.copy(from, &Buffer::borrowed_mut(&mut word))));
        let waited = self.wait(executable);
        copied.unwrap_or_else(|panic| panic::resume_unwind(panic));
        waited?;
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

    /// Neither returns nor unwinds until the device has let go of all the memory that the work names.
    pub fn wait(&mut self, executable: &Executable) -> Result {
        let mut attempt = || panic::catch_unwind(AssertUnwindSafe(|| self.0.wait()));
        let waited = attempt().unwrap_or_else(|panic| match attempt() {
            Ok(_) => panic::resume_unwind(panic),
            Err(_) => process::abort(),
        });
        waited.map_err(|error| {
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
