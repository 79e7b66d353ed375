//! Code and weights, kept under their digests so that they are sent only once.
//!
//! Only what this process has hashed is ever used, be it an upload or a file. So a file that a power
//! cut left short is merely missing, and no upload has to wait for the disk. What was hashed is a
//! copy in this process's memory, which no later write to the file can reach.

use std::io::Write;

use bytes::Bytes;
use precast_cache::{Cache, Draft, Key};
use precast_os::memory::Pages;

use super::resources::{Checked, Violation, require};
use crate::message::{Digest, digest, shorten};

pub struct Store {
    cache: Option<Cache>,
    /// Whether the cache may be over its limit, as a worker that was killed may have left it.
    has_grown: bool,
}

/// A blob of which some is still to come.
pub struct Upload {
    digest: Digest,
    bytes: usize,
    filled: usize,
    /// Made for the first part, since a client offers many blobs and sends one at a time.
    partial: Option<Box<Partial>>,
}

struct Partial {
    memory: Pages,
    /// None where the cache cannot be written, or is full.
    draft: Option<Draft>,
    hasher: blake3::Hasher,
}

fn key(digest: Digest) -> Key {
    Key::from_digest(u128::from_be_bytes(digest))
}

impl Upload {
    pub fn new(digest: Digest, bytes: usize) -> Self {
        Self { digest, bytes, filled: 0, partial: None }
    }
}

impl Store {
    pub fn new() -> Self {
        Self { cache: Cache::from_environment().and_then(|cache| cache.private("served")), has_grown: true }
    }

    pub fn find(&self, wanted: Digest, bytes: usize) -> Option<Bytes> {
        let found = if bytes == 0 { Bytes::new() } else { self.cache.as_ref()?.get(&key(wanted))? };
        (found.len() == bytes && digest(&found) == wanted).then_some(found)
    }

    /// Adds a part to an upload, and gives the blob if that was the last.
    pub fn append(&mut self, upload: &mut Upload, part: &[u8]) -> Checked<Option<Bytes>> {
        let unkept = |error| Violation(format!("the server cannot keep an upload: {error}"));
        require(part.len() <= upload.bytes - upload.filled, || {
            "an upload is longer than was offered".to_owned()
        })?;
        let mut partial = match upload.partial.take() {
            Some(partial) => partial,
            None => Box::new(Partial {
                memory: Pages::new(upload.bytes).map_err(unkept)?,
                draft: self.cache.as_ref().and_then(|cache| cache.draft(&key(upload.digest), upload.bytes)),
                hasher: blake3::Hasher::new(),
            }),
        };
        partial.hasher.update(part);
        partial.memory[upload.filled..][..part.len()].copy_from_slice(part);
        partial.draft.take_if(|draft| draft.write_all(part).is_err());
        upload.filled += part.len();
        if upload.filled < upload.bytes {
            upload.partial = Some(partial);
            return Ok(None);
        }
        require(shorten(partial.hasher.finalize()) == upload.digest, || {
            "an upload is not what was offered".to_owned()
        })?;
        self.has_grown = true;
        if let Some(draft) = partial.draft {
            draft.publish().ok();
        }
        Ok(Some(Bytes::from_owner(partial.memory)))
    }

    /// Brings the cache within its limit. That reads its whole folder, so it is done once for many uploads.
    pub fn trim(&mut self) {
        if let Some(cache) = self.cache.as_ref().filter(|_| std::mem::take(&mut self.has_grown)) {
            cache.evict().ok();
        }
    }
}
