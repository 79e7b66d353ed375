//! A client's stream on the server. All that the server must promise a device is promised here.
//!
//! The promises hold because [`Resources`](super::resources::Resources) has checked each range, and
//! because every copy to or from a frame is waited for. What a kernel does is the client's promise.

use precast_device::{Buffer, DeviceError, Result, Stream};

use super::resources::List;

pub struct Queue {
    pub stream: Box<dyn Stream>,
    /// The first since the client last waited. The stream forgets it when the server waits.
    failure: Option<DeviceError>,
}

impl Queue {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, failure: None }
    }

    /// `to` is as long as `from`, writable and apart from it.
    pub fn copy(&mut self, from: &Buffer, to: &Buffer) {
        if self.failure.is_none() && !from.is_empty() {
            // SAFETY: see the top of the file.
            unsafe { self.stream.copy(from, to) }
        }
    }

    pub fn write(&mut self, bytes: &[u8], to: &Buffer) {
        self.copy(&Buffer::borrowed(bytes), to);
        self.outcome().ok();
    }

    pub fn read(&mut self, from: &Buffer, buffer: &mut Vec<u8>) -> Result<()> {
        buffer.resize(from.len(), 0);
        self.copy(from, &Buffer::borrowed_mut(buffer));
        self.outcome()
    }

    pub fn fill(&mut self, to: &Buffer, value: u8) {
        if self.failure.is_none() && !to.is_empty() {
            // SAFETY: see the top of the file.
            unsafe { self.stream.fill(to, value) }
        }
    }

    pub fn submit(&mut self, list: &List, slots: &[Buffer]) {
        match &list.commands {
            _ if self.failure.is_some() => {}
            // SAFETY: see the top of the file.
            Ok(commands) => unsafe { self.stream.submit(&**commands, slots) },
            Err(error) => self.failure = self.outcome().err().or(Some(error.clone())),
        }
    }

    /// Waits for the work so far, and gives the failure, which stays.
    pub fn outcome(&mut self) -> Result<()> {
        let waited = self.stream.wait();
        self.failure = self.failure.take().or(waited.err());
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Waits for the work so far, and takes the failure.
    pub fn finish(&mut self) -> Option<DeviceError> {
        self.outcome().ok();
        self.failure.take()
    }
}
