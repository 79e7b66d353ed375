//! How to load a model.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use precast_device::OpenOptions;
use precast_runtime::{RandomSequence, StaticTable};

#[cfg(feature = "compiler")]
use crate::CompileOptions;
use crate::{Device, Error, Result, Target};

/// How to load a model. By default it runs on the CPU, with every core that the process may use.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    pub(crate) is_artifact: bool,
    pub(crate) device: Option<String>,
    pub(crate) keys: Option<PathBuf>,
    pub(crate) threads: Option<NonZeroUsize>,
    pub(crate) variant: Option<Target>,
    pub(crate) seed: Option<u64>,
    /// Counts the model's runs together with those of other compiles of it.
    pub(crate) sequence: Option<Arc<RandomSequence>>,
    /// The kernels, if what is loaded is the data of a static library.
    pub(crate) table: Option<&'static StaticTable>,
    #[cfg(feature = "compiler")]
    pub(crate) compile: CompileOptions,
}

impl LoadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says that what is loaded is an artifact, whatever it is called and whoever could have written
    /// it. An artifact holds native code: say so only of those that you would run as a program.
    pub fn artifact(self, is_artifact: bool) -> Self {
        Self { is_artifact, ..self }
    }

    /// Runs on the device of this name: see [`devices`](crate::devices).
    pub fn device(self, name: impl Into<String>) -> Self {
        Self { device: Some(name.into()), ..self }
    }

    /// Reaches a device on another machine with the keys in this folder, which `precast keys` made.
    pub fn keys(self, folder: impl Into<PathBuf>) -> Self {
        Self { keys: Some(folder.into()), ..self }
    }

    /// Uses this many threads, or with 0 the default. The number changes no bit of a result.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: NonZeroUsize::new(threads), ..self }
    }

    /// Uses the variant for this target, and not the best one that the device can run.
    pub fn variant(self, target: Target) -> Self {
        Self { variant: Some(target), ..self }
    }

    /// Makes the model's random numbers repeatable, as [`Model::set_seed`](crate::Model::set_seed) does.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// How to compile what is loaded, if it is not yet an artifact.
    #[cfg(feature = "compiler")]
    pub fn compile(self, compile: CompileOptions) -> Self {
        Self { compile, ..self }
    }

    /// Whether loading the file at `path` would take it to be an artifact, and run its code.
    pub fn is_artifact(&self, path: impl AsRef<Path>) -> bool {
        self.is_artifact || precast_artifact::is_artifact_name(path.as_ref())
    }

    /// Opens the device that a model would be loaded on.
    pub fn open_device(&self) -> Result<Device> {
        let name = self.device.as_deref().unwrap_or("cpu");
        let options = OpenOptions { threads: self.threads, keys: self.keys.clone() };
        crate::device::registry().open(name, &options).map(Device).map_err(Error::device)
    }

    /// The options of the compiler, with the target that `device` calls for unless some were named.
    #[cfg(feature = "compiler")]
    pub(crate) fn compile_for(&self, Device(device): &Device) -> Result<precast_driver::Options> {
        let mut options = precast_driver::Options { device: Some(device.clone()), ..self.compile.0.clone() };
        if options.targets.is_empty() {
            let standing = std::env::var("PRECAST_TARGET").ok().filter(|name| !name.is_empty());
            let targets = match (&self.variant, standing.filter(|_| device.attributes().name == "cpu")) {
                (Some(variant), _) => vec![variant.clone()],
                (_, Some(name)) => Target::named(&name).map_err(|error| error.about("PRECAST_TARGET"))?,
                _ => vec![Target(device.attributes().target.clone())],
            };
            options.targets.extend(targets.into_iter().map(|target| target.0));
        }
        Ok(options)
    }
}
