//! Loading a model, and running it from any thread.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
#[cfg(feature = "compiler")]
use precast_driver::{Retained, Signature, Specialisation};
use precast_tensor::file::Contents;

use crate::artifact::open_artifact;
use crate::buffer::SharedStream;
use crate::loaded::Loaded;
use crate::{
    Device, DeviceBuffer, DeviceTensor, Error, Input, LoadOptions, Port, Result, RunOptions, Session, Tensor,
    WritableTensor,
};
#[cfg(feature = "compiler")]
use crate::{Source, specialiser::Specialiser};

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
///
/// Where an input decides a rank or an axis, or a run feeds an [initialiser](Self::initialisers), that run first
/// compiles the model for what it is given, through the cache. It fixes as little as will do, so that later runs
/// can share the compile. An artifact is never compiled again.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/tests/models"))?;
/// use precast::{Input, Model};
///
/// // The input `axes` says what to sum.
/// let model = Model::load("reduce.onnx")?;
/// let x = Input::from_slice("x", &[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
/// let sums = model.run(&[x, Input::from_slice("axes", &[1], &[1i64])])?;
/// assert_eq!(*sums[0].values::<f32>()?, [6.0, 15.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Model {
    pub(crate) code: Code,
    #[cfg(feature = "compiler")]
    pub(crate) is_from_artifact: bool,
    #[cfg(feature = "compiler")]
    pub(crate) path: Option<std::path::PathBuf>,
    inputs: Vec<Port>,
    initialisers: Vec<Port>,
    outputs: Vec<Port>,
    /// For the outputs that are left on the device.
    transfers: Arc<SharedStream>,
}

#[derive(Debug)]
pub(crate) enum Code {
    /// An artifact, or a model of which no compile could be told more.
    Fixed(Box<Loaded>),
    #[cfg(feature = "compiler")]
    Specialising(Arc<Specialiser>),
}

impl Model {
    /// [`Model::load_with`] the default options.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// Loads an ONNX or TFLite model through the compile cache, or an artifact whose name ends in
    /// `.precast`. Nothing that is done to its files affects what has been loaded. A large model that has been compiled
    /// once is not kept in memory as well, so a run that needs another compile reads it again, and fails if it has changed.
    ///
    /// An artifact holds native code: load only those that you would run as a program. One that has
    /// another name, or that another user could have written, needs [`LoadOptions::artifact`].
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        if let Some(artifact) = open_artifact(path, options.is_artifact)? {
            return Self::from_artifact(artifact, Some(path), options);
        }
        #[cfg(feature = "compiler")]
        return Self::compile(&Source::open(path)?, options, Retained::cheaply);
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
    /// It shares the source's bytes for as long as a run might need another compile.
    #[cfg(feature = "compiler")]
    pub fn from_source(source: &Source, options: &LoadOptions) -> Result<Self> {
        Self::compile(source, options, Retained::in_memory)
    }

    #[cfg(feature = "compiler")]
    fn compile(
        source: &Source,
        options: &LoadOptions,
        retain: fn(&precast_driver::Source) -> Retained,
    ) -> Result<Self> {
        crate::artifact::check_is_no_artifact(source.bytes(), source.0.path())?;
        let (start, device) = (Instant::now(), options.open_device()?);
        // All its compiles draw from one sequence.
        let shared = LoadOptions { sequence: Some(Arc::default()), seed: None, ..options.clone() };
        let general = match Loaded::compile(source, &device, &shared, start.elapsed()) {
            Err(error) if error.needs().is_empty() => return Err(error),
            general => general,
        };
        let compile = &options.compile.0;
        let signature = Signature::of(&source.0, compile).map_err(Error::driver)?;
        if let Ok(general) = &general {
            compile.note_unmet_precision(general.model.variant().target.as_slice());
        }
        if source.0.is_tflite() {
            compile.note_other_signatures(&signature.metadata);
        }
        let initialisers = signature.optional.iter().map(Port::declared).collect();
        let code = match general {
            Ok(general) if !signature.can_vary() => Code::Fixed(general.into()),
            general => {
                let source = if general.is_ok() { retain(&source.0) } else { Retained::in_memory(&source.0) };
                Code::Specialising(Specialiser::new(general, signature, source, device, shared)?.into())
            }
        };
        let path = source.0.path().map(Path::to_owned);
        let model = Self { is_from_artifact: false, path, initialisers, ..Self::new(code) };
        if let Some(seed) = options.seed {
            model.set_seed(seed);
        }
        Ok(model)
    }

    pub(crate) fn from_artifact(
        artifact: Contents,
        path: Option<&Path>,
        options: &LoadOptions,
    ) -> Result<Self> {
        let (start, device) = (Instant::now(), options.open_device()?);
        let loaded = Loaded::new(artifact, &device, options, start.elapsed());
        Ok(Self {
            #[cfg(feature = "compiler")]
            path: path.map(Path::to_owned),
            ..Self::new(Code::Fixed(loaded.map_err(|error| Error::load(error).about_file(path))?.into()))
        })
    }

    fn new(code: Code) -> Self {
        let compiled = |loaded: &Loaded| {
            let interface = loaded.model.interface();
            [&interface.inputs, &interface.outputs].map(|ports| ports.iter().map(Port::new).collect())
        };
        let [inputs, outputs] = match &code {
            Code::Fixed(loaded) => compiled(loaded),
            #[cfg(feature = "compiler")]
            Code::Specialising(model) => model.general.as_ref().map(compiled).unwrap_or_else(|_| {
                let Signature { required, outputs, .. } = &model.signature;
                [required, outputs].map(|ports| ports.iter().map(Port::declared).collect())
            }),
        };
        Self {
            code,
            #[cfg(feature = "compiler")]
            is_from_artifact: true,
            #[cfg(feature = "compiler")]
            path: None,
            inputs,
            initialisers: Vec::new(),
            outputs,
            transfers: Arc::default(),
        }
    }

