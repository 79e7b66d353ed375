//! Compiles a model for what a run is given, where one compile cannot serve every run.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;
use std::{panic, process, thread};

use precast_driver::{Need, Progress, Retained, Signature, Specialisation};
use precast_runtime::RandomSequence;

use crate::loaded::Loaded;
use crate::{Device, Error, ErrorKind, Input, LoadOptions, Result, RunOptions, Source};

/// How many ways of compiling a model are remembered. Beyond that there is the cache on disk.
const MOST_LOADED: usize = 32;

/// How many sets of inputs that the model cannot work on are remembered.
const MOST_REFUSED: usize = 64;

/// How often a run that waits for a compile asks whether it has been cancelled.
const BETWEEN_CHECKS: Duration = Duration::from_millis(50);

/// How long a compile whose run was cancelled is given to remove its temporary files.
const TIME_TO_TIDY: Duration = Duration::from_secs(1);

/// The one that was used last comes first. What the importer refused is remembered too.
type Compiles = Vec<(Specialisation, Result<Arc<Loaded>>)>;

/// One reading of a model's files, which the threads that need it at one time share.
#[derive(Debug)]
struct Reading {
    /// The child of a `fork` cannot wait for a thread of its parent's.
    process: u32,
    source: OnceLock<Result<precast_driver::Source>>,
}

/// A model, and the compiles that have been made of it. Each fixes as little as will do.
#[derive(Debug)]
pub(crate) struct Specialiser {
    /// The model as it is declared, or what it needs to know.
    pub general: Result<Loaded>,
    pub signature: Signature,
    pub device: Device,
    pub sequence: Arc<RandomSequence>,
    source: Retained,
    options: LoadOptions,
    compiles: Mutex<Compiles>,
    /// The inputs that were found to be simply wrong, the latest first. They are apart so that they push out no compile.
    refusals: Mutex<Vec<(Specialisation, Error)>>,
    reading: Mutex<Weak<Reading>>,
    /// The variant and the time of loading of the first compile that a run has needed.
    pub first: OnceLock<(String, Duration)>,
    /// The variant that is expected until then.
    pub target: String,
}

impl Specialiser {
    /// `general` was loaded with `options`, and so with their sequence.
    pub(crate) fn new(
        general: Result<Loaded>,
        signature: Signature,
        source: Retained,
        device: Device,
        mut options: LoadOptions,
    ) -> Result<Self> {
        if general.is_ok() {
            // These have been done, and would be done again for every compile.
            (options.compile.0.emit, options.compile.0.tuning) = (None, None);
        }
        let target = options.compile_for(&device)?.distinct_targets()[0].to_string();
        let (sequence, compiles, first) =
            (options.sequence.clone().unwrap_or_default(), Mutex::default(), OnceLock::new());
        let (refusals, reading) = Default::default();
        Ok(Self {
            general,
            signature,
            device,
            sequence,
            source,
            options,
            compiles,
            refusals,
            reading,
            first,
            target,
        })
    }

