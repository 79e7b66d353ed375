//! Loading a model, and running it from any thread.

use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use precast_artifact::ArtifactFile;
use precast_runtime::LoadError;
use precast_tensor::file::Contents;

#[cfg(feature = "compiler")]
use crate::Source;
use crate::artifact::open_artifact;
use crate::{
    Device, DeviceBuffer, Error, Input, LoadOptions, Port, Result, RunOptions, Session, Tensor,
    WritableTensor,
};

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
    pub(crate) loaded: precast_runtime::Model,
    #[cfg(feature = "compiler")]
    pub(crate) is_from_artifact: bool,
    #[cfg(feature = "compiler")]
    pub(crate) path: Option<std::path::PathBuf>,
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
        return Self::from_source(&Source::open(path)?, options);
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
        return Self::from_source(&Source::from_bytes(bytes), options);
        #[cfg(not(feature = "compiler"))]
        Err(crate::artifact::refuse_model(&bytes, None))
    }

    /// Loads an ONNX or TFLite model that has been read already, through the compile cache. It refuses an artifact.
    #[cfg(feature = "compiler")]
    pub fn from_source(source: &Source, options: &LoadOptions) -> Result<Self> {
        crate::artifact::check_is_no_artifact(source.bytes(), source.0.path())?;
        let (start, device) = (Instant::now(), options.open_device()?);
        let (opening, compile) = (start.elapsed(), options.compile_for(&device)?);
        let load = |artifact| Self::new(artifact, &device, options, opening);
        let model =
            precast_driver::load_cached(&source.0, &compile, load).map_err(|error| source.error(error))?;
        compile.note_unmet_precision(model.loaded.variant().target.as_slice());
        Ok(Self { is_from_artifact: false, path: source.0.path().map(Path::to_owned), ..model })
    }

    fn from_artifact(artifact: Contents, path: Option<&Path>, options: &LoadOptions) -> Result<Self> {
        let (start, device) = (Instant::now(), options.open_device()?);
        let model = Self::new(artifact, &device, options, start.elapsed());
        Ok(Self {
            #[cfg(feature = "compiler")]
            path: path.map(Path::to_owned),
            ..model.map_err(|error| Error::load(error).about_file(path))?
        })
    }

    /// `opening` is the time that the device took to open.
    fn new(
        artifact: Contents,
        Device(device): &Device,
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
        Ok(Self {
            loaded,
            #[cfg(feature = "compiler")]
            is_from_artifact: true,
            #[cfg(feature = "compiler")]
            path: None,
            inputs,
            outputs,
            load_time: opening + start.elapsed(),
        })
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

    /// The device that it runs on.
    pub fn device(&self) -> Device {
        Device(self.loaded.device().clone())
    }

    /// Allocates this many bytes of zeros on its device.
    pub fn buffer(&self, bytes: usize) -> Result<DeviceBuffer> {
        self.device().buffer(bytes)
    }

    /// A new session, which may outlive the model.
    pub fn session(&self) -> Result<Session> {
        self.loaded.session().map(|session| Session(session.into())).map_err(Error::run)
    }
}
