//! Tensors on disk: `.npy`, `.npz`, `.safetensors`, ONNX's `.pb`, and folders of ONNX test data.
//!
//! A file is read by what it holds, whatever it is called, and written by its extension.

mod folder;
mod npy;
mod npz;
mod pb;
mod read;
mod replace;
mod safetensors;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::{DType, Tensor, element_name};

pub use read::{Contents, changed, read, read_open};
pub use replace::Replacement;

/// Why a tensor file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {}: {problem}", path.display())]
pub struct FileError {
    verb: &'static str,
    path: PathBuf,
    problem: Problem,
}

/// What is wrong with a file, apart from which file it is.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The contents are not what they should be.
    #[error("{0}")]
    Contents(String),
}

fn contents(message: impl Into<String>) -> Problem {
    Problem::Contents(message.into())
}

impl FileError {
    fn reading(path: &Path, problem: impl Into<Problem>) -> Self {
        Self { verb: "read", path: path.into(), problem: problem.into() }
    }

    fn writing(path: &Path, problem: impl Into<Problem>) -> Self {
        Self { verb: "write", path: path.into(), problem: problem.into() }
    }
}

/// Which files of a test-data folder are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `input_N.pb`.
    Input,
    /// `output_N.pb`.
    Output,
}

/// One tensor of a set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// The name that it is stored under, if any.
    pub name: Option<String>,
    /// Its place among the model's inputs or outputs, where the file gives one.
    pub position: Option<usize>,
    /// The tensor.
    pub tensor: Tensor,
}

/// Reads every tensor of a file, or those of one role in a folder of ONNX test data.
pub fn read_set(path: &Path, role: Role) -> Result<Vec<Stored>, FileError> {
    if path.is_dir() { folder::read(path, role) } else { read_file(path) }
}

/// Reads a file that holds one tensor.
pub fn read_tensor(path: &Path) -> Result<Tensor, FileError> {
    Ok(read_one(path)?.tensor)
}

fn read_one(path: &Path) -> Result<Stored, FileError> {
    let [only] = <[Stored; 1]>::try_from(read_file(path)?).map_err(|set| {
        FileError::reading(path, contents(format!("it holds {} tensors where one was expected", set.len())))
    })?;
    Ok(only)
}

fn read_file(path: &Path) -> Result<Vec<Stored>, FileError> {
    let bytes = read(path).map_err(|error| FileError::reading(path, error))?;
    decode(bytes).map_err(|problem| FileError::reading(path, problem))
}

/// The tensors in the bytes of a file.
pub fn decode(bytes: Bytes) -> Result<Vec<Stored>, Problem> {
    if bytes.starts_with(npy::MAGIC) {
        Ok(vec![Stored { name: None, position: None, tensor: npy::read(&mut &bytes[..])? }])
    } else if bytes.starts_with(b"PK") {
        npz::read(&bytes)
    } else if safetensors::is_one(&bytes) {
        safetensors::read(&bytes)
    } else {
        pb::read(bytes).map(|stored| vec![stored])
    }
}

/// What a file is, if it is one of those that a failed download or checkout leaves behind.
pub fn mistaken_for(bytes: &[u8]) -> Option<&'static str> {
    let start = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start();
    let start = start[..start.len().min(32)].to_ascii_lowercase();
    if bytes.is_empty() {
        Some("the file is empty")
    } else if start.starts_with(b"version https://git-lfs") {
        Some("it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")
    } else if [&b"<!doctype"[..], b"<html", b"<head", b"<?xml"].iter().any(|tag| start.starts_with(tag)) {
        Some("it is a web page; download the file itself, from its raw or `resolve` link")
    } else {
        None
    }
}

/// How a set of tensors is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Folder,
    Npy,
    Npz,
    Proto,
    Safetensors,
}

impl Format {
    fn of(path: &Path, count: usize) -> Result<Self, Problem> {
        if names_folder(path) {
            return Ok(Self::Folder);
        }
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match extension.as_str() {
            "npz" => Ok(Self::Npz),
            "safetensors" => Ok(Self::Safetensors),
            "npy" | "pb" if count != 1 => {
                Err(contents(format!("a .{extension} file holds one tensor and there are {count}; use .npz")))
            }
            "npy" => Ok(Self::Npy),
            "pb" => Ok(Self::Proto),
            _ => Err(contents("the name must end in .npz, .safetensors, .npy, .pb or, for a folder, in /")),
        }
    }
}

/// Whether [`write_set`] makes a folder of this name.
pub fn names_folder(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().last().is_some_and(|&last| std::path::is_separator(last.into()))
}

/// Fails if [`write_set`] has no format for this name, so that a caller can say so before the work.
pub fn check_set_name(path: &Path) -> Result<(), FileError> {
    Format::of(path, 1).map(drop).map_err(|problem| FileError::writing(path, problem))
}

/// Writes named tensors, as a folder of ONNX test data if `path` ends in `/`. A failure leaves
/// what was there before.
pub fn write_set(path: &Path, role: Role, tensors: &[(&str, &Tensor)]) -> Result<(), FileError> {
    let replace = |encode: &dyn Fn(&mut Replacement) -> Result<(), Problem>| {
        let mut file = Replacement::of(path)?;
        encode(&mut file)?;
        Ok(file.commit()?)
    };
    let written = Format::of(path, tensors.len()).and_then(|format| match format {
        Format::Folder => folder::write(path, role, tensors),
        Format::Npy => replace(&|file| npy::write(file, tensors[0].1)),
        Format::Npz => replace(&|file| npz::write(file, &entries(tensors)?)),
        Format::Proto => replace(&|file| pb::write(file, tensors[0].0, tensors[0].1)),
        Format::Safetensors => replace(&|file| safetensors::write(file, &entries(tensors)?)),
    });
    written.map_err(|problem| FileError::writing(path, problem))
}

/// The entries of a file that is keyed by name. A model may list one output twice, and such a file cannot.
/// A sequence has an entry for each element, or if it has none, one with no rows. What is absent has no entry.
fn entries(tensors: &[(&str, &Tensor)]) -> Result<Vec<(String, Tensor)>, Problem> {
    let (mut names, mut keys, mut entries) = (HashSet::new(), HashSet::new(), Vec::new());
    for &(name, tensor) in tensors.iter().filter(|(name, _)| names.insert(*name)) {
        match tensor.elements() {
            Some(elements) if elements.is_empty() => {
                entries.push((name.into(), Tensor::vector::<f32>(Vec::new())))
            }
            Some(elements) => {
                entries.extend((0..).map(|position| element_name(name, position)).zip(elements))
            }
            None if tensor.dtype() == DType::Absent => {}
            None => entries.push((name.into(), tensor.clone())),
        }
    }
    match entries.iter().find(|(key, _)| !keys.insert(key)) {
        Some((key, _)) => {
            Err(contents(format!("two tensors would be called {key:?}; end the name in / for a folder")))
        }
        None => Ok(entries),
    }
}
