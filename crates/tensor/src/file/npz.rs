//! NumPy's `.npz`: a ZIP archive of `.npy` files.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Problem, Stored, contents, npy};
use crate::Tensor;

pub fn read(bytes: &[u8]) -> Result<Vec<Stored>, Problem> {
    let damaged = |error| contents(format!("it is damaged or cut off ({error})"));
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    if archive.file_names().any(|name| name.ends_with("data.pkl")) {
        return Err(contents("it was written by `torch.save`; use `numpy.save(file, tensor.numpy())`"));
    }
    let mut set = Vec::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        // An archive made in the Finder has folders and resource forks too.
        if entry.is_dir() || entry.name().starts_with("__MACOSX/") {
            continue;
        }
        let name = entry.name().strip_suffix(".npy").unwrap_or(entry.name()).to_owned();
        let tensor = npy::read(&mut entry).map_err(|problem| contents(format!("{name:?}: {problem}")))?;
        set.push(Stored { name: Some(name), position: None, tensor });
    }
    Ok(set)
}

pub fn write(to: &mut impl Write, tensors: &[(String, Tensor)]) -> Result<(), Problem> {
    // In memory first: a `ZipWriter` that is dropped after a failed write prints to standard error.
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let refused = |error| contents(format!("{error}"));
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}.npy"), options).map_err(refused)?;
        npy::write(&mut archive, tensor)?;
    }
    Ok(to.write_all(archive.finish().map_err(refused)?.get_ref())?)
}
