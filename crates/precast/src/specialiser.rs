//! Running any model on any inputs, by compiling it for as much as it needs to know.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};

use precast_driver::{Signature, Specialisation};
use precast_runtime::RandomSequence;

use crate::{DType, Error, ErrorKind, Input, LoadOptions, Model, Result, Source, Tensor};

/// How many ways of compiling a model are remembered. Beyond that there is the cache on disk.
const MOST_LOADED: usize = 32;

/// A model that is compiled for what each run is given, where it cannot be compiled once for all: where an input
/// decides a rank or an axis, a symbolic size is a 1 that broadcasts, sizes of one name differ, or a run feeds an
/// initialiser. It fixes as little as will do. Any number of threads can run it at once.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/tests/models"))?;
/// use precast::{Input, LoadOptions, Model, Source, Specialiser};
///
/// // The input `axes` says what to sum, so the model cannot be compiled as it is.
/// assert!(Model::load("reduce.onnx").is_err());
/// let model = Specialiser::new(Source::open("reduce.onnx")?, &LoadOptions::new())?;
/// let x = Input::from_slice("x", &[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
/// let sums = model.run(&[x, Input::from_slice("axes", &[1], &[1i64])])?;
/// assert_eq!(*sums[0].values::<f32>()?, [6.0, 15.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Specialiser {
    /// The model as it is declared, or what it needs to know.
    general: Result<Arc<Model>>,
    signature: Signature,
    /// It takes as much memory as the weights, so it is kept only if another compile could be of use.
    source: Option<Source>,
    options: LoadOptions,
    sequence: Arc<RandomSequence>,
    /// The one that was used last comes first. What the importer refused is remembered too.
    loaded: Mutex<Vec<(Specialisation, Result<Arc<Model>>)>>,
}

impl Specialiser {
    /// Reads a model's weights, and loads it as it is declared if that can be done.
    pub fn new(source: Source, options: &LoadOptions) -> Result<Self> {
        let sequence = Arc::<RandomSequence>::default();
        if let Some(seed) = options.seed {
            sequence.set_seed(seed);
        }
        let mut options = LoadOptions { sequence: Some(sequence.clone()), seed: None, ..options.clone() };
        source.read_weights();
        let general = match Model::from_source(&source, &options) {
            Err(error) if error.needs().is_empty() => return Err(error),
            general => general.map(Arc::new),
        };
        if general.is_ok() {
            // These have been done, and would be done again for every compile.
            (options.compile.0.emit, options.compile.0.tuning) = (None, None);
        }
        let signature = Signature::of(&source.0, &options.compile.0).map_err(Error::driver)?;
        let source = (general.is_err() || signature.can_vary()).then_some(source);
        Ok(Self { general, signature, source, options, sequence, loaded: Mutex::default() })
    }

    /// The model as it is declared, if it compiles so.
    pub fn general(&self) -> Option<&Model> {
        self.general.as_deref().ok()
    }

    /// The name and the type of each input that a run may give, with the initialisers that it may feed.
    pub fn input_types(&self) -> impl Iterator<Item = (&str, DType)> {
        self.signature.inputs().filter_map(|(name, dtype)| Some((name, DType(dtype?))))
    }

    /// As [`Model::set_seed`]. All its compiles draw from one sequence.
    pub fn set_seed(&self, seed: u64) {
        self.sequence.set_seed(seed);
    }

    /// Runs the model, and returns its outputs in order. It first compiles, through the cache, if it must.
    pub fn run(&self, inputs: &[Input<'_>]) -> Result<Vec<Tensor>> {
        self.run_by(inputs, |source, options| Model::from_source(&source, &options), Model::run)
    }

    /// The same, for a caller that loads or runs in a way of its own: on another thread, say. `run` is given the
    /// inputs that its model takes. Each may be called several times, and must pass on the errors that it gets.
    pub fn run_by<T>(
        &self,
        inputs: &[Input<'_>],
        mut load: impl FnMut(Source, LoadOptions) -> Result<Model>,
        mut run: impl FnMut(&Model, &[Input<'_>]) -> Result<T>,
    ) -> Result<T> {
        let given = Input::inner(inputs);
        let (mut known, mut last_failure) = (self.signature.first(given), None::<Error>);
        loop {
            let model = match &self.source {
                Some(source) if known != Specialisation::default() => self.load(source, &known, &mut load),
                _ => self.general.clone(),
            };
            let left = match inputs.iter().any(|input| known.fixes(input.name())) {
                true => inputs.iter().filter(|input| !known.fixes(input.name())).cloned().collect(),
                false => Cow::Borrowed(inputs),
            };
            let failure = match model.and_then(|model| run(&model, &left)) {
                Ok(outputs) => return Ok(outputs),
                Err(failure) => failure,
            };
            // With no C compiler, what was wrong with the inputs is still the first thing to say.
            if let (ErrorKind::Toolchain, Some(earlier)) = (failure.kind(), last_failure)
                && earlier.kind() == ErrorKind::Input
            {
                let message =
                    format!("{earlier}\nhelp: a compile for these inputs might serve, but {failure}");
                return Err(Error::new(ErrorKind::Input, message));
            }
            let next = match failure.needs() {
                needs @ [_, ..] if self.source.is_some() => self.signature.next(&known, needs, given),
                _ => Ok(None),
            };
            match next.map_err(Error::driver)? {
                Some(next) => (known, last_failure) = (next, Some(failure)),
                // The model itself was accepted, so what its importer refuses now is these inputs.
                None if failure.kind() == ErrorKind::Model => {
                    return Err(Error::new(ErrorKind::Input, failure));
                }
                None => return Err(failure),
            }
        }
    }

    fn load(
        &self,
        source: &Source,
        known: &Specialisation,
        load: impl FnOnce(Source, LoadOptions) -> Result<Model>,
    ) -> Result<Arc<Model>> {
        let loaded = || self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        {
            let mut loaded = loaded();
            if let Some(position) = loaded.iter().position(|(other, _)| other == known) {
                loaded[..=position].rotate_right(1);
                return loaded[0].1.clone();
            }
        }
        let mut options = self.options.clone();
        let source = known.apply(&source.0, &mut options.compile.0).map_err(Error::driver)?;
        let model = load(Source(source), options).map(Arc::new);
        if model.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Model) {
            let mut loaded = loaded();
            loaded.truncate(MOST_LOADED - 1);
            loaded.insert(0, (known.clone(), model.clone()));
        }
        model
    }
}
