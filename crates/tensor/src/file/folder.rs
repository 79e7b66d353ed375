//! Folders of `input_N.pb` and `output_N.pb`, as ONNX's test data has them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{FileError, Problem, Replacement, Role, Stored, contents, pb, read_one};
use crate::Tensor;

fn prefix(role: Role) -> &'static str {
    match role {
        Role::Input => "input_",
        Role::Output => "output_",
    }
}

impl Role {
    /// The position of the tensor that a folder's file of this name holds, if it is one of this role.
    pub fn position(self, name: &str) -> Option<usize> {
        name.strip_prefix(prefix(self))?.strip_suffix(".pb")?.parse().ok()
    }

    fn file_name(self, position: usize) -> String {
        format!("{}{position}.pb", prefix(self))
    }
}

fn numbered_files(folder: &Path, role: Role) -> io::Result<BTreeSet<(usize, PathBuf)>> {
    let number = |path: &Path| role.position(path.file_name()?.to_str()?);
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

/// Fails if the folder has a file that would be read back with a new set of `count` tensors, and is none of them.
fn check_no_surplus(folder: &Path, role: Role, count: usize) -> Result<(), Problem> {
    let is_surplus =
        |(number, path): &(usize, PathBuf)| *number >= count || !path.ends_with(role.file_name(*number));
    match numbered_files(folder, role).unwrap_or_default().into_iter().find(is_surplus) {
        Some((_, path)) => Err(contents(format!(
            "{} would be left over, and read back as part of this set of {count}; remove it, or name another folder",
            path.display()
        ))),
        None => Ok(()),
    }
}

pub fn write(folder: &Path, role: Role, tensors: &[(&str, &Tensor)]) -> Result<(), Problem> {
    fs::create_dir_all(folder)?;
    check_no_surplus(folder, role, tensors.len())?;
    // Every file is on the disk before any takes an old one's place.
    let mut files = Vec::new();
    for (number, (name, tensor)) in tensors.iter().enumerate() {
        let mut file = Replacement::of(&folder.join(role.file_name(number)))?;
        pb::write(&mut file, name, tensor)?;
        file.sync()?;
        files.push(file);
    }
    Ok(files.into_iter().try_for_each(Replacement::commit)?)
}