    /// Calls `run` with one compile after another, and the inputs that it takes, until one serves.
    pub(crate) fn search<T>(
        &self,
        inputs: &[Input<'_>],
        options: &RunOptions,
        mut run: impl FnMut(&Loaded, &Specialisation, &[Input<'_>]) -> Result<T>,
    ) -> Result<T> {
        let given = Input::inner(inputs);
        // What the first compile to have run said of these inputs.
        let (mut known, mut refusal) = (self.signature.first(given), None::<Error>);
        loop {
            let outcome = match known.is_empty() {
                true => self
                    .general
                    .as_ref()
                    .map_err(Error::clone)
                    .and_then(|general| run(general, &known, inputs)),
                false => {
                    let loaded = self.load(&known, inputs, refusal.is_some(), options);
                    loaded.and_then(|loaded| run(&loaded, &known, &not_fixed(&known, inputs)))
                }
            };
            let failure = match outcome {
                Ok(outputs) => return Ok(outputs),
                Err(failure) => failure,
            };
            let is_narrowed =
                |general: &Loaded| self.signature.narrowing(general.model.interface(), given).is_some();
            let needs = match known.is_empty() && self.general.as_ref().is_ok_and(is_narrowed) {
                true => &[Need::Shapes],
                false => failure.needs(),
            };
            match (!needs.is_empty()).then(|| self.signature.next(&known, needs, given)) {
                Some(Ok(Some(next))) => known = next,
                // There was no compile to check the inputs.
                Some(Err(misfit)) if failure.kind() == ErrorKind::Model => return Err(Error::driver(misfit)),
                _ => return Err(explain(refusal, failure)),
            }
            refusal = refusal.or(Some(failure).filter(|failure| failure.kind() == ErrorKind::Input));
        }
    }

    /// How many compiles runs have needed, of those that are still loaded.
    pub(crate) fn count(&self) -> usize {
        briefly(&self.compiles)
            .map_or(0, |compiles| compiles.iter().filter(|(_, loaded)| loaded.is_ok()).count())
    }

    /// The reading that another thread has in hand, or else a new one.
    fn reading(&self) -> Arc<Reading> {
        let (mut shared, process) = (briefly(&self.reading), process::id());
        let begun =
            shared.as_ref().and_then(|shared| shared.upgrade()).filter(|begun| begun.process == process);
        let reading = begun.unwrap_or_else(|| Arc::new(Reading { process, source: OnceLock::new() }));
        if let Some(shared) = &mut shared {
            **shared = Arc::downgrade(&reading);
        }
        reading
    }

    /// If a run `has_refused` these inputs, they are more likely wrong than unusual.
    fn load(
        &self,
        known: &Specialisation,
        inputs: &[Input<'_>],
        has_refused: bool,
        run: &RunOptions,
    ) -> Result<Arc<Loaded>> {
        if let Some(loaded) = briefly(&self.compiles).and_then(|mut compiles| recall(&mut compiles, known)) {
            return loaded;
        }
        let suspect = has_refused.then(|| known.fullest(Input::inner(inputs)).ok()).flatten();
        if let Some(suspect) = &suspect
            && let Some(refusal) =
                briefly(&self.refusals).and_then(|mut refusals| recall(&mut refusals, suspect))
        {
            return Err(refusal);
        }
        let (reading, mut options) = (self.reading(), self.options.clone());
        let source = reading.source.get_or_init(|| self.source.source().map_err(Error::driver)).clone()?;
        known.apply(&mut options.compile.0);
        if let Some(suspect) = suspect
            && let Some(why) = source.refusal_of(&suspect, &options.compile.0)
        {
            let refusal = Error::new(ErrorKind::Model, format!("the inputs do not suit the model: {why}"));
            if let Some(mut refusals) = briefly(&self.refusals) {
                remember(&mut refusals, suspect, refusal.clone(), MOST_REFUSED);
            }
            return Err(refusal);
        }
        let loaded = self.compile(Source(source), options, run).map(Arc::new);
        self.options.compile.0.progress.report("", 0, 0);
        if let Ok(loaded) = &loaded {
            self.first.set((loaded.model.variant().name.clone(), loaded.time)).ok();
        }
        if loaded.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Model)
            && let Some(mut compiles) = briefly(&self.compiles)
        {
            remember(&mut compiles, known.clone(), loaded.clone(), MOST_LOADED);
        }
        loaded
    }

    /// A run that can be cancelled leaves the compile to another thread, and goes on asking.
    fn compile(&self, source: Source, mut options: LoadOptions, run: &RunOptions) -> Result<Loaded> {
        let Some(cancellation) = &run.cancellation else {
            return Loaded::compile(&source, &self.device, &options, Duration::ZERO);
        };
        let is_abandoned = Arc::new(AtomicBool::new(false));
        let (seen, progress, device) =
            (is_abandoned.clone(), options.compile.0.progress, self.device.clone());
        // The driver turns unwinding into an error, and reports progress before it writes anything.
        options.compile.0.progress = Progress::new(move |stage, done, total| match seen.load(Relaxed) {
            true => panic::resume_unwind(Box::new("it was cancelled")),
            false => progress.report(stage, done, total),
        });
        let (sender, receiver) = mpsc::channel();
        let work = move || drop(sender.send(Loaded::compile(&source, &device, &options, Duration::ZERO)));
        let started = thread::Builder::new().spawn(work);
        started.map_err(|error| Error::new(ErrorKind::Device, format!("cannot start a thread: {error}")))?;
        loop {
            match receiver.recv_timeout(BETWEEN_CHECKS) {
                Ok(loaded) => return loaded,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new(ErrorKind::Internal, "the compiler failed"));
                }
                Err(RecvTimeoutError::Timeout) if cancellation.is_cancelled() => break,
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        is_abandoned.store(true, Relaxed);
        receiver.recv_timeout(TIME_TO_TIDY).ok();
        Err(Error::run(precast_runtime::RunError::Cancelled))
    }
}

/// A lock that is held only for moments. The child of a `fork` may find it held for ever, and then does without.
fn briefly<T>(lock: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    (0..1000).find_map(|_| lock.try_lock().inspect_err(|_| thread::yield_now()).ok())
}

/// What came of `known`, which becomes the first of the `recent`.
fn recall<T: Clone>(recent: &mut [(Specialisation, T)], known: &Specialisation) -> Option<T> {
    let position = recent.iter().position(|(other, _)| other == known)?;
    recent[..=position].rotate_right(1);
    Some(recent[0].1.clone())
}

/// Makes `known` the first of at `most` so many.
fn remember<T>(recent: &mut Vec<(Specialisation, T)>, known: Specialisation, outcome: T, most: usize) {
    recent.retain(|(other, _)| *other != known);
    recent.truncate(most - 1);
    recent.insert(0, (known, outcome));
}

/// The inputs that a compile for `known` still takes.
pub(crate) fn not_fixed<'a, 'b>(known: &Specialisation, inputs: &'a [Input<'b>]) -> Cow<'a, [Input<'b>]> {
    match inputs.iter().any(|input| known.fixes(input.name())) {
        true => inputs.iter().filter(|input| !known.fixes(input.name())).cloned().collect(),
        false => Cow::Borrowed(inputs),
    }
}

/// What to say when a search that began with a run's `refusal` ends in `failure`.
fn explain(refusal: Option<Error>, failure: Error) -> Error {
    let is_about_inputs = failure.kind() == ErrorKind::Model || !failure.needs().is_empty();
    match refusal {
        Some(refusal) if matches!(failure.kind(), ErrorKind::Toolchain | ErrorKind::Io) => {
            let help = format!("help: a compile for these inputs might serve, but {failure}");
            Error::new(ErrorKind::Input, format!("{refusal}\n{help}"))
        }
        // All that `--shape` would do has been tried.
        Some(refusal) if is_about_inputs && !refusal.to_string().contains("--shape") => refusal,
        // The model itself was accepted, so what its importer refuses now is these inputs.
        _ if is_about_inputs => {
            let message = failure.to_string();
            Error::new(
                ErrorKind::Input,
                message.rsplit_once(": pass --").map_or(&*message, |(cause, _)| cause),
            )
        }
        _ => failure,
    }
}
