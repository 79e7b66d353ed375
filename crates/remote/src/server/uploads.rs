//! Code and weights, kept under their digests so that they are sent only once.
//!
//! Only what this process has hashed is ever used, be it an upload or a file. So a file that a power
//! cut left short is merely missing, and no upload has to wait for the disk.

use std::io::{self, Write};

use bytes::Bytes;
use memmap2::MmapMut;
use precast_cache::{Cache, Draft};

use super::holdings::{Checked, Violation, require};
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
    begun: Option<Box<Begun>>,
}

struct Begun {
    sink: Sink,
    hasher: blake3::Hasher,
}

enum Sink {
    /// Workers share the pages of a file, and the system can drop them.
    File(Draft),
    /// Where the cache cannot be written, or has no room.
    Memory(MmapMut),
}

impl Upload {
    pub fn new(digest: Digest, bytes: usize) -> Self {
        Self { digest, bytes, filled: 0, begun: None }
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
        let unkept = |error| Violation(format!("the server cannot keep an upload: {error}"));
        require(part.len() <= upload.bytes - upload.filled, || {
            "an upload is longer than was offered".to_owned()
        })?;
        let mut begun = match upload.begun.take() {
            Some(begun) => begun,
            None => {
                Box::new(Begun { sink: self.sink(upload).map_err(unkept)?, hasher: blake3::Hasher::new() })
            }
        };
        begun.hasher.update(part);
        match &mut begun.sink {
            Sink::File(draft) => draft.write_all(part).map_err(unkept)?,
            Sink::Memory(memory) => memory[upload.filled..][..part.len()].copy_from_slice(part),
        }
        upload.filled += part.len();
        if upload.filled < upload.bytes {
            upload.begun = Some(begun);
            return Ok(None);
        }
        require(shorten(begun.hasher.finalize()) == upload.digest, || {
            "an upload is not what was offered".to_owned()
        })?;
        self.has_grown = true;
        match begun.sink {
            Sink::File(draft) => draft.publish().map(Some).map_err(unkept),
            Sink::Memory(memory) => Ok(Some(Bytes::from_owner(memory))),
        }
    }

    fn sink(&self, upload: &Upload) -> io::Result<Sink> {
        let draft = self
            .cache
            .as_ref()
            .and_then(|cache| cache.draft(u128::from_be_bytes(upload.digest), upload.bytes));
        draft.map_or_else(|| MmapMut::map_anon(upload.bytes).map(Sink::Memory), |draft| Ok(Sink::File(draft)))
    }

    /// Brings the cache within its limit. That reads its whole folder, so it is done once for many uploads.
    pub fn trim(&mut self) {
        if let Some(cache) = self.cache.as_ref().filter(|_| std::mem::take(&mut self.has_grown)) {
            cache.evict().ok();
        }
    }
}
