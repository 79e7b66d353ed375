//! Decides what is an artifact, and so may run as code. What a file holds never decides that.

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;
use precast_artifact::{is_artifact, is_artifact_name};
use precast_tensor::file::{Contents, mistaken_for};

use crate::{Error, ErrorKind, Result};

/// Enough of a file to tell a web page or a Git LFS pointer by.
const START_BYTES: usize = 256;

const HOW_TO_SAY: &str = "`--artifact` for the command, `artifact=True` in Python, `LoadOptions::artifact` \
                          in Rust, or `precast_model_load_artifact` and its `_bytes` in C";

pub(crate) fn unreadable(path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display()))
}

fn start(contents: &Contents) -> io::Result<Bytes> {
    contents.part(0..contents.length().min(START_BYTES), None)
}

/// Opens the file at `path` if it is to be run: if the caller has said that it is an artifact, or
/// else if it is named as one and no other user could have written it.
pub(crate) fn open_artifact(path: &Path, is_declared: bool) -> Result<Option<Contents>> {
    if !is_declared && !is_artifact_name(path) {
        return Ok(None);
    }
    let unreadable = |error| unreadable(path, error);
    let file = File::open(path).map_err(unreadable)?;
    if !is_declared && let Err(untrusted) = precast_access::check_file(&file, path) {
        let message = format!(
            "an artifact holds native code, and {untrusted}\n\
             help: make it yours or the system's, and writable only by its owner; or if you trust those who \
             could have written it, say that it is an artifact: {HOW_TO_SAY}"
        );
        return Err(Error::new(ErrorKind::Artifact, message));
    }
    let contents = Contents::of(&file).map_err(unreadable)?;
    match mistaken_for(&start(&contents).map_err(unreadable)?) {
        Some(what) => {
            Err(Error::new(ErrorKind::Artifact, format!("{} is not an artifact: {what}", path.display())))
        }
        None => Ok(Some(contents)),
    }
}

/// Fails if what was given as a model is an artifact.
pub(crate) fn check_is_no_artifact(bytes: &[u8], path: Option<&Path>) -> Result<()> {
    if !is_artifact(bytes) {
        return Ok(());
    }
    let (subject, rename) = match path {
        Some(path) => (path.display().to_string(), "give it a name that ends in .precast, or "),
        None => ("what was given as bytes".to_owned(), ""),
    };
    let message = format!(
        "{subject} is not a model but an artifact, which holds native code, so it was not run\n\
         help: if you trust it as you would a program, {rename}say that it is an artifact: {HOW_TO_SAY}"
    );
    Err(Error::new(ErrorKind::Model, message))
}

/// Why a build without the compiler cannot load what was given as a model.
#[cfg(not(feature = "compiler"))]
pub(crate) fn refuse_model(bytes: &[u8], path: Option<&Path>) -> Error {
    let not_compiled = || Error::load(precast_artifact::FormatError::NotAnArtifact.into()).about_file(path);
    check_is_no_artifact(bytes, path).err().unwrap_or_else(not_compiled)
}

/// The same for a file.
#[cfg(not(feature = "compiler"))]
pub(crate) fn refuse_model_file(path: &Path) -> Error {
    match File::open(path).and_then(|file| start(&Contents::of(&file)?)) {
        Ok(start) => refuse_model(&start, Some(path)),
        Err(error) => unreadable(path, error),
    }
}
