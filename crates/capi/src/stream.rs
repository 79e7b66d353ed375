//! Buffers, streams and events.

use std::ptr;
use std::time::Duration;

use precast::{DeviceBuffer, Event, Stream};

use crate::boundary::{
    Failure, Out, Result, Status, array, array_mut, bad_argument, free, guarded, make, needed,
};
use crate::device::Device;

/// # Safety
/// The caller must order the work on those bytes, as the header asks.
unsafe fn view(buffer: Option<&DeviceBuffer>, offset: usize, bytes: usize) -> Result<DeviceBuffer> {
    // SAFETY: the caller's promise.
    Ok(unsafe { needed(buffer, "a buffer")?.view(offset, bytes) }?)
}

#[unsafe(no_mangle)]
extern "C" fn precast_buffer_new(device: Option<&Device>, size: usize, buffer: Out<DeviceBuffer>) -> Status {
    make(buffer, || Ok(needed(device, "device")?.opened.buffer(size)?))
}

#[unsafe(no_mangle)]
extern "C" fn precast_buffer_size(buffer: Option<&DeviceBuffer>) -> usize {
    buffer.map_or(0, DeviceBuffer::len)
}

#[unsafe(no_mangle)]
extern "C" fn precast_buffer_free(buffer: Option<Box<DeviceBuffer>>) {
    free(buffer);
}

#[unsafe(no_mangle)]
extern "C" fn precast_stream_new(device: Option<&Device>, stream: Out<Stream>) -> Status {
    make(stream, || Ok(needed(device, "device")?.opened.stream()?))
}

#[unsafe(no_mangle)]
extern "C" fn precast_stream_free(stream: Option<Box<Stream>>) {
    free(stream);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_stream_write(
    stream: Option<&mut Stream>,
    from: *const u8,
    to: Option<&DeviceBuffer>,
    offset: usize,
    size: usize,
) -> Status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe {
        let to = view(to, offset, size)?;
        Ok(needed(stream, "stream")?.write(array(from, size, "from")?, &to)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_stream_read(
    stream: Option<&mut Stream>,
    from: Option<&DeviceBuffer>,
    offset: usize,
    to: *mut u8,
    size: usize,
) -> Status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe {
        Ok(needed(stream, "stream")?.read(&view(from, offset, size)?, array_mut(to, size, "to")?)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_stream_copy(
    stream: Option<&mut Stream>,
    from: Option<&DeviceBuffer>,
    from_offset: usize,
    to: Option<&DeviceBuffer>,
    to_offset: usize,
    size: usize,
) -> Status {
    guarded(|| {
        // SAFETY: the caller's promise.
        let views = unsafe { (view(from, from_offset, size)?, view(to, to_offset, size)?) };
        if from.map(ptr::from_ref) == to.map(ptr::from_ref) && from_offset.abs_diff(to_offset) < size {
            return Err(bad_argument("the ranges of a copy overlap"));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { needed(stream, "stream")?.copy(&views.0, &views.1) }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_stream_fill(
    stream: Option<&mut Stream>,
    to: Option<&DeviceBuffer>,
    offset: usize,
    size: usize,
    value: u8,
) -> Status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe { Ok(needed(stream, "stream")?.fill(&view(to, offset, size)?, value)?) })
}

#[unsafe(no_mangle)]
extern "C" fn precast_stream_wait(stream: Option<&mut Stream>) -> Status {
    guarded(|| Ok(needed(stream, "stream")?.wait()?))
}

#[unsafe(no_mangle)]
extern "C" fn precast_stream_signal(stream: Option<&mut Stream>, event: Out<Event>) -> Status {
    make(event, || Ok(needed(stream, "stream")?.signal()))
}

#[unsafe(no_mangle)]
extern "C" fn precast_stream_wait_for(stream: Option<&mut Stream>, event: Option<&Event>) -> Status {
    guarded(|| {
        needed(stream, "stream")?.wait_for(needed(event, "event")?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_event_wait(event: Option<&Event>, timeout_ns: i64) -> Status {
    let timeout = timeout_ns.try_into().ok().map(Duration::from_nanos);
    guarded(|| match needed(event, "event")?.wait(timeout)? {
        true => Ok(()),
        false => Err(Failure(Status::Timeout, format!("the device did not finish within {timeout_ns} ns"))),
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_event_free(event: Option<Box<Event>>) {
    free(event);
}
