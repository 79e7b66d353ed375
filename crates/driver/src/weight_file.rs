//! A file of a model's weights. A large one is read in parts as the compiler asks for them, and never held whole.
//!
//! All who read it see the same bytes, or else [`WeightFile::check`] fails from then on.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use precast_cache::Key;
use precast_tensor::file::{Contents, changed, read_open};
use twox_hash::XxHash3_64;

use crate::Error;

/// A file that is no longer than this is read at once.
const MOST_READ_AT_ONCE: usize = 1 << 20;

/// The unit in which a file is read and checked.
const PIECE_BYTES: usize = 64 << 10;

/// How much is read at a time for the hash.
const HASHED_BYTES: usize = 8 << 20;

/// The contents of one file.
#[derive(Debug, Default)]
pub struct WeightFile {
    length: usize,
    /// All of them, once they are held.
    whole: OnceLock<Bytes>,
    key: OnceLock<Key>,
    path: PathBuf,
    /// The file, where it may stay open. It can then be deleted, or another renamed over it.
    open: Mutex<Option<File>>,
    modified: Option<SystemTime>,
    /// The checksum of each piece as it was first read. A writer can leave a file's time as it was.
    checksums: Vec<OnceLock<u64>>,
    /// The first, as its kind and its text.
    failure: OnceLock<(io::ErrorKind, String)>,
}

impl WeightFile {
    /// Contents that have been read already.
    pub fn held(bytes: Bytes) -> Self {
        Self { length: bytes.len(), whole: bytes.into(), ..Self::default() }
    }

    /// The file that has been opened at `path`. Unless it `stays_open`, it is opened again for each part.
    pub fn new(file: &File, path: PathBuf, stays_open: bool) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let length = usize::try_from(metadata.len()).map_err(io::Error::other)?;
        if length <= MOST_READ_AT_ONCE {
            return read_open(file).map(Self::held);
        }
        Ok(Self {
            length,
            path,
            open: stays_open.then(|| file.try_clone()).transpose()?.into(),
            modified: metadata.modified().ok(),
            checksums: vec![OnceLock::new(); length.div_ceil(PIECE_BYTES)],
            ..Self::default()
        })
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// The contents, if they are held.
    pub fn whole(&self) -> Option<&Bytes> {
        self.whole.get()
    }

    /// Holds the contents from now on, so that nothing that is done to the file affects them.
    pub fn hold(&self) -> &Bytes {
        let bytes = self.part(0..self.length);
        let whole = self.whole.get_or_init(|| bytes);
        self.open.lock().unwrap_or_else(PoisonError::into_inner).take();
        whole
    }

    /// The bytes in `range`. The compiler cannot stop halfway through a pass, so after a failure they are zeros.
    pub fn part(&self, range: Range<usize>) -> Bytes {
        if let Some(whole) = self.whole() {
            return whole.slice(range);
        }
        self.read(range.clone()).unwrap_or_else(|error| {
            self.failure.get_or_init(|| (error.kind(), error.to_string()));
            vec![0; range.len()].into()
        })
    }

    fn read(&self, range: Range<usize>) -> io::Result<Bytes> {
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(File::try_clone);
        let file = open.unwrap_or_else(|| File::open(&self.path))?;
        let first = range.start / PIECE_BYTES;
        let pieces = first * PIECE_BYTES..range.end.next_multiple_of(PIECE_BYTES).min(self.length);
        let bytes = Contents::File(file.try_clone()?, self.length).part(pieces.clone(), None)?;

        let now = file.metadata()?;
        let is_same = |(piece, checksum): (&[u8], &OnceLock<u64>)| {
            let found = XxHash3_64::oneshot(piece);
            found == *checksum.get_or_init(|| found)
        };
        if (now.len(), now.modified().ok()) != (self.length as u64, self.modified)
            || !bytes.chunks(PIECE_BYTES).zip(&self.checksums[first..]).all(is_same)
        {
            return Err(changed());
        }
        let part = bytes.slice(range.start - pieces.start..range.end - pieces.start);
        // A small tensor is kept, and must not keep its whole piece.
        Ok(if part.len() < 4 * PIECE_BYTES { Bytes::copy_from_slice(&part) } else { part })
    }

    /// Fails if some part could not be read as it first was. What has been made of the file is then of no use.
    pub fn check(&self) -> Result<(), Error> {
        let failure = self.failure.get().map(|(kind, text)| io::Error::new(*kind, text.as_str()));
        failure.map(Error::reading(&self.path)).map_or(Ok(()), Err)
    }

    /// The hash of the contents, if they can be read.
    pub fn key(&self) -> Option<Key> {
        // No lock is held while hashing, when another thread might fork.
        let key = self.key.get().cloned().unwrap_or_else(|| Key::of(self));
        self.check().ok().map(|()| self.key.get_or_init(|| key).clone())
    }
}

impl Hash for WeightFile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for start in (0..self.length).step_by(HASHED_BYTES) {
            state.write(&self.part(start..self.length.min(start + HASHED_BYTES)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{Seek, SeekFrom, Write};
    use std::path::Path;

    use super::*;

    const LENGTH: usize = MOST_READ_AT_ONCE + 999;

    /// What is read of a file that `change` has had its way with, and the error if there is one.
    fn reread(stays_open: bool, change: impl FnOnce(&File, &Path)) -> (bool, Option<String>) {
        let (folder, mut data) = (tempfile::tempdir().unwrap(), vec![0; LENGTH]);
        let path = folder.path().join("weights");
        fastrand::Rng::with_seed(1).fill(&mut data);
        fs::write(&path, &data).unwrap();
        let file = File::options().read(true).write(true).open(&path).unwrap();
        let weights = WeightFile::new(&file, path.clone(), stays_open).unwrap();
        assert_eq!(weights.key(), WeightFile::held(data.clone().into()).key());

        change(&file, &path);
        // On Windows a deleted file can keep its name for as long as it is open.
        drop(file);
        let ranges = [7..7, 5..100, PIECE_BYTES - 1..6 * PIECE_BYTES + 1, LENGTH - 3..LENGTH, LENGTH..LENGTH];
        let is_right = ranges.map(|range| weights.part(range.clone()) == data[range]) == [true; 5];
        assert_eq!(weights.key().is_some(), weights.check().is_ok());
        (is_right, weights.check().err().map(|error| error.to_string()))
    }

    #[test]
    fn parts_are_as_they_first_were_or_else_an_error() {
        let stealthily = |mut file: &File, _: &Path| {
            let time = file.metadata().unwrap().modified().unwrap();
            file.seek(SeekFrom::Start(50)).unwrap();
            file.write_all(b"other weights").and_then(|()| file.set_modified(time)).unwrap();
        };
        let cut = |file: &File, _: &Path| file.set_len(10).unwrap();
        let delete = |_: &File, path: &Path| fs::remove_file(path).unwrap();
        for stays_open in [true, false] {
            assert_eq!(reread(stays_open, |_, _| {}), (true, None));
            assert!(reread(stays_open, stealthily).1.unwrap().contains("weights: it changed"));
            assert!(reread(stays_open, cut).1.unwrap().contains("weights: it changed"));
        }
        assert_eq!(reread(true, delete), (true, None));
        assert!(reread(false, delete).1.unwrap().contains("os error"));
    }
}
