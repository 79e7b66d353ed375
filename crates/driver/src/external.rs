//! The files beside a model that hold its weights. A model is untrusted, so it may name no others.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use precast_access::Readers;
use precast_onnx::ExternalFile;
use precast_os::files::{Identity, is_ordinary_name};
use precast_tensor::file::mistaken_for;

use crate::weight_file::WeightFile;

/// A process may have few files open, and a model may have one for each tensor.
const MOST_OPEN_FILES: usize = 64;

/// How much of its start tells a file of another kind.
const TELLING_BYTES: usize = 4096;

/// One of those files.
#[derive(Clone, Debug)]
pub struct Weights {
    pub contents: Arc<WeightFile>,
    pub readers: Readers,
}

impl Weights {
    /// The file as the importer takes it.
    pub fn to_import(&self) -> ExternalFile {
        let contents = self.contents.clone();
        match contents.whole() {
            Some(bytes) => ExternalFile::Whole(bytes.clone()),
            None => ExternalFile::InParts(contents.length(), Arc::new(move |range| contents.part(range))),
        }
    }
}

/// Where the caller has said that a model's files are, in place of beside it.
#[derive(Clone, Debug, Default)]
pub struct Places {
    pub folder: Option<PathBuf>,
    /// Their contents, by location with `./` in front. These come first.
    pub in_memory: BTreeMap<PathBuf, Bytes>,
}

/// One model's files. Each is opened once, so that all who hash or import the model see the same bytes.
#[derive(Debug, Default)]
pub struct ExternalFiles {
    pub places: Places,
    by_location: Mutex<BTreeMap<String, Result<Weights, String>>>,
    /// By identity, since a model can spell one file in any number of ways.
    by_file: Mutex<BTreeMap<Identity, Arc<WeightFile>>>,
}

impl ExternalFiles {
    pub fn new(places: Places) -> Self {
        Self { places, ..Self::default() }
    }

    /// The file that the model, which may have been read from `model`, calls `location`.
    pub fn get(&self, model: Option<&Path>, location: &str) -> Result<Weights, String> {
        if let Some(known) = lock(&self.by_location).get(location) {
            return known.clone();
        }
        let weights = self.read(model, location);
        lock(&self.by_location).entry(location.into()).or_insert(weights).clone()
    }

    /// Those that have been opened, by location.
    pub fn known(&self) -> Vec<(String, Weights)> {
        let files = lock(&self.by_location).clone().into_iter();
        files.filter_map(|(location, file)| Some((location, file.ok()?))).collect()
    }

    fn read(&self, model: Option<&Path>, location: &str) -> Result<Weights, String> {
        if let Some(bytes) = self.places.in_memory.get(&Path::new(".").join(location)) {
            return Ok(Weights {
                contents: WeightFile::held(bytes.clone()).into(),
                readers: Readers::default(),
            });
        }
        let (folder, model) = match (&self.places.folder, model) {
            (Some(folder), _) => (&**folder, None),
            (None, Some(model)) => (model.parent().unwrap_or(Path::new("")), Some(model)),
            (None, None) => {
                return Err(format!("its weights are in {location:?}, so it must be loaded by its path"));
            }
        };
        let path = locate(folder, model, location)?;
        let read = || {
            let file = File::open(&path)?;
            let identity = Identity::of_file(&file, &path)?;
            let known = lock(&self.by_file).get(&identity).cloned();
            let stays_open = lock(&self.by_file).len() < MOST_OPEN_FILES;
            let open = || WeightFile::new(&file, path.clone(), stays_open).map(Arc::new);
            let contents = known.map_or_else(open, Ok)?;
            lock(&self.by_file).insert(identity, contents.clone());
            let start = contents.part(0..contents.length().min(TELLING_BYTES));
            match mistaken_for(&start).filter(|_| !start.is_empty()) {
                Some(what) => Err(std::io::Error::other(what)),
                None => Ok(Weights { contents, readers: Readers::of(&file, &path) }),
            }
        };
        read().map_err(|error| format!("cannot read its weights from {:?}: {error}", folder.join(location)))
    }
}

