//! A pool of short-lived allocations on any device, which spares them the allocator and page faults.

use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

use precast_artifact::ALIGNMENT;

use crate::{Buffer, Device, Result, Scope};

/// The buffers that have come back, oldest first.
///
/// The lock is only ever tried. To allocate or free instead is always right, and a lock that some
/// thread held during a `fork` would never open.
struct Idle {
    buffers: Mutex<Vec<Buffer>>,
    most: usize,
}

/// A pool of buffers.
pub struct Workspace {
    device: Arc<dyn Device>,
    scope: Scope,
    idle: Arc<Idle>,
}

/// A buffer that goes back to its pool when dropped, so the work that names it must have finished.
pub struct Loan {
    buffer: Buffer,
    home: Weak<Idle>,
}

impl Workspace {
    /// A pool that keeps at most `most_idle` buffers that are not on loan.
    pub fn new(device: Arc<dyn Device>, scope: Scope, most_idle: usize) -> Self {
        Self { device, scope, idle: Arc::new(Idle { buffers: Mutex::default(), most: most_idle }) }
    }

    /// A buffer of at least `bytes` bytes, with unspecified contents.
    pub fn take(&self, bytes: usize) -> Result<Loan> {
        let buffer = match self.reuse(bytes) {
            Some(buffer) => buffer,
            // With room to spare, one buffer serves many steps of a size that creeps up.
            None => self
                .device
                .allocate(bytes.saturating_add(bytes / 8).max(ALIGNMENT), ALIGNMENT, self.scope)
                .or_else(|_| self.device.allocate(bytes, ALIGNMENT, self.scope))?,
        };
        Ok(Loan { buffer, home: Arc::downgrade(&self.idle) })
    }

    /// The latest idle buffer that suits, or else none, after freeing about as much in smaller ones.
    fn reuse(&self, bytes: usize) -> Option<Buffer> {
        let mut idle = self.idle.buffers.try_lock().ok()?;
        let suits = bytes..=bytes.saturating_mul(2).max(ALIGNMENT);
        if let Some(n) = idle.iter().rposition(|buffer| suits.contains(&buffer.len())) {
            return Some(idle.remove(n));
        }
        let mut freed = 0;
        idle.retain(|buffer| {
            let outgrown = freed < bytes && buffer.len() < bytes;
            freed += if outgrown { buffer.len() } else { 0 };
            !outgrown
        });
        None
    }
}

impl Deref for Loan {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade()
            && let Ok(mut idle) = home.buffers.try_lock()
        {
            idle.push(std::mem::take(&mut self.buffer));
            if idle.len() > home.most {
                idle.remove(0);
            }
        }
    }
}
