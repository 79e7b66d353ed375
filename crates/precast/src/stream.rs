//! Copying to and from a device while the caller goes on.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use precast_device::{Buffer, DeviceError, StreamMode};

use crate::{Device, DeviceBuffer, Error, ErrorKind, Result};

/// A queue of copies that a device does in order. A run waits for no stream, so wait for a buffer's upload before
/// using it. Dropping a stream waits for its work.
///
/// The `unsafe` methods check their arguments and enqueue work. Until that is over, the host memory that it names
/// must stay valid, and nothing else may write what it reads or touch what it writes.
///
/// ```
/// let device = precast::LoadOptions::new().open_device()?;
/// let (mut stream, buffer, mut back) = (device.stream()?, device.buffer(3)?, [0; 3]);
/// // SAFETY: nothing else touches the bytes or the buffer before the wait.
/// unsafe { stream.write(b"abc", &buffer).and_then(|()| stream.read(&buffer, &mut back))? };
/// assert!(stream.signal().wait(None)? && back == *b"abc");
/// # Ok::<(), precast::Error>(())
/// ```
pub struct Stream {
    device: Device,
    queue: Box<dyn precast_device::Stream>,
}

impl Device {
    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        Ok(Stream {
            device: self.clone(),
            queue: self.0.stream(StreamMode::Asynchronous).map_err(Error::device)?,
        })
    }
}

impl Stream {
    fn start(&self, buffer: &DeviceBuffer, bytes: usize) -> Result<Buffer> {
        match Arc::ptr_eq(&buffer.device, &self.device.0) {
            true => buffer.range(0, bytes),
            false => Err(Error::new(ErrorKind::Input, "the buffer and the stream are not of one device")),
        }
    }

    /// # Safety
    /// See the type. The two must be equally long, and apart.
    unsafe fn enqueue(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        if !from.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { self.queue.copy(from, to) };
        }
        Ok(())
    }

    /// Copies `from` to the start of `to`.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn write(&mut self, from: &[u8], to: &DeviceBuffer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(&Buffer::borrowed(from), &self.start(to, from.len())?) }
    }

    /// Fills `to` from the start of `from`.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn read(&mut self, from: &DeviceBuffer, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(&self.start(from, to.len())?, &Buffer::borrowed_mut(to)) }
    }

    /// Copies `from` to the start of `to`.
    ///
    /// # Safety
    /// See the type. The two must not overlap.
    pub unsafe fn copy(&mut self, from: &DeviceBuffer, to: &DeviceBuffer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(&self.start(from, from.len())?, &self.start(to, from.len())?) }
    }

    /// Sets every byte of `to`.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn fill(&mut self, to: &DeviceBuffer, value: u8) -> Result<()> {
        let to = self.start(to, to.len())?;
        // SAFETY: the caller's promise.
        unsafe { self.queue.fill(&to, value) };
        Ok(())
    }

    /// Waits for the work so far, and returns its first failure.
    pub fn wait(&mut self) -> Result<()> {
        self.queue.wait().map_err(Error::device)
    }

    /// An event that happens when the work so far is over, and carries its failure.
    pub fn signal(&mut self) -> Event {
        Event(self.queue.signal())
    }

    /// Holds back later work until an event, of any device, has happened.
    pub fn wait_for(&mut self, event: &Event) {
        self.queue.wait_for(&event.0);
    }
}

/// A point in a [`Stream`]'s work.
#[derive(Clone)]
pub struct Event(precast_device::Event);

impl Event {
    /// Waits for it, for ever or for at most `timeout`, and says whether it has happened.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        match self.0.wait(timeout) {
            Err(DeviceError::TimedOut(_)) if timeout.is_some() => Ok(false),
            outcome => outcome.map(|()| true).map_err(Error::device),
        }
    }
}
