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

/// No idle buffer suits a request.
struct Miss {
    /// Whether some buffer was too small for it.
    has_grown: bool,
}

/// A pool of buffers.
pub struct Workspace {
    device: Arc<dyn Device>,
    scope: Scope,
    idle: Arc<Idle>,
}

/// A buffer that goes back to its pool when dropped, so the work that names it must have finished.
pub struct PooledBuffer {
    buffer: Buffer,
    pool: Weak<Idle>,
}

impl Workspace {
    /// A pool that keeps at most `most_idle` buffers that are not in use.
    pub fn new(device: Arc<dyn Device>, scope: Scope, most_idle: usize) -> Self {
        Self { device, scope, idle: Arc::new(Idle { buffers: Mutex::default(), most: most_idle }) }
    }

    /// A buffer of at least `bytes` bytes, with unspecified contents.
    pub fn take(&self, bytes: usize) -> Result<PooledBuffer> {
        let allocate = |bytes| self.device.allocate(bytes, ALIGNMENT, self.scope);
        let buffer = match self.reuse(bytes) {
            Ok(buffer) => buffer,
            // What has grown once will grow again, and with space to spare one buffer serves many steps.
            Err(Miss { has_grown: true }) => {
                allocate(bytes.saturating_add(bytes / 8)).or_else(|_| allocate(bytes))?
            }
            Err(Miss { has_grown: false }) => allocate(bytes.max(ALIGNMENT))?,
        };
        Ok(PooledBuffer { buffer, pool: Arc::downgrade(&self.idle) })
    }

    /// The latest idle buffer that suits. With none, about as much is freed in smaller ones.
    fn reuse(&self, bytes: usize) -> Result<Buffer, Miss> {
        let mut idle = self.idle.buffers.try_lock().map_err(|_| Miss { has_grown: false })?;
        let suits = bytes..=bytes.saturating_mul(2).max(ALIGNMENT);
        if let Some(n) = idle.iter().rposition(|buffer| suits.contains(&buffer.len())) {
            return Ok(idle.remove(n));
        }
        let mut freed = 0;
        idle.retain(|buffer| {
            let is_too_small = freed < bytes && buffer.len() < bytes;
            freed += if is_too_small { buffer.len() } else { 0 };
            !is_too_small
        });
        Err(Miss { has_grown: freed > 0 })
    }
}

impl Deref for PooledBuffer {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade()
            && let Ok(mut idle) = pool.buffers.try_lock()
        {
            idle.push(std::mem::take(&mut self.buffer));
            if idle.len() > pool.most {
                idle.remove(0);
            }
        }
    }
}
