//! Folders of `input_N.pb` and `output_N.pb`, as ONNX's test data has them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{FileError, Problem, Replacement, Role, Stored, contents, read_one, write_proto};
use crate::Tensor;

fn prefix(role: Role) -> &'static str {
    match role {
        Role::Input => "input_",
        Role::Output => "output_",
    }
}

fn numbered_files(folder: &Path, role: Role) -> io::Result<BTreeMap<usize, PathBuf>> {
    let number = |path: &Path| {
        path.file_name()?.to_str()?.strip_prefix(prefix(role))?.strip_suffix(".pb")?.parse().ok()
    };
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter_map(|path| Some((number(&path)?, path))).collect())
}

pub fn read(folder: &Path, role: Role) -> Result<Vec<Stored>, FileError> {
    let list = |role| numbered_files(folder, role).map_err(|error| FileError::reading(folder, error));
    let files = list(role)?;
    // The test data of a model with no inputs has outputs alone.
    if files.is_empty() && list(Role::Output)?.is_empty() {
        let inner = folder.join("test_data_set_0");
        let hint =
            if inner.is_dir() { format!("; did you mean {}?", inner.display()) } else { String::new() };
        let problem = contents(format!("the folder has no {}0.pb{hint}", prefix(role)));
        return Err(FileError::reading(folder, problem));
    }
    files
        .into_iter()
        .map(|(number, path)| Ok(Stored { position: Some(number), ..read_one(&path)? }))
        .collect()
}

pub fn write(folder: &Path, role: Role, tensors: &[(&str, &Tensor)]) -> Result<(), Problem> {
    fs::create_dir_all(folder)?;
    // Every file is on the disk before any takes an old one's place.
    let mut files = Vec::new();
    for (number, (name, tensor)) in tensors.iter().enumerate() {
        let mut file = Replacement::of(&folder.join(format!("{}{number}.pb", prefix(role))))?;
        write_proto(&mut file, name, tensor)?;
        file.sync()?;
        files.push(file);
    }
    files.into_iter().try_for_each(Replacement::commit)?;
    // What is left of a longer set would be read back as part of this one.
    numbered_files(folder, role)?.range(tensors.len()..).try_for_each(|(_, path)| fs::remove_file(path))?;
    Ok(())
}
