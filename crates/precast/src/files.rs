//! Refusing a job that would write over its own files.

use std::path::{Path, PathBuf};

use precast_tensor::file::{Role, check_set_name, names_folder};

use crate::{Error, ErrorKind, LoadOptions, Result};

/// The files that a job of several calls reads and writes, to be checked before the first. Each call that
/// compiles or exports checks those that it knows of by itself.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))?;
/// use precast::{Files, LoadOptions};
///
/// let files = Files::new("model.onnx", &LoadOptions::new()).inputs("seven.npy").outputs("../digits/seven.npy");
/// assert!(files.check().unwrap_err().to_string().contains("an input of the run"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Files {
    files: precast_driver::Files,
    sets: Vec<PathBuf>,
}

fn is_output(name: &str) -> bool {
    Role::Output.position(name).is_some()
}

impl Files {
    /// Those of loading `model`: its weights, and the constants, programs, keys and folder that `options` name.
    pub fn new(model: impl AsRef<Path>, options: &LoadOptions) -> Self {
        let (is_key, what) =
            (|name: &str| name.ends_with(".key") || name.ends_with(".crt"), "one of the keys");
        let clients = options.keys.as_ref().map(|keys| keys.join("clients"));
        let files = precast_driver::Files::new(Some(model.as_ref()), &options.compile.0)
            .reading_in(options.keys.as_deref(), is_key, what)
            .reading_in(clients.as_deref(), is_key, what);
        Self { files, sets: Vec::new() }
    }

    /// Adds a tensor, or a set of inputs, that is read.
    pub fn inputs(self, path: impl AsRef<Path>) -> Self {
        let is_input = |name: &str| Role::Input.position(name).is_some();
        Self { files: self.files.reading_in(Some(path.as_ref()), is_input, "an input of the run"), ..self }
    }

    /// Adds a set of outputs that is read.
    pub fn expected(self, path: impl AsRef<Path>) -> Self {
        Self { files: self.files.reading_in(Some(path.as_ref()), is_output, "an expected result"), ..self }
    }

    /// Adds a set of outputs that is written.
    pub fn outputs(mut self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        self.sets.push(path.into());
        if names_folder(path) {
            Self { files: self.files.writing_in(path, is_output), ..self }
        } else {
            self.writing(path)
        }
    }

    /// Adds any other file that is written.
    pub fn writing(self, path: impl AsRef<Path>) -> Self {
        Self { files: self.files.writing([path]), ..self }
    }

    /// Fails if the job would write over a file that it reads or write one file twice, by any path or link, or if
    /// the name of a set of outputs gives it no format.
    pub fn check(self) -> Result<()> {
        self.files.check().map_err(Error::driver)?;
        self.sets
            .iter()
            .try_for_each(|set| check_set_name(set))
            .map_err(|error| Error::new(ErrorKind::Io, error))
    }
}
