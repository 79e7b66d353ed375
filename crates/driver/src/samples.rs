//! The samples that a model is calibrated on.
//!
//! Calibration goes through them several times, and a model may be compiled again much later, but a user's iterator
//! gives them once and files can change. So they are copied, one at a time, into a temporary file that has no name.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use precast_access::{Readers, temporary_folders};
use precast_artifact::{Extent, Interface};
use precast_cache::Key;
use precast_os::files::read_exact_at;
use precast_tensor::file::{Role, Stored, read_set};
use precast_tensor::{DType, Tensor};

use crate::Error;
use crate::inputs::{declaration_of, match_inputs};

/// The endings of the files in a folder that are samples.
const EXTENSIONS: [&str; 4] = ["npy", "npz", "pb", "safetensors"];

/// What messages call the copy.
const COPY: &str = "a temporary file for the samples";

/// The two groups of tensors that [`match_inputs`] takes.
pub type Set = [Vec<Stored>; 2];

/// Typical inputs of a model. Clones share them.
#[derive(Clone, Debug)]
pub struct Samples {
    copy: Arc<Spool>,
    /// Whether there is one set, in which the first axis counts samples.
    is_stacked: bool,
    /// The files that they came from, if they did.
    pub(crate) files: Vec<PathBuf>,
    /// Who can read all of those, and so may read what is learnt from them.
    pub(crate) readers: Readers,
}

#[derive(Debug)]
struct Spool {
    file: File,
    /// Each set, with its name for messages.
    sets: Vec<(String, [Vec<Array>; 2])>,
    key: Key,
}

/// A [`Stored`] whose bytes lie in the file.
#[derive(Debug)]
struct Array {
    name: Option<String>,
    position: Option<usize>,
    dtype: DType,
    shape: Vec<usize>,
    offset: usize,
    length: usize,
}

impl Samples {
    /// One sample for each set. What is learnt from them is for this user alone.
    pub fn from_sets(sets: impl Iterator<Item = Set>) -> Result<Self, Error> {
        Self::new(sets.zip(1..).map(|(set, number)| Ok((format!("sample {number}"), set))), false)
    }

    /// The same, for one set in which the first axis counts samples.
    pub fn from_stacked(set: Set) -> Result<Self, Error> {
        Self::new([Ok(("the samples".into(), set))].into_iter(), true)
    }

    /// Reads a folder of sets, or one set in which the first axis counts samples.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let is_stacked = !path.is_dir() || path.join("input_0.pb").exists();
        let is_set = |path: &PathBuf| match path.is_dir() {
            true => path.join("input_0.pb").exists(),
            false => EXTENSIONS.iter().any(|&known| path.extension().is_some_and(|own| own == known)),
        };
        let paths =
            if is_stacked { vec![path.into()] } else { entries(path)?.into_iter().filter(is_set).collect() };
        if paths.is_empty() {
            return Err(Error::Input(format!(
                "there are no samples to calibrate on in {}\n\
                 help: each is a .npz, .npy, .safetensors or .pb file, or a folder with input_0.pb",
                path.display()
            )));
        }
        let read = |path: &PathBuf| {
            let set = read_set(path, Role::Input).map_err(|error| Error::Input(error.to_string()))?;
            Ok((path.display().to_string(), [set, Vec::new()]))
        };
        let samples = Self::new(paths.iter().map(read), is_stacked)?;

