//! Code and weights, kept under their digests so that they are sent only once.
//!
//! Only what has been hashed by this process is ever used, be it an upload or a file. So a file that
//! a crash left short is merely missing, and no upload has to wait for the disk.

use bytes::Bytes;
use memmap2::MmapMut;
use precast_cache::Cache;
use precast_device::{DeviceError, Result};

use super::holdings::{Checked, require};
use super::os;
use crate::message::{Digest, digest, shorten};

pub struct Store {
    cache: Option<Cache>,
    /// Whether the cache may be over its limit, as a worker that was killed may have left it.
    has_grown: bool,
}

/// A blob of which some is still to come.
pub struct Upload {
    digest: Digest,
    memory: Option<MmapMut>,
    filled: usize,
    hasher: Box<blake3::Hasher>,
}

impl Upload {
    pub fn new(digest: Digest, bytes: usize) -> Result<Self> {
        let memory = os::pages(bytes)
            .map_err(|error| DeviceError::OutOfMemory { bytes, reason: error.to_string() })?;
        Ok(Self { digest, memory: Some(memory), filled: 0, hasher: Box::default() })
    }
}

impl Store {
    pub fn new() -> Self {
        Self { cache: Cache::from_environment().map(|cache| cache.inside("served")), has_grown: true }
    }

    pub fn find(&self, wanted: Digest, bytes: usize) -> Option<Bytes> {
        let found =
            if bytes == 0 { Bytes::new() } else { self.cache.as_ref()?.get(u128::from_be_bytes(wanted))? };
        (found.len() == bytes && digest(&found) == wanted).then_some(found)
    }

    /// Adds a part to an upload, and gives the blob if that was the last.
    pub fn append(&mut self, upload: &mut Upload, part: &[u8]) -> Checked<Option<Bytes>> {
        let Upload { digest, memory, filled, hasher } = upload;
        let room = memory.as_mut().map_or(&mut [][..], |memory| &mut memory[*filled..]);
        require(part.len() <= room.len(), || "an upload is longer than was offered".to_owned())?;
        room[..part.len()].copy_from_slice(part);
        hasher.update(part);
        *filled += part.len();
        let Some(whole) = memory.take_if(|memory| memory.len() == *filled) else { return Ok(None) };
        require(shorten(hasher.finalize()) == *digest, || "an upload is not what was offered".to_owned())?;
        self.has_grown = true;
        // Workers share the pages of a file. Without one it works all the same.
        let kept =
            self.cache.as_ref().and_then(|cache| cache.put_unsynced(u128::from_be_bytes(*digest), &whole));
        Ok(Some(kept.unwrap_or_else(|| Bytes::from_owner(whole))))
    }

    /// Brings the cache within its limit. That reads its whole folder, so it is done once for many uploads.
    pub fn trim(&mut self) {
        if let Some(cache) = self.cache.as_ref().filter(|_| std::mem::take(&mut self.has_grown)) {
            cache.evict().ok();
        }
    }
}
