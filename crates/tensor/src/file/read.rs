//! Reads files into this process's own memory.
//!
//! Nothing is mapped. A mapping shows whatever is later written to its file, and a file that is
//! cut short kills the process that touches the rest.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::thread;

use bytes::Bytes;
use precast_os::files::{Kind, read_exact_at};
use precast_os::huge_pages::{HUGE_PAGE_BYTES, HugePages};
use precast_os::memory::Pages;

/// From this size on a copy starts on a page of its own.
const LEAST_PAGED_BYTES: usize = 64 << 10;

/// A few threads copy as fast as memory can.
const MOST_THREADS: usize = 8;

/// The contents of a file, whose parts are read as they are asked for, or bytes that are in memory.
#[derive(Debug)]
pub enum Contents {
    /// A regular file, and its length when it was opened.
    File(File, usize),
    /// Bytes that have been read already.
    Memory(Bytes),
}

/// The error for a file that was written while it was being read.
pub fn changed() -> io::Error {
    io::Error::other("it changed while it was being read; try again")
}

impl Contents {
    /// Those of a file that is open for reading. A pipe is read to its end at once.
    pub fn of(mut file: &File) -> io::Result<Self> {
        match Kind::of(file)? {
            Kind::Regular(metadata) if metadata.len() > 0 => {
                Ok(Self::File(file.try_clone()?, metadata.len().try_into().map_err(io::Error::other)?))
            }
            // A device such as /dev/zero has no end.
            Kind::Device => Err(io::Error::other("it is a device, not a file")),
            _ => {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                Ok(Self::Memory(bytes.into()))
            }
        }
    }

    /// The number of bytes.
    pub fn length(&self) -> usize {
        match self {
            Self::File(_, length) => *length,
            Self::Memory(bytes) => bytes.len(),
        }
    }

    /// The bytes in `range`, read on at most `threads` threads, or by default as many as can run.
    ///
    /// # Panics
    /// If the range reaches past the [length](Self::length).
    pub fn part(&self, range: Range<usize>, threads: Option<NonZeroUsize>) -> io::Result<Bytes> {
        match self {
            Self::Memory(bytes) => Ok(bytes.slice(range)),
            Self::File(file, _) => copy(file, range, threads).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => changed(),
                _ => error,
            }),
        }
    }

    /// All the bytes.
    pub fn all(&self) -> io::Result<Bytes> {
        self.part(0..self.length(), None)
    }
}

/// The whole of a file.
pub fn read(path: &Path) -> io::Result<Bytes> {
    read_open(&File::open(path)?)
}

/// [`read`] for a file that is open. One that is written meanwhile is an error, since a mixture
/// of two models could well pass for a model.
pub fn read_open(file: &File) -> io::Result<Bytes> {
    let version = || Kind::of(file).map(|kind| kind.regular().map(|file| (file.len(), file.modified().ok())));
    let (before, bytes) = (version()?, Contents::of(file)?.all()?);
    if version()? == before { Ok(bytes) } else { Err(changed()) }
}

fn copy(file: &File, range: Range<usize>, threads: Option<NonZeroUsize>) -> io::Result<Bytes> {
    if range.len() < LEAST_PAGED_BYTES {
        let mut bytes = vec![0; range.len()];
        return read_exact_at(file, &mut bytes, range.start as u64).map(|()| bytes.into());
    }
    let mut memory = Pages::new(range.len().saturating_add(HUGE_PAGE_BYTES))?;
    let start = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
    let place = start..start + range.len();
    let pages = HugePages::of(&memory[place.clone()]);

    let pieces = Mutex::new(memory[place.clone()].chunks_mut(HUGE_PAGE_BYTES).enumerate());
    let (next, failure) = (|| pieces.lock().ok()?.next(), OnceLock::new());
    let work = || {
        while let Some((number, piece)) = next() {
            pages.populate(piece);
            if let Err(error) = read_exact_at(file, piece, (range.start + number * HUGE_PAGE_BYTES) as u64) {
                return drop(failure.set(error));
            }
        }
    };
    let threads = threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    thread::scope(|scope| {
        for _ in 1..threads.min(range.len() / HUGE_PAGE_BYTES).min(MOST_THREADS) {
            // A thread that cannot be started leaves its share to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    pages.finish();
    failure.into_inner().map_or_else(|| Ok(Bytes::from_owner(memory).slice(place)), Err)
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};

    use super::*;

    #[test]
    fn what_was_read_outlasts_the_file_and_what_was_not_is_an_error() {
        let mut data = vec![0; 2 * HUGE_PAGE_BYTES + 999];
        fastrand::Rng::with_seed(1).fill(&mut data);
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&data).unwrap();
        let contents = Contents::of(&file).unwrap();
        let ranges = [0..data.len(), 7..7, 5..100, 64..LEAST_PAGED_BYTES + 70, 3..data.len() - 1];
        let parts = ranges.clone().map(|range| contents.part(range, NonZeroUsize::new(3)).unwrap());

        file.set_len(10).unwrap();
        file.rewind().and_then(|()| file.write_all(&[0; 10])).unwrap();
        assert!(parts.iter().zip(ranges).all(|(part, range)| *part == data[range]));
        assert!(parts[3].as_ptr().addr().is_multiple_of(64));
        for range in [0..data.len(), 5..100] {
            assert!(contents.part(range, None).unwrap_err().to_string().contains("changed"));
        }
    }
}
