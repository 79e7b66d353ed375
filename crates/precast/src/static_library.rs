//! Models that are linked into a program: writing one, and loading it.

#[cfg(feature = "compiler")]
use std::path::Path;

use bytes::Bytes;
use precast_runtime::StaticTable;
use precast_tensor::file::Contents;

#[cfg(feature = "compiler")]
use crate::{CompileOptions, Source, Target};
use crate::{Error, ErrorKind, LoadOptions, Model, Result};

/// Compiles the ONNX or TFLite model at `model` into `folder`, as a [`StaticLibrary`] whose files and symbols begin
/// with `name`. The targets must be CPUs. What was last written there is replaced, other files stay, and a failure
/// changes nothing.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))?;
/// # let folder = tempfile::tempdir()?;
/// precast::compile_static_library("model.onnx", &folder, "digits", &precast::CompileOptions::new())?;
/// assert!(folder.path().join("digits.c").exists());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[cfg(feature = "compiler")]
pub fn compile_static_library(
    model: impl AsRef<Path>,
    folder: impl AsRef<Path>,
    name: &str,
    options: &CompileOptions,
) -> Result<()> {
    Source::open(model)?.compile_static_library(folder, name, options).map(drop)
}

#[cfg(feature = "compiler")]
impl Source {
    /// Does what [`compile_static_library`] does, and gives the target of each variant that it has written.
    pub fn compile_static_library(
        &self,
        folder: impl AsRef<Path>,
        name: &str,
        options: &CompileOptions,
    ) -> Result<Vec<Target>> {
        let targets = precast_driver::compile_static_library(&self.0, &options.0, name, folder.as_ref());
        Ok(targets.map_err(Error::driver)?.into_iter().map(Target).collect())
    }
}

/// A model that is linked into this program, and so runs with no executable memory of its own. Compile `NAME.c`, as
/// the `cc` crate does in a build script, and declare the `NAME_library` that it defines:
///
/// ```no_run
/// use precast::{LoadOptions, Model, StaticLibrary};
///
/// unsafe extern "C" {
///     safe static digits_library: StaticLibrary;
/// }
///
/// pub fn load() -> precast::Result<Model> {
///     Model::load_static(&digits_library, &LoadOptions::new())
/// }
/// ```
#[derive(Debug)]
#[repr(transparent)]
pub struct StaticLibrary(StaticTable);

impl Model {
    /// Loads a model that is linked into this program, on the CPU. Its weights are used where they lie.
    pub fn load_static(library: &'static StaticLibrary, options: &LoadOptions) -> Result<Self> {
        let Some(data) = library.table()?.data() else {
            let message = "the static library was built without its data; give the bytes of NAME.c.precast to \
                           `precast_model_load_static_bytes` in C, or to `Model::load_static_bytes` in Rust";
            return Err(Error::new(ErrorKind::Artifact, message));
        };
        Self::load_static_bytes(library, data, options)
    }

    /// The same for a library that was built with `NAME_WITHOUT_DATA`, given the bytes of its `NAME.c.precast`. Those
    /// direct the kernels, so they must be as trusted as the program. Weights are used in place if the bytes start
    /// on a multiple of 64.
    pub fn load_static_bytes(
        library: &'static StaticLibrary,
        data: impl AsRef<[u8]> + Send + 'static,
        options: &LoadOptions,
    ) -> Result<Self> {
        let options = LoadOptions { table: Some(library.table()?), ..options.clone() };
        Self::from_artifact(Contents::Memory(Bytes::from_owner(data)), None, &options)
    }
}

impl StaticLibrary {
    fn table(&self) -> Result<&StaticTable> {
        self.0.check_version().map_err(|message| Error::new(ErrorKind::Artifact, message))?;
        Ok(&self.0)
    }
}
