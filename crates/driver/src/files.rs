//! Refuses a job that would write over a file that it reads, or write one file twice.

use std::collections::HashMap;
use std::fs;
use std::path::{self, Component, Path, PathBuf};

use precast_os::files::{self, fold_case, is_device_name};

use crate::external::spellings;
use crate::{Error, Options, Source, dump};

/// As many as Linux follows in one path.
const MOST_LINKS: usize = 40;

const WEIGHTS: &str = "a file of the model's weights";

/// Whether a file of this name is meant.
type Names = fn(&str) -> bool;

/// The files that one command or call reads and writes.
#[derive(Debug, Default)]
#[must_use]
pub struct Files {
    model: Option<PathBuf>,
    /// Its contents, if those have been read.
    source: Option<Source>,
    /// Each with what it is, for messages.
    inputs: Vec<(PathBuf, &'static str)>,
    outputs: Vec<PathBuf>,
    folders: Vec<(PathBuf, Names)>,
    dumps: Vec<PathBuf>,
}

impl Files {
    /// Those of compiling or loading the file at `model`, with its external weights.
    pub fn new(model: Option<&Path>, options: &Options) -> Self {
        // A bare name is looked for on the PATH.
        let programs = [&options.cc, &options.linker].into_iter().flatten();
        let programs = programs.filter(|program| program.components().count() > 1);
        let dumps: Vec<_> =
            options.distinct_targets().iter().filter_map(|target| dump::folder(options, target)).collect();
        let folders = dumps.iter().map(|folder| (folder.clone(), dump::is_dump as Names)).collect();
        Self { model: model.map(Path::to_owned), folders, dumps, ..Self::default() }
            .reading(model, "the model itself")
            .reading(programs, "a program that compiling runs")
            .reading(options.constant_files.iter().map(|(path, _)| path), "the value of a --const")
            .reading(options.function_files.iter().map(|(path, _)| path), "a file of --functions")
            .reading(options.samples.iter().flat_map(|samples| &samples.files), "a sample of --calibrate")
    }

    /// The same, for a model that has been read.
    pub fn of(source: &Source, options: &Options) -> Self {
        let in_folder = source.external.places.folder.iter().flat_map(|folder| {
            precast_onnx::external_locations(source.bytes().clone())
                .into_iter()
                .flat_map(|location| spellings(&location))
                .map(|location| folder.join(location))
        });
        Self { source: Some(source.clone()), ..Self::new(source.path(), options) }.reading(in_folder, WEIGHTS)
    }

    /// Adds files that are read.
    pub fn reading(mut self, paths: impl IntoIterator<Item: AsRef<Path>>, what: &'static str) -> Self {
        self.inputs.extend(paths.into_iter().map(|path| (path.as_ref().into(), what)));
        self
    }

    /// Adds the file at `path`, or if that is a folder, its files of some names.
    pub fn reading_in(self, path: Option<&Path>, names: Names, what: &'static str) -> Self {
        self.reading(path, what).reading(path.into_iter().flat_map(|folder| entries(folder, names)), what)
    }

    /// Adds files that are written or removed.
    pub fn writing(mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.outputs.extend(paths.into_iter().map(|path| path.as_ref().into()));
        self
    }

    /// Adds a folder in which files of some names are written.
    pub fn writing_in(mut self, folder: &Path, names: Names) -> Self {
        self.folders.push((folder.into(), names));
        self
    }

    /// Adds the folder of an export. It replaces only the files of the export before.
    pub(crate) fn exporting(self, folder: &Path) -> Self {
        self.writing_in(folder, |_| false).writing(precast_export::exported_files(folder))
    }

