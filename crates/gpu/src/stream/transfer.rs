//! Copies and fills, between any two places.
//!
//! The device never sees borrowed memory, only pinned copies of it. So transfers run at full speed,
//! and work that has been given up on cannot write to what its caller has taken back.

use precast_device::{Buffer, Device, DeviceError, Result, StreamMode};

use super::engine::Engine;
use crate::memory::{Binding, Route};
use crate::{Api, Op};

/// Weights, and copies between devices, pass through the host in pieces of about this size.
pub const PIECE_BYTES: usize = 16 << 20;

/// Has another device do a copy, and waits for it.
///
/// # Safety
/// As for [`Stream::copy`](precast_device::Stream::copy).
unsafe fn copy_on(device: &dyn Device, from: &Buffer, to: &Buffer) -> Result<()> {
    let mut stream = device.stream(StreamMode::Eager)?;
    // SAFETY: the caller's promise.
    unsafe { stream.copy(from, to) };
    stream.wait()
}

impl<A: Api> Engine<A> {
    /// # Safety
    /// As for [`Stream::copy`](precast_device::Stream::copy), and the two are equally long.
    pub unsafe fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        let bytes @ 1.. = from.len() else { return Ok(()) };
        if let Some((from, to)) = from.host_address().zip(to.host_address()) {
            // SAFETY: the caller's promise, and nothing is in flight.
            return self.drain().map(|()| unsafe { from.copy_to_nonoverlapping(to, bytes) });
        }
        match (self.hardware.route(from)?, self.hardware.route(to)?) {
            (Route::Direct(source), Route::Direct(destination)) => {
                self.batch.buffers.push(from.clone());
                self.write(to, Op::Copy { from: source, to: destination, bytes })?;
            }
            // SAFETY: the caller's promise.
            (Route::Staged, Route::Direct(_)) => unsafe { self.upload(from, to) }?,
            (Route::Direct(_), Route::Staged) => {
                let pinned = self.staging.take(bytes)?;
                // SAFETY: the caller's promise.
                unsafe { self.copy(from, &pinned.slice(0, bytes)) }?;
                self.batch.downloads.push((pinned, to.clone()));
                self.writes_host = true;
            }
            // SAFETY: the caller's promise.
            routes => unsafe { self.relay([(from, routes.0), (to, routes.1)]) }?,
        }
        Ok(())
    }

    /// Copies through the host, piece by piece, where one end is out of this device's reach.
    ///
    /// # Safety
    /// As for [`Self::copy`].
    unsafe fn relay(&mut self, [(from, source), (to, destination)]: [(&Buffer, Route); 2]) -> Result<()> {
        self.drain()?;
        let mut staging = vec![0; from.len().min(PIECE_BYTES)];
        for start in (0..from.len()).step_by(PIECE_BYTES) {
            let bytes = PIECE_BYTES.min(from.len() - start);
            let piece = Buffer::borrowed_mut(&mut staging[..bytes]);
            let (from, to) = (from.slice(start, bytes), to.slice(start, bytes));
            for (route, from, to) in [(&source, &from, &piece), (&destination, &piece, &to)] {
                // SAFETY: the caller's promise, and each copy is waited for before `staging` is used again.
                unsafe {
                    match route {
                        Route::Relayed(device) => copy_on(&**device, from, to)?,
                        _ => self.copy(from, to).and(self.drain())?,
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Stream::fill`](precast_device::Stream::fill).
    pub unsafe fn fill(&mut self, to: &Buffer, value: u8) -> Result<()> {
        let bytes @ 1.. = to.len() else { return Ok(()) };
        if let Some(Binding { handle, offset, .. }) = self.hardware.binding(to) {
            return self.write(to, Op::Fill { to: handle, offset, bytes, value });
        }
        let to = to.host_address().ok_or_else(|| DeviceError::foreign("buffer"))?;
        // SAFETY: the caller's promise, and nothing is in flight.
        self.drain().map(|()| unsafe { to.write_bytes(value, bytes) })
    }
}
