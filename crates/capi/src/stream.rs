//! Buffers, streams and events. Ranges and owners are checked here, as the device interface asks.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use precast_artifact::ALIGNMENT;
use precast_device::{Buffer, Event, Scope, StreamMode};

use crate::boundary::{Out, Result, Status, array, bad_argument, free, guarded, make, needed, room};
use crate::device::Device;

/// `precast_buffer`.
pub struct Memory {
    pub device: Arc<dyn precast_device::Device>,
    whole: Buffer,
}

impl Memory {
    pub fn range(&self, offset: usize, bytes: usize) -> Result<Buffer> {
        let length = self.whole.len();
        match offset <= length && bytes <= length - offset {
            true => Ok(self.whole.slice(offset, bytes)),
            false => {
                Err(bad_argument(format!("{bytes} bytes at offset {offset} do not fit a buffer of {length}")))
            }
        }
    }
}

pub struct Stream {
    device: Arc<dyn precast_device::Device>,
    inner: Box<dyn precast_device::Stream>,
}

impl Stream {
    /// A range of one of its device's buffers.
    fn range(&self, memory: Option<&Memory>, offset: usize, bytes: usize) -> Result<Buffer> {
        let memory = needed(memory, "a buffer")?;
        if !Arc::ptr_eq(&memory.device, &self.device) {
            return Err(bad_argument("the buffer and the stream are not of one device"));
        }
        memory.range(offset, bytes)
    }

    /// # Safety
    /// As for the device's own, but that the two are known to be its own or the host's, and equally long.
    unsafe fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result {
        if !from.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { self.inner.copy(from, to) };
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn precast_buffer_new(device: Option<&Device>, size: usize, buffer: Out<Memory>) -> Status {
    make(buffer, || {
        let device = needed(device, "device")?.opened.clone();
        Ok(Memory { whole: device.allocate(size, ALIGNMENT, Scope::Device)?, device })
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_buffer_size(buffer: Option<&Memory>) -> usize {
    buffer.map_or(0, |buffer| buffer.whole.len())
}

#[unsafe(no_mangle)]
extern "C" fn precast_buffer_free(buffer: Option<Box<Memory>>) {
    free(buffer);
}

#[unsafe(no_mangle)]
extern "C" fn precast_stream_new(device: Option<&Device>, stream: Out<Stream>) -> Status {
    make(stream, || {
        let device = needed(device, "device")?.opened.clone();
        Ok(Stream { inner: device.stream(StreamMode::Asynchronous)?, device })
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_stream_free(stream: Option<Box<Stream>>) {
    free(stream);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_stream_write(
    stream: Option<&mut Stream>,
    from: *const u8,
    to: Option<&Memory>,
    offset: usize,
    size: usize,
) -> Status {
    guarded(|| {
        let stream = needed(stream, "stream")?;
        let to = stream.range(to, offset, size)?;
        // SAFETY: the caller's promise.
        unsafe { stream.copy(&Buffer::borrowed(array(from, size, "from")?), &to) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_stream_read(
    stream: Option<&mut Stream>,
    from: Option<&Memory>,
    offset: usize,
    to: *mut u8,
    size: usize,
) -> Status {
    guarded(|| {
        let stream = needed(stream, "stream")?;
        let from = stream.range(from, offset, size)?;
        // SAFETY: the caller's promise.
        unsafe { stream.copy(&from, &Buffer::borrowed_mut(room(to, size, "to")?)) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_stream_copy(
    stream: Option<&mut Stream>,
    from: Option<&Memory>,
    from_offset: usize,
    to: Option<&Memory>,
    to_offset: usize,
    size: usize,
) -> Status {
    guarded(|| {
        let stream = needed(stream, "stream")?;
        let ranges = (stream.range(from, from_offset, size)?, stream.range(to, to_offset, size)?);
        if from.map(ptr::from_ref) == to.map(ptr::from_ref) && from_offset.abs_diff(to_offset) < size {
            return Err(bad_argument("the ranges of a copy overlap"));
        }
        // SAFETY: the caller's promise.
        unsafe { stream.copy(&ranges.0, &ranges.1) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_stream_fill(
    stream: Option<&mut Stream>,
    to: Option<&Memory>,
    offset: usize,
    size: usize,
    value: u8,
) -> Status {
    guarded(|| {
        let stream = needed(stream, "stream")?;
        let to = stream.range(to, offset, size)?;
        // SAFETY: the caller's promise.
        unsafe { stream.inner.fill(&to, value) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_stream_wait(stream: Option<&mut Stream>) -> Status {
    guarded(|| Ok(needed(stream, "stream")?.inner.wait()?))
}

#[unsafe(no_mangle)]
extern "C" fn precast_stream_signal(stream: Option<&mut Stream>, event: Out<Event>) -> Status {
    make(event, || Ok(needed(stream, "stream")?.inner.signal()))
}

#[unsafe(no_mangle)]
extern "C" fn precast_stream_wait_for(stream: Option<&mut Stream>, event: Option<&Event>) -> Status {
    guarded(|| {
        needed(stream, "stream")?.inner.wait_for(needed(event, "event")?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_event_wait(event: Option<&Event>, timeout_ns: i64) -> Status {
    guarded(|| Ok(needed(event, "event")?.wait(timeout_ns.try_into().ok().map(Duration::from_nanos))?))
}

#[unsafe(no_mangle)]
extern "C" fn precast_event_free(event: Option<Box<Event>>) {
    free(event);
}