    /// Fails if doing the job would lose a file.
    pub fn check(mut self) -> Result<(), Error> {
        let named: Vec<_> = self.outputs.iter().map(|path| fold_case(&resolve(path))).collect();
        for (folder, names) in &self.folders {
            let resolved = fold_case(&resolve(folder));
            for (path, given) in named.iter().zip(&self.outputs) {
                let is_within = path.parent() == Some(&resolved) && is_named(path, *names);
                if is_within || (resolved.starts_with(path) && !path.exists()) {
                    return Err(twice(given, folder));
                }
            }
        }
        for (folder, names) in &self.folders {
            let resolved = resolve(folder);
            self.outputs.extend(resolved.is_file().then(|| folder.clone()));
            self.outputs
                .extend(entries(&resolved, *names).filter_map(|path| Some(folder.join(path.file_name()?))));
        }

        let mut outputs = HashMap::new();
        for path in &self.outputs {
            if let Some(other) = Identity::of(path).and_then(|identity| outputs.insert(identity, path)) {
                return Err(twice(path, other));
            }
        }
        // Finding the weights takes a pass over the model, which a new file cannot need.
        let replaces = outputs.values().any(|path| path.exists() || resolve(path).exists());
        let weights = self.model.filter(|_| replaces).map(|model| weights_of(&model, self.source));
        let weights = weights.into_iter().flatten().map(|path| (path, WEIGHTS));
        for (input, what) in self.inputs.into_iter().chain(weights).filter(|(input, _)| input.is_file()) {
            if let Some(&output) = Identity::of(&input).and_then(|identity| outputs.get(&identity)) {
                let alias = if *output == input { String::new() } else { format!(", {}", input.display()) };
                return Err(Error::Input(format!(
                    "{} is {what}{alias}, which writing would destroy; name another place for the output",
                    output.display()
                )));
            }
        }
        self.dumps
            .iter()
            .try_for_each(|folder| dump::check_is_free(folder, entries(&resolve(folder), dump::is_dump)))
    }
}

fn twice(path: &Path, other: &Path) -> Error {
    let (path, other) = (path.display(), other.display());
    Error::Input(format!(
        "the outputs {path} and {other} would be written over each other; name another place for one"
    ))
}

/// What all the paths to one file have in common.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Present(files::Identity),
    Absent(PathBuf),
}

impl Identity {
    /// None for what has no contents to lose: a folder, a pipe or a device.
    fn of(path: &Path) -> Option<Self> {
        if is_device_name(path) {
            return None;
        }
        let resolved = resolve(path);
        let found = [path, &resolved].into_iter().find(|path| path.exists());
        if found.is_some_and(|path| !path.is_file()) {
            return None;
        }
        let identity = found.and_then(|path| files::Identity::of_path(path).ok());
        Some(identity.map_or_else(|| Self::Absent(fold_case(&resolved)), Self::Present))
    }
}

/// Where `path` will lead once the folders on its way are made. Unlike `canonicalize`, this needs nothing to exist.
fn resolve(path: &Path) -> PathBuf {
    fn follow(resolved: &mut PathBuf, path: &Path, links: &mut usize) {
        for part in path.components() {
            if part == Component::ParentDir {
                resolved.pop();
                continue;
            }
            resolved.push(part);
            if matches!(part, Component::Normal(_))
                && let (Ok(target), ..MOST_LINKS) = (fs::read_link(&resolved), *links)
            {
                *links += 1;
                resolved.pop();
                follow(resolved, &target, links);
            }
        }
    }
    let mut resolved = PathBuf::new();
    follow(&mut resolved, &path::absolute(Path::new(".").join(path)).unwrap_or_default(), &mut 0);
    resolved
}

fn is_named(path: &Path, names: Names) -> bool {
    fold_case(path).file_name().and_then(|name| name.to_str()).is_some_and(names)
}

fn entries(folder: &Path, names: Names) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(move |path| is_named(path, names))
}

/// Every place where the importer may look for the model's weights. A pipe can be read only once,
/// and a model that cannot be read is the job's own to report.
fn weights_of(model: &Path, source: Option<Source>) -> Vec<PathBuf> {
    let may_have_some = model.is_file() && !precast_artifact::is_artifact_name(model);
    let source = source.or_else(|| may_have_some.then(|| Source::open(model).ok())?);
    let locations = source.map(|source| precast_onnx::external_locations(source.bytes().clone()));
    let beside = |location: String| [model, &resolve(model)].map(|model| model.with_file_name(&location));
    locations.into_iter().flatten().flat_map(|location| spellings(&location)).flat_map(beside).collect()
}
