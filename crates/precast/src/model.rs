//! Loading a model, and running it from any thread.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use precast_artifact::ArtifactFile;
use precast_device::{Device, OpenOptions};
use precast_runtime::{LoadError, RandomSequence};
use precast_tensor::file::Contents;

#[cfg(feature = "compiler")]
use crate::CompileOptions;
use crate::artifact::open_artifact;
use crate::{DeviceBuffer, Error, Input, Port, Result, RunOptions, Session, Target, Tensor, WritableTensor};

/// How to load a model. By default it runs on the CPU, with every core that the process may use.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    is_artifact: bool,
    device: Option<String>,
    keys: Option<PathBuf>,
    threads: Option<NonZeroUsize>,
    variant: Option<Target>,
    seed: Option<u64>,
    sequence: Option<Arc<RandomSequence>>,
    #[cfg(feature = "compiler")]
    compile: CompileOptions,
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

    /// Makes the model's random numbers repeatable, as [`Model::set_seed`] does.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Counts the model's runs together with those of other compiles of it.
    #[doc(hidden)]
    pub fn sequence(self, sequence: Arc<RandomSequence>) -> Self {
        Self { sequence: Some(sequence), ..self }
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

/// A model, ready to run. Share it between threads, and run it from all at once.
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

    /// Loads an ONNX or TFLite model through the compile cache, or an artifact whose name ends in
    /// `.precast`. Once it is loaded, nothing that is done to its files affects it.
    ///
    /// An artifact holds native code: load only those that you would run as a program. One that has
    /// another name, or that another user could have written, needs [`LoadOptions::artifact`].
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        if let Some(artifact) = open_artifact(path, options.is_artifact)? {
            return Self::from_artifact(artifact, Some(path), options);
        }
        #[cfg(feature = "compiler")]
        return Self::from_source(&precast_driver::Source::open(path).map_err(Error::driver)?, options);
        #[cfg(not(feature = "compiler"))]
        Err(crate::artifact::refuse_model_file(path))
    }

    /// Loads the bytes of an ONNX or TFLite model that holds its own weights, or with
    /// [`LoadOptions::artifact`], those of an artifact. An artifact's weights are used in place if the
    /// bytes start on a multiple of 64, so processes that each map one file share its memory.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static, options: &LoadOptions) -> Result<Self> {
        let bytes = Bytes::from_owner(bytes);
        if options.is_artifact {
            return Self::from_artifact(Contents::Memory(bytes), None, options);
        }
        #[cfg(feature = "compiler")]
        return Self::from_source(&precast_driver::Source::from_bytes(bytes), options);
        #[cfg(not(feature = "compiler"))]
        Err(crate::artifact::refuse_model(&bytes, None))
    }

    fn from_artifact(artifact: Contents, path: Option<&Path>, options: &LoadOptions) -> Result<Self> {
        let (start, device) = (Instant::now(), options.open_device()?);
        Self::new(artifact, &device, options, start.elapsed())
            .map_err(|error| Error::load(error).about_file(path))
    }

    /// `opening` is the time that the device took to open.
    fn new(
        artifact: Contents,
        device: &Arc<dyn Device>,
        options: &LoadOptions,
        opening: Duration,
    ) -> Result<Self, LoadError> {
        let (start, threads) = (Instant::now(), options.threads);
        let file = ArtifactFile::open(artifact.length(), move |range| artifact.part(range, threads))?;
        let variant = options.variant.clone().map(|variant| variant.0);
        let how = precast_runtime::LoadOptions { variant, threads, sequence: options.sequence.clone() };
        let loaded = precast_runtime::Model::load_file(&file, device.clone(), &how)?;
        if let Some(seed) = options.seed {
            loaded.set_seed(seed);
        }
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

    /// [`run`](Self::run) with options, and with outputs that can be changed.
    pub fn run_with(&self, inputs: &[Input<'_>], options: &RunOptions) -> Result<Vec<WritableTensor>> {
        let outputs = self.loaded.run_as(Input::inner(inputs), options.cancellation.as_ref());
        outputs.map(WritableTensor::all).map_err(Error::run)
    }

    /// Starts the sequence of random numbers that `seed` gives. Each run from now on, in any session,
    /// draws the next of them. Without a seed, every run takes one from the operating system.
    pub fn set_seed(&self, seed: u64) {
        self.loaded.set_seed(seed);
    }

    /// Allocates this many bytes of zeros on its device.
    pub fn buffer(&self, bytes: usize) -> Result<DeviceBuffer> {
        DeviceBuffer::new(self.loaded.device().clone(), bytes)
    }

    /// A new session, which may outlive the model.
    pub fn session(&self) -> Result<Session> {
        self.loaded.session().map(|session| Session(session.into())).map_err(Error::run)
    }
}

#[doc(hidden)]
impl Model {
    /// Loads a model that has been read already, through the compile cache.
    #[cfg(feature = "compiler")]
    pub fn from_source(source: &precast_driver::Source, options: &LoadOptions) -> Result<Self> {
        crate::check_is_no_artifact(source.bytes(), source.path())?;
        let (start, device) = (Instant::now(), options.open_device()?);
        let opening = start.elapsed();
        let load = |artifact| Self::new(artifact, &device, options, opening);
        precast_driver::load_cached(source, &options.compile_for(&device)?, load).map_err(|error| match error
        {
            precast_driver::Error::Load(error) => Error::load(error).about_file(source.path()),
            error => Error::driver(error),
        })
    }
}

#[doc(hidden)]
impl AsRef<precast_runtime::Model> for Model {
    fn as_ref(&self) -> &precast_runtime::Model {
        &self.loaded
    }
}
