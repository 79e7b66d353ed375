//! A folder of files named by the hash of what made them, kept under a size.
//!
//! Processes share it with no lock. A file appears whole, by a rename; two that race to write one
//! write the same bytes; and deleting a file does not disturb a process that has it mapped.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use precast_tensor::file::{Replacement, map, map_open};

const DEFAULT_LIMIT_MB: u64 = 5_000;
const EXTENSION: &str = "cached";

/// No write takes this long, so an older temporary file is a killed process's.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// A cache. Nothing that goes wrong with it is an error: it only costs time.
#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    limit_bytes: u64,
}

impl Cache {
    /// The cache that `PRECAST_CACHE` and `PRECAST_CACHE_MB` describe, by default in the user's
    /// cache folder. With no home there is none: its files are code, and others can write to /tmp.
    pub fn from_environment() -> Option<Self> {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = path("PRECAST_CACHE")
            .or_else(|| Some(path("XDG_CACHE_HOME")?.join("precast")))
            .or_else(|| Some(path("HOME")?.join(".cache/precast")))?;
        let limit_mb = env::var("PRECAST_CACHE_MB").ok().and_then(|text| text.parse().ok());
        Some(Self { folder, limit_bytes: limit_mb.unwrap_or(DEFAULT_LIMIT_MB).saturating_mul(1_000_000) })
    }

    /// A cache of the same size for files of another kind, in a folder within this one's.
    pub fn inside(self, name: &str) -> Self {
        Self { folder: self.folder.join(name), ..self }
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}.{EXTENSION}"))
    }

    /// The file stored under `key`, which becomes the last to be evicted.
    pub fn get(&self, key: u128) -> Option<Bytes> {
        let path = self.path(key);
        File::open(&path).and_then(|file| file.set_modified(SystemTime::now())).ok();
        map(&path).ok()
    }

    /// Stores what `write` writes, and gives it back unless it could not be kept.
    pub fn put(&self, key: u128, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Option<Bytes> {
        let mut draft = self.start(key)?;
        write(&mut draft).and_then(|()| draft.file.sync()).ok()?;
        let stored = draft.publish().ok()?;
        // One file that is over the limit by itself should not push out all the rest.
        if stored.len() as u64 > self.limit_bytes {
            fs::remove_file(self.path(key)).ok();
        }
        self.evict().ok();
        Some(stored)
    }

    /// Starts a file of `bytes` bytes, if there is room for it. This is quicker than [`put`](Self::put),
    /// for a caller that checks what it gets after a power cut, and that [evicts](Self::evict).
    pub fn draft(&self, key: u128, bytes: usize) -> Option<Draft> {
        let mut draft = self.start(key).filter(|_| bytes as u64 <= self.limit_bytes)?;
        draft.file.reserve(bytes as u64).ok().map(|()| draft)
    }

    fn start(&self, key: u128) -> Option<Draft> {
        fs::create_dir_all(&self.folder).ok()?;
        Replacement::of(&self.path(key)).ok().map(|file| Draft { file })
    }

    /// Deletes the files that were used longest ago. The folder may hold others' files too.
    pub fn evict(&self) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            let used = metadata.modified()?;
            if is_entry(&path) {
                entries.push((used, metadata.len(), path));
            } else if Replacement::is_temporary(&path)
                && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            {
                fs::remove_file(path).ok();
            }
        }
        entries.sort();
        let mut total = 0;
        for (_, bytes, path) in entries.iter().rev() {
            total += bytes;
            if total > self.limit_bytes {
                fs::remove_file(path).ok();
            }
        }
        Ok(())
    }
}

/// A file that is being written, and is not yet in the cache.
pub struct Draft {
    file: Replacement,
}

impl Draft {
    /// Puts it in the cache, and gives its contents.
    pub fn publish(self) -> io::Result<Bytes> {
        map_open(self.file.commit_unsynced()?)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn is_entry(path: &Path) -> bool {
    let key = path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    path.extension().is_some_and(|extension| extension == EXTENSION) && key.len() == 32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(cache: &Cache, key: u128, bytes: usize) -> Option<Bytes> {
        cache.put(key, |file| file.write_all(&vec![key as u8; bytes]))
    }

    fn age(path: &Path, hours: u64) {
        File::open(path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(3600 * hours))
            .unwrap();
    }

    #[test]
    fn the_least_recently_used_goes_first_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: folder.path().into(), limit_bytes: 250 };
        let [foreign, abandoned] = ["notes.cached", ".precast-a1B2c3"].map(|name| folder.path().join(name));
        for path in [&foreign, &abandoned] {
            fs::write(path, [0; 1000]).unwrap();
            age(path, 9);
        }
        for key in [1, 2] {
            put(&cache, key, 100);
            age(&cache.path(key), 5 - key as u64);
        }
        cache.get(1);
        put(&cache, 3, 100);
        assert_eq!(put(&cache, 4, 300).unwrap().len(), 300);
        assert_eq!([1, 2, 3, 4].map(|key| cache.get(key).is_some()), [true, false, true, false]);
        assert!(foreign.exists() && !abandoned.exists());
    }

    #[test]
    fn racing_writers_and_evictions_never_show_part_of_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: folder.path().join("new"), limit_bytes: 250_000 };
        std::thread::scope(|scope| {
            for start in 0..4 {
                let cache = &cache;
                scope.spawn(move || {
                    for key in (start..start + 20).map(|n| n % 5) {
                        let bytes = cache.get(key).or_else(|| put(cache, key, 100_000));
                        assert!(bytes.is_none_or(|bytes| bytes == vec![key as u8; 100_000]));
                    }
                });
            }
        });
        assert!(fs::read_dir(&cache.folder).unwrap().count() <= 2);
    }
}
