//! The files beside a model that hold its weights. A model is untrusted, so it may name no others.

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use precast_tensor::file::{map, mistaken_for};

/// Maps the file that the model at `model` calls `location`.
///
/// With every link followed, the file must lie in the model's folder, or in the folder that the
/// model's own file resolves to: in a Hugging Face snapshot both are links into `blobs/`.
pub fn external_data(model: &Path, location: &str) -> Result<Bytes, String> {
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
    let bytes = map(&path).map_err(|error| format!("cannot read its weights from {named:?}: {error}"))?;
    match mistaken_for(&bytes).filter(|_| !bytes.is_empty()) {
        Some(what) => Err(format!("cannot read its weights from {named:?}: {what}")),
        None => Ok(bytes),
    }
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

        let read = |location: &str| external_data(&at("snapshot/model.onnx"), location);
        assert_eq!(read("model.data").unwrap(), "blobs/weights");
        assert_eq!(read("weights").unwrap(), "blobs/weights");
        assert_eq!(read("parts/../parts/0").unwrap(), "snapshot/parts/0");
        for outside in ["../secret", "link", "up/secret", at("secret").to_str().unwrap()] {
            assert!(read(outside).unwrap_err().contains("outside the model's folder"), "{outside}");
        }
        assert!(read("parts").unwrap_err().contains("not a file"));
        assert!(read("absent").unwrap_err().contains("beside the model"));
    }
}