        let mut files = Vec::new();
        for path in paths {
            let is_input = |path: &PathBuf| {
                path.file_name().and_then(|name| Role::Input.position(name.to_str()?)).is_some()
            };
            files.extend(if path.is_dir() {
                entries(&path)?.into_iter().filter(is_input).collect()
            } else {
                vec![path]
            });
        }
        let readers =
            files.iter().map(|path| readers_of(path)).reduce(|all, one| all.and(&one)).unwrap_or_default();
        Ok(Self { files, readers, ..samples })
    }

    fn new(
        sets: impl Iterator<Item = Result<(String, Set), Error>>,
        is_stacked: bool,
    ) -> Result<Self, Error> {
        let folder = temporary_folders().next().unwrap_or_else(std::env::temp_dir);
        let mut file = tempfile::tempfile_in(folder).map_err(Error::writing(Path::new(COPY)))?;
        let (mut copies, mut key, mut end) = (Vec::new(), Key::of(&is_stacked), 0);
        for set in sets {
            let ((name, groups), mut copy) = (set?, [Vec::new(), Vec::new()]);
            for (group, stored) in
                groups.into_iter().enumerate().flat_map(|(n, all)| all.into_iter().map(move |it| (n, it)))
            {
                let Stored { name, position, tensor } = stored;
                key = Key::of(&(key, copies.len(), group, &name, position, &tensor));
                file.write_all(tensor.bytes()).map_err(Error::writing(Path::new(COPY)))?;
                let (dtype, shape, length) = (tensor.dtype(), tensor.shape().into(), tensor.bytes().len());
                copy[group].push(Array { name, position, dtype, shape, offset: end, length });
                end += length;
            }
            copies.push((name, copy));
        }
        if copies.is_empty() {
            return Err(Error::Input("there are no samples to calibrate on".into()));
        }
        let copy = Arc::new(Spool { file, sets: copies, key });
        Ok(Self { copy, is_stacked, files: Vec::new(), readers: Readers::default() })
    }

    /// The hash of them all.
    pub(crate) fn key(&self) -> &Key {
        &self.copy.key
    }

    /// How many there are, for a model of this interface.
    pub(crate) fn count(&self, interface: &Interface) -> Result<usize, Error> {
        let (name, groups) = &self.copy.sets[0];
        if !self.is_stacked {
            return Ok(self.copy.sets.len());
        }
        let mut counts = Vec::new();
        for (array, group) in groups.iter().flat_map(|group| group.iter().map(move |array| (array, group))) {
            let Some(shape) = array.shape_of_sample(group.len(), interface) else { continue };
            let what = format!("{}{:?}", array.dtype, array.shape);
            let what = array.name.as_ref().map_or(what.clone(), |name| format!("{name:?}, {what}"));
            if array.dtype.bytes() == 0 || array.shape.is_empty() {
                return Err(Error::Input(format!(
                    "{name}: {what} cannot be cut into samples along a first axis; give a set for each sample"
                )));
            }
            let rows = if shape.len() == array.shape.len() { shape[0] } else { 1 };
            if array.shape[0] < rows.max(1) {
                return Err(Error::Input(format!(
                    "{name}: {what} has no samples, each of which needs {rows} of its rows"
                )));
            }
            counts.push((array.shape[0] / rows.max(1), what, array.length));
        }
        match counts.iter().find(|(count, ..)| *count != counts[0].0) {
            Some((count, what, _)) => Err(Error::Input(format!(
                "{name}: the first axis counts samples, but {} has {} and {what} has {count}",
                counts[0].1, counts[0].0
            ))),
            // Nothing but their data bounds how many rows a file can claim.
            None => Ok(counts.iter().find(|(.., length)| *length > 0).map_or(1, |&(count, ..)| count)),
        }
    }

    /// What messages call a sample.
    pub(crate) fn name(&self, number: usize) -> String {
        match self.is_stacked {
            true => format!("sample {} of {}", number + 1, self.copy.sets[0].0),
            false => self.copy.sets[number].0.clone(),
        }
    }

    /// A sample's tensor for each of the interface's inputs. `note` hears what [`match_inputs`] has to say.
    pub(crate) fn inputs(
        &self,
        number: usize,
        interface: &Interface,
        note: &mut dyn FnMut(String),
    ) -> Result<Vec<Tensor>, Error> {
        let read = |group: &[Array]| -> Result<Vec<Stored>, Error> {
            let stored = |array: &Array| {
                let part = self.is_stacked.then(|| array.shape_of_sample(group.len(), interface)).flatten();
                let tensor = match part {
                    Some(shape) => {
                        let length = shape.iter().product::<usize>() * array.dtype.bytes();
                        self.tensor(array.dtype, shape, array.offset + number * length, length)?
                    }
                    // Only its name matters, for saying that the model has no such input.
                    None if self.is_stacked => Tensor::absent(),
                    None => self.tensor(array.dtype, array.shape.clone(), array.offset, array.length)?,
                };
                Ok(Stored { name: array.name.clone(), position: array.position, tensor })
            };
            let is_fixed =
                |array: &&Array| interface.fixed.iter().any(|fixed| Some(&fixed.name) == array.name.as_ref());
            group.iter().filter(|array| !(self.is_stacked && is_fixed(array))).map(stored).collect()
        };
        let [set, named] = &self.copy.sets[if self.is_stacked { 0 } else { number }].1;
        match_inputs(interface, read(set)?, read(named)?, note)
            .map_err(|misfit| Error::Input(format!("{}: {misfit}", self.name(number))))
    }

    fn tensor(&self, dtype: DType, shape: Vec<usize>, offset: usize, length: usize) -> Result<Tensor, Error> {
        let mut bytes = vec![0; length];
        read_exact_at(&self.copy.file, &mut bytes, offset as u64).map_err(Error::reading(Path::new(COPY)))?;
        Tensor::from_bytes(dtype, shape, bytes.into()).map_err(|error| Error::Internal(error.to_string()))
    }
}

impl Array {
    /// The shape of one sample's part of it, if it is for an input. Its first axis is either the input's own,
    /// of which a sample has as many rows as the input has fixed or else one, or it is a further axis.
    fn shape_of_sample(&self, arrays: usize, interface: &Interface) -> Option<Vec<usize>> {
        let stored = Stored { name: self.name.clone(), position: self.position, tensor: Tensor::absent() };
        let (declared, rest) =
            (&declaration_of(interface, &stored, arrays)?.shape, self.shape.get(1..).unwrap_or_default());
        Some(match declared.first() {
            _ if declared.len() != self.shape.len() => rest.into(),
            Some(&Extent::Fixed(rows)) => [&[rows], rest].concat(),
            _ => [&[1], rest].concat(),
        })
    }
}

/// What a folder holds that is not hidden, by name.
fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
    let shown = |entry: &fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut paths: Vec<_> =
        listed.map_err(Error::reading(folder))?.into_iter().filter(shown).map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

/// Who can read the file at `path`.
pub(crate) fn readers_of(path: &Path) -> Readers {
    // Opening a pipe again would wait for a writer.
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    file.map(|file| Readers::of(&file, path)).unwrap_or_default()
}