    /// Its inputs, in the model's order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The further inputs that a run may give, in the place of their initialisers. Each is a constant in the runs
    /// that do not. An artifact has none.
    pub fn initialisers(&self) -> &[Port] {
        &self.initialisers
    }

    /// Its outputs, in the order in which a run returns them. If it can be compiled only for a run's inputs, these are
    /// what its file claims, with `f32` for a type that is left out.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The keys and values that the model's file holds about itself.
    pub fn metadata(&self) -> &[(String, String)] {
        match &self.code {
            Code::Fixed(loaded) => &loaded.model.interface().metadata,
            #[cfg(feature = "compiler")]
            Code::Specialising(model) => &model.signature.metadata,
        }
    }

    /// The target of the variant that was chosen, or while nothing has been compiled, the first that will be.
    pub fn variant(&self) -> &str {
        self.first_load().0
    }

    /// How long loading took, leaving out compiling and the search of the cache.
    pub fn load_time(&self) -> Duration {
        self.first_load().1
    }

    fn first_load(&self) -> (&str, Duration) {
        match &self.code {
            Code::Fixed(loaded) => (&loaded.model.variant().name, loaded.time),
            #[cfg(feature = "compiler")]
            Code::Specialising(model) => match (&model.general, model.first.get()) {
                (Ok(general), _) => (&general.model.variant().name, general.time),
                (_, Some((variant, time))) => (variant, *time),
                _ => (&model.target, Duration::ZERO),
            },
        }
    }

    /// How many compiles it holds that were made for the inputs of some run. It keeps the last 32.
    #[cfg(feature = "compiler")]
    pub fn specialisations(&self) -> usize {
        if let Code::Specialising(model) = &self.code { model.count() } else { 0 }
    }

    /// Runs the model, and returns its outputs in order.
    pub fn run(&self, inputs: &[Input<'_>]) -> Result<Vec<Tensor>> {
        Ok(self.run_as(inputs, &RunOptions::new())?.into_iter().map(Tensor).collect())
    }

    /// [`run`](Self::run) with options, and with outputs that can be changed.
    pub fn run_with(&self, inputs: &[Input<'_>], options: &RunOptions) -> Result<Vec<WritableTensor>> {
        self.run_as(inputs, options).map(WritableTensor::all)
    }

    /// [`run_with`](Self::run_with), with the outputs left on the device.
    pub fn run_on_device(&self, inputs: &[Input<'_>], options: &RunOptions) -> Result<Vec<DeviceTensor>> {
        self.serve(inputs, options, |Loaded { model, .. }, inputs| {
            let outputs = model.run_on_device(Input::inner(inputs), options.cancellation.as_ref());
            let tensor = |tensor| DeviceTensor::new(tensor, model.device(), &self.transfers);
            Ok(outputs.map_err(Error::run)?.into_iter().map(tensor).collect())
        })
    }

    fn run_as<T: From<precast_runtime::WritableTensor>>(
        &self,
        inputs: &[Input<'_>],
        options: &RunOptions,
    ) -> Result<Vec<T>> {
        self.serve(inputs, options, |loaded, inputs| {
            loaded.model.run_as(Input::inner(inputs), options.cancellation.as_ref()).map_err(Error::run)
        })
    }

    /// Does `run` with a compile that serves these inputs.
    #[cfg_attr(not(feature = "compiler"), allow(unused_variables))]
    fn serve<T>(
        &self,
        inputs: &[Input<'_>],
        options: &RunOptions,
        run: impl Fn(&Loaded, &[Input<'_>]) -> Result<T>,
    ) -> Result<T> {
        match &self.code {
            Code::Fixed(loaded) => run(loaded, inputs),
            #[cfg(feature = "compiler")]
            Code::Specialising(model) => {
                model.search(inputs, options, |loaded, _, inputs| run(loaded, inputs))
            }
        }
    }

    /// As [`Specialiser::search`], for any model.
    #[cfg(feature = "compiler")]
    pub(crate) fn search<T>(
        &self,
        inputs: &[Input<'_>],
        options: &RunOptions,
        mut run: impl FnMut(&Loaded, &Specialisation, &[Input<'_>]) -> Result<T>,
    ) -> Result<T> {
        match &self.code {
            Code::Fixed(loaded) => run(loaded, &Specialisation::default(), inputs),
            Code::Specialising(model) => model.search(inputs, options, run),
        }
    }

    /// Starts the sequence of random numbers that `seed` gives. Each run from now on, in any session,
    /// draws the next of them. Without a seed, every run takes one from the operating system.
    pub fn set_seed(&self, seed: u64) {
        match &self.code {
            Code::Fixed(loaded) => loaded.model.set_seed(seed),
            #[cfg(feature = "compiler")]
            Code::Specialising(model) => model.sequence.set_seed(seed),
        }
    }

    /// The device that it runs on.
    pub fn device(&self) -> Device {
        match &self.code {
            Code::Fixed(loaded) => Device(loaded.model.device().clone()),
            #[cfg(feature = "compiler")]
            Code::Specialising(model) => model.device.clone(),
        }
    }

    /// Allocates this many bytes of zeros on its device.
    pub fn buffer(&self, bytes: usize) -> Result<DeviceBuffer> {
        self.device().buffer(bytes)
    }

    /// A new session, which may outlive the model.
    pub fn session(&self) -> Result<Session> {
        match &self.code {
            Code::Fixed(loaded) => Session::fixed(loaded),
            #[cfg(feature = "compiler")]
            Code::Specialising(model) => Session::specialising(model.clone()),
        }
    }
}
