//! A folder of files named by the hash of what made them, kept under a size.
//!
//! Processes share it with no lock. A file appears whole, by a rename; two that race to write one
//! write the same bytes; and deleting a file does not disturb a process that has it open.
//!
//! Its files hold code, so none is used that another user could have written.

mod key;

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use precast_access::{Readers, Untrusted, check_path};
use precast_os::permissions::{Access, create_folders, make_private};
use precast_tensor::file::{Contents, Replacement};

pub use key::Key;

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
        let named = env::var_os("PRECAST_CACHE").filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = named.or_else(|| Some(precast_os::folders::caches()?.join("precast")))?;
        let limit_mb = env::var("PRECAST_CACHE_MB").ok().and_then(|text| text.parse().ok());
        Some(Self { folder, limit_bytes: limit_mb.unwrap_or(DEFAULT_LIMIT_MB).saturating_mul(1_000_000) })
    }

    /// A cache of the same size in a folder within this one's, which no other user can look into.
    pub fn private(self, name: &str) -> Option<Self> {
        let inner = Self { folder: self.folder.join(name), ..self };
        inner.make_folder()?;
        make_private(&inner.folder).ok()?;
        Some(inner)
    }

    /// Why nothing will be taken from the cache or put in it, if that is so.
    pub fn untrusted(&self) -> Option<Untrusted> {
        check_path(&self.folder).ok()?.err()
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.folder.join(format!("{key}.{EXTENSION}"))
    }

    /// The file stored under `key`, which becomes the last to be evicted.
    pub fn open(&self, key: &Key) -> Option<File> {
        let path = self.path(key);
        (is_trusted(&self.folder) && is_trusted(&path)).then(|| open_entry(&path))?
    }

    /// The bytes of that file.
    pub fn get(&self, key: &Key) -> Option<Bytes> {
        read_entry(&self.open(key)?)
    }

    /// The same whoever wrote them, for a caller to whom no contents can do harm.
    pub fn get_untrusted(&self, key: &Key) -> Option<Bytes> {
        read_entry(&open_entry(&self.path(key))?)
    }

    /// Lets just `readers` read a file that [`open`](Self::open) gave, if it is this user's.
    pub fn set_readers(&self, file: &File, readers: &Readers) {
        readers.grant(file, &self.folder, None);
    }

    /// Stores what `write` writes, for `readers` alone, and gives the file unless it could not be kept.
    pub fn put(
        &self,
        key: &Key,
        readers: &Readers,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Option<File> {
        let mut draft = self.start(key, readers)?;
        write(&mut draft).and_then(|()| draft.file.sync()).ok()?;
        let stored = draft.publish().ok()?;
        self.evict().ok();
        Some(stored)
    }

    /// Starts a private file of `bytes` bytes, if there is room for it. This is quicker than
    /// [`put`](Self::put), for a caller that checks what it gets after a power cut, and that [evicts](Self::evict).
    pub fn draft(&self, key: &Key, bytes: usize) -> Option<Draft> {
        let mut draft = self.start(key, &Readers::default()).filter(|_| bytes as u64 <= self.limit_bytes)?;
        draft.file.reserve(bytes as u64).ok().map(|()| draft)
    }

    fn make_folder(&self) -> Option<()> {
        self.untrusted().is_none().then_some(())?;
        create_folders(&self.folder, Access::ReadOnly).ok()?;
        is_trusted(&self.folder).then_some(())
    }

    fn start(&self, key: &Key, readers: &Readers) -> Option<Draft> {
        self.make_folder()?;
        let path = self.path(key);
        // A link or a pipe would be written through, and may date from when others could write here.
        if path.symlink_metadata().is_ok_and(|old| !old.is_file()) {
            fs::remove_file(&path).ok()?;
        }
        Replacement::for_readers(&path, readers).ok().map(|file| Draft { file })
    }

    /// Deletes the files that were used longest ago. The folder may hold others' files too.
    pub fn evict(&self) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            // On Windows a folder's listing can lag behind the length and the time of a file that is open.
            let path = entry.path();
            let Ok(metadata) = path.symlink_metadata() else { continue };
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
        for (_, bytes, path) in entries.into_iter().rev() {
            // One file that is over the limit by itself should not push out all the rest.
            total += if bytes > self.limit_bytes { 0 } else { bytes };
            if total.max(bytes) > self.limit_bytes {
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
    /// Puts it in the cache.
    pub fn publish(self) -> io::Result<File> {
        self.file.commit_unsynced()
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

fn is_trusted(path: &Path) -> bool {
    matches!(check_path(path), Ok(Ok(())))
}

fn open_entry(path: &Path) -> Option<File> {
    // Opening a pipe would wait for ever.
    let file = path.symlink_metadata().ok()?.is_file().then(|| File::open(path))?.ok()?;
    precast_os::files::touch(&file).ok();
    Some(file)
}

fn read_entry(file: &File) -> Option<Bytes> {
    Contents::of(file).and_then(|contents| contents.all()).ok()
}

fn is_entry(path: &Path) -> bool {
    let key = path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    path.extension().is_some_and(|extension| extension == EXTENSION) && Key::is_spelt(key)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn put(cache: &Cache, key: u128, bytes: usize) -> Option<Bytes> {
        let write = |file: &mut dyn Write| file.write_all(&vec![key as u8; bytes]);
        read_entry(&cache.put(&Key::of(&key), &Readers::EVERYONE, write)?)
    }

    fn get(cache: &Cache, key: u128) -> Option<Bytes> {
        cache.get(&Key::of(&key))
    }

    fn age(path: &Path, hours: u64) {
        File::options()
            .write(true)
            .open(path)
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
            age(&cache.path(&Key::of(&key)), 5 - key as u64);
        }
        get(&cache, 1);
        put(&cache, 3, 100);
        assert_eq!(put(&cache, 4, 300).unwrap().len(), 300);
        assert_eq!([1, 2, 3, 4].map(|key| get(&cache, key).is_some()), [true, false, true, false]);
        assert!(foreign.exists() && !abandoned.exists());
    }

    #[test]
    #[cfg(unix)]
    fn what_others_could_write_is_neither_used_nor_written_through() {
        use std::fs::Permissions;
        use std::os::unix::fs::PermissionsExt;

        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: folder.path().join("cache"), limit_bytes: 250 };
        let chmod = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        let (key, entry) = (Key::of(&1u128), cache.path(&Key::of(&1u128)));
        put(&cache, 1, 10);
        for mode in [0o777, 0o1777] {
            chmod(&cache.folder, mode);
            assert!(get(&cache, 1).is_none() && put(&cache, 2, 10).is_none() && cache.untrusted().is_some());
            assert!(cache.get_untrusted(&key).is_some());
        }
        chmod(&cache.folder, 0o755);
        chmod(&entry, 0o666);
        assert!(get(&cache, 1).is_none() && put(&cache, 1, 10).is_some() && get(&cache, 1).is_some());

        let other = folder.path().join("other");
        fs::write(&other, "mine").unwrap();
        fs::remove_file(&entry).and_then(|()| std::os::unix::fs::symlink(&other, &entry)).unwrap();
        assert!(get(&cache, 1).is_none() && put(&cache, 1, 10).is_some());
        assert_eq!(fs::read(other).unwrap(), b"mine");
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
                        let bytes = get(cache, key).or_else(|| put(cache, key, 100_000));
                        assert!(bytes.is_none_or(|bytes| bytes == vec![key as u8; 100_000]));
                    }
                });
            }
        });
        assert!(fs::read_dir(&cache.folder).unwrap().count() <= 2);
    }
}
