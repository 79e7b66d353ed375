//! The files beside a model that hold its weights. A model is untrusted, so it may name no others.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use precast_access::Readers;
use precast_tensor::file::{mistaken_for, read_open};

/// What one of those files held when it was read.
#[derive(Clone, Debug)]
pub struct Weights {
    pub bytes: Bytes,
    pub readers: Readers,
}

/// One model's files. Each is read once, so that all who hash or import the model see the same bytes.
#[derive(Debug, Default)]
pub struct ExternalFiles {
    by_location: Mutex<BTreeMap<String, Result<Weights, String>>>,
    /// By device and inode, since a model can spell one file in any number of ways.
    by_file: Mutex<BTreeMap<(u64, u64), Bytes>>,
}

impl ExternalFiles {
    /// The file that the model at `model` calls `location`.
    pub fn get(&self, model: &Path, location: &str) -> Result<Weights, String> {
        if let Some(known) = lock(&self.by_location).get(location) {
            return known.clone();
        }
        let weights = self.read(model, location);
        lock(&self.by_location).entry(location.into()).or_insert(weights).clone()
    }

    fn read(&self, model: &Path, location: &str) -> Result<Weights, String> {
        let path = locate(model, location)?;
        let read = || {
            let file = File::open(&path)?;
            let identity = file.metadata().map(|file| (file.dev(), file.ino()))?;
            let known = lock(&self.by_file).get(&identity).cloned();
            let bytes = known.map_or_else(|| read_open(&file), Ok)?;
            lock(&self.by_file).insert(identity, bytes.clone());
            match mistaken_for(&bytes).filter(|_| !bytes.is_empty()) {
                Some(what) => Err(std::io::Error::other(what)),
                None => Ok(Weights { bytes, readers: Readers::of(&file, &path) }),
            }
        };
        read().map_err(|error| {
            format!("cannot read its weights from {:?}: {error}", model.with_file_name(location))
        })
    }
}

/// No lock is held while a file is read, when another thread might fork.
fn lock<T>(map: &Mutex<T>) -> MutexGuard<'_, T> {
    map.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Finds the file that the model at `model` calls `location`.
///
/// With every link followed, the file must lie in the model's folder, or in the folder that the
/// model's own file resolves to: in a Hugging Face snapshot both are links into `blobs/`.
fn locate(model: &Path, location: &str) -> Result<PathBuf, String> {
    let folder = model.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let resolved_folder = fs::canonicalize(model).ok().and_then(|file| file.parent().map(Path::to_owned));
    let allowed: Vec<PathBuf> = fs::canonicalize(folder).into_iter().chain(resolved_folder).collect();

    let named = folder.join(location);
    let beside_target = || fs::canonicalize(allowed.last()?.join(location)).ok();
    let path = fs::canonicalize(&named).or_else(|error| beside_target().ok_or(error)).map_err(|error| {
        format!(
            "its weights are in {named:?}, which cannot be read: {error}; keep that file beside the model"
        )
    })?;
    if !allowed.iter().any(|folder| path.starts_with(folder)) {
        return Err(format!(
            "its weights are in {location:?}, which is outside the model's folder; copy the file into it"
        ));
    }
    // Opening a pipe would wait for ever.
    if !path.is_file() {
        return Err(format!("its weights are in {named:?}, which is not a file"));
    }
    Ok(path)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_but_not_out_of_the_two_folders() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        ["blobs", "snapshot/parts"].into_iter().for_each(|folder| fs::create_dir_all(at(folder)).unwrap());
        for file in ["blobs/model", "blobs/weights", "snapshot/parts/0", "secret"] {
            fs::write(at(file), file).unwrap();
        }
        symlink("../blobs/model", at("snapshot/model.onnx")).unwrap();
        symlink("../blobs/weights", at("snapshot/model.data")).unwrap();
        symlink("../secret", at("snapshot/link")).unwrap();
        symlink("..", at("snapshot/up")).unwrap();

        let files = ExternalFiles::default();
        let read = |location: &str| files.get(&at("snapshot/model.onnx"), location).map(|file| file.bytes);
        assert_eq!(read("model.data").unwrap(), "blobs/weights");
        assert_eq!(read("weights").unwrap(), "blobs/weights");
        assert_eq!(read("parts/../parts/0").unwrap(), "snapshot/parts/0");
        for outside in ["../secret", "link", "up/secret", at("secret").to_str().unwrap()] {
            assert!(read(outside).unwrap_err().contains("outside the model's folder"), "{outside}");
        }
        assert!(read("parts").unwrap_err().contains("not a file"));
        assert!(read("absent").unwrap_err().contains("beside the model"));

        fs::write(at("blobs/weights"), "other").unwrap();
        assert_eq!(read("weights").unwrap(), "blobs/weights");
        assert_eq!(read("./weights").unwrap().as_ptr(), read("weights").unwrap().as_ptr());
    }
}
