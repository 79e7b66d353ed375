//! Loading a model, and running it from any thread.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use precast_device::{Device, OpenOptions};

#[cfg(feature = "compiler")]
use crate::CompileOptions;
use crate::{DeviceBuffer, Error, ErrorKind, Input, Port, Result, Session, Target, Tensor};

/// How to load a model. By default it runs on the CPU, with every core that the process may use.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    device: Option<String>,
    keys: Option<PathBuf>,
    threads: Option<NonZeroUsize>,
    variant: Option<Target>,
    #[cfg(feature = "compiler")]
    compile: CompileOptions,
}

impl LoadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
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

    /// How to compile what is loaded, if it is not yet an artifact.
    #[cfg(feature = "compiler")]
    pub fn compile(self, compile: CompileOptions) -> Self {
        Self { compile, ..self }
    }

    #[doc(hidden)]
    pub fn open_device(&self) -> Result<Arc<dyn Device>> {
        let name = self.device.as_deref().unwrap_or("cpu");
        let options = OpenOptions { threads: self.threads, keys: self.keys.clone() };
        crate::device::registry().open(name, &options).map_err(Error::device)
    }

    /// The options of the compiler, with the target that `device` calls for unless some were named.
    #[cfg(feature = "compiler")]
    fn compile_for(&self, device: &Arc<dyn Device>) -> Result<precast_driver::Options> {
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

/// A model, ready to run. It is immutable: share it between threads, and run it from all at once.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))?;
/// use precast::{Input, LoadOptions, Model};
///
/// let model = Model::load_with("model.onnx", &LoadOptions::new().threads(1))?;
/// std::thread::scope(|scope| {
///     for batch in 1..4 {
///         let model = &model;
///         scope.spawn(move || {
///             let (shape, pixels) = ([batch, 1, 8, 8], vec![0f32; batch * 64]);
///             let outputs = model.run(&[Input::from_slice("image", &shape, &pixels)]).unwrap();
///             assert_eq!(outputs[1].shape(), [batch, 10]);
///         });
///     }
/// });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Model {
    loaded: precast_runtime::Model,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    load_time: Duration,
}

impl Model {
    /// [`Model::load_with`] the default options.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// Loads an artifact, or an ONNX or TFLite model through the compile cache.
    ///
    /// An artifact holds native code: load only those that you would run as a program. Its file is
    /// mapped, so to update it while it is loaded, rename a new one over it.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let (path, start) = (path.as_ref(), Instant::now());
        let unreadable =
            |error| Error::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display()));
        Self::new(precast_tensor::file::map(path).map_err(unreadable)?, Some(path), options, start)
    }

    /// Loads the bytes of an artifact, or of an ONNX or TFLite model that holds its own weights. An artifact's
    /// weights are used in place if the bytes start on a multiple of 64, and are copied otherwise.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static, options: &LoadOptions) -> Result<Self> {
        Self::new(Bytes::from_owner(bytes), None, options, Instant::now())
    }

    fn new(bytes: Bytes, path: Option<&Path>, options: &LoadOptions, start: Instant) -> Result<Self> {
        let device = options.open_device()?;
        let opening = start.elapsed();
        #[cfg(feature = "compiler")]
        let bytes = match precast_driver::Source::new(path, bytes) {
            source if source.is_artifact() => source.bytes().clone(),
            source => precast_driver::compile_cached(&source, &options.compile_for(&device)?)
                .map_err(Error::driver)?,
        };
        let start = Instant::now();
        let variant = options.variant.clone().map(|variant| variant.0);
        let how = precast_runtime::LoadOptions { variant, threads: options.threads, sequence: None };
        let loaded = precast_runtime::Model::load(bytes, device, &how).map_err(|error| match path {
            Some(path) => Error::load(error).about(path.display()),
            None => Error::load(error),
        })?;
        let interface = loaded.interface();
        let [inputs, outputs] =
            [&interface.inputs, &interface.outputs].map(|ports| ports.iter().map(Port::new).collect());
        Ok(Self { loaded, inputs, outputs, load_time: opening + start.elapsed() })
    }

    /// Its inputs, in the model's order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// Its outputs, in the order in which a run returns them.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The keys and values that the model's file holds about itself.
    pub fn metadata(&self) -> &[(String, String)] {
        &self.loaded.interface().metadata
    }

    /// The target of the variant that was chosen.
    pub fn variant(&self) -> &str {
        &self.loaded.variant().name
    }

    /// How long loading took, leaving out compiling and the search of the cache.
    pub fn load_time(&self) -> Duration {
        self.load_time
    }

    /// Runs the model, and returns its outputs in order.
    pub fn run(&self, inputs: &[Input<'_>]) -> Result<Vec<Tensor>> {
        Ok(self.loaded.run(Input::inner(inputs)).map_err(Error::run)?.into_iter().map(Tensor).collect())
    }

    /// Allocates this many bytes of zeros on its device.
    pub fn buffer(&self, bytes: usize) -> Result<DeviceBuffer> {
        DeviceBuffer::new(self.loaded.device().clone(), bytes)
    }

    /// A new session, which may outlive the model.
    pub fn session(&self) -> Result<Session> {
        self.loaded.session().map(Session).map_err(Error::run)
    }
}

#[doc(hidden)]
impl AsRef<precast_runtime::Model> for Model {
    fn as_ref(&self) -> &precast_runtime::Model {
        &self.loaded
    }
}