/// No lock is held while a file is read, when another thread might fork.
fn lock<T>(map: &Mutex<T>) -> MutexGuard<'_, T> {
    map.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The paths that a location may mean: itself, and what it says if it was written on Windows.
/// There are none if even to look for it could do harm.
pub fn spellings(location: &str) -> Vec<String> {
    if is_ordinary_name(location) { vec![location.into(), location.replace('\\', "/")] } else { Vec::new() }
}

/// Finds the file that a model calls `location`.
///
/// With every link followed, the file must lie in `folder`, or in the folder that the
/// model's own file resolves to: in a Hugging Face snapshot both are links into `blobs/`.
fn locate(folder: &Path, model: Option<&Path>, location: &str) -> Result<PathBuf, String> {
    let outside = || {
        format!("its weights are in {location:?}, which is outside the model's folder; copy the file into it")
    };
    if !is_ordinary_name(location) {
        return Err(outside());
    }
    let folder = if folder == Path::new("") { Path::new(".") } else { folder };
    let resolved_folder = model.and_then(|model| fs::canonicalize(model).ok()?.parent().map(Path::to_owned));
    let allowed: Vec<PathBuf> = fs::canonicalize(folder).into_iter().chain(resolved_folder).collect();

    let named = folder.join(location);
    let places = spellings(location).into_iter().flat_map(|location| {
        [folder]
            .into_iter()
            .chain(allowed.last().map(|folder| &**folder))
            .map(move |folder| folder.join(&location))
    });
    let elsewhere = || places.into_iter().find_map(|path| fs::canonicalize(path).ok());
    let path = fs::canonicalize(&named).or_else(|error| elsewhere().ok_or(error)).map_err(|error| {
        format!(
            "its weights are in {named:?}, which cannot be read: {error}; keep that file beside the model"
        )
    })?;
    if !allowed.iter().any(|folder| path.starts_with(folder)) {
        return Err(outside());
    }
    // Opening a pipe would wait for ever.
    if !path.is_file() {
        return Err(format!("its weights are in {named:?}, which is not a file"));
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(windows)]
    fn no_drive_device_or_stream_can_be_named() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        fs::create_dir_all(at("model/parts")).unwrap();
        ["model/parts/0", "secret"].into_iter().for_each(|file| fs::write(at(file), file).unwrap());
        let files = ExternalFiles::default();
        let read = |location: &str| {
            files.get(Some(&at("model/model.onnx")), location).map(|file| file.contents.hold().clone())
        };
        assert_eq!(read("parts/0").unwrap(), "model/parts/0");
        assert_eq!(read(r".\PARTS\0").unwrap().as_ptr(), read("parts/0").unwrap().as_ptr());
        let secret = at("secret").to_str().unwrap().to_owned();
        let verbatim = format!(r"\\?\{secret}");
        for outside in [r"..\secret", &secret, &secret[2..], &verbatim, "C:secret", "parts/0:stream", "NUL"] {
            assert!(read(outside).unwrap_err().contains("outside the model's folder"), "{outside}");
        }
    }

    #[test]
    #[cfg(unix)]
    fn links_are_followed_but_not_out_of_the_two_folders() {
        use std::os::unix::fs::symlink;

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
        let read = |location: &str| {
            files.get(Some(&at("snapshot/model.onnx")), location).map(|file| file.contents.hold().clone())
        };
        assert_eq!(read("model.data").unwrap(), "blobs/weights");
        assert_eq!(read("weights").unwrap(), "blobs/weights");
        assert_eq!(read("parts/../parts/0").unwrap(), "snapshot/parts/0");
        assert_eq!(read(r".\parts\0").unwrap(), "snapshot/parts/0");
        for outside in
            ["../secret", r"..\secret", r"up\secret", "link", "up/secret", at("secret").to_str().unwrap()]
        {
            assert!(read(outside).unwrap_err().contains("outside the model's folder"), "{outside}");
        }
        assert!(read("parts").unwrap_err().contains("not a file"));
        assert!(read("absent").unwrap_err().contains("beside the model"));

        fs::write(at("blobs/weights"), "other").unwrap();
        assert_eq!(read("weights").unwrap(), "blobs/weights");
        assert_eq!(read("./weights").unwrap().as_ptr(), read("weights").unwrap().as_ptr());
    }
}
