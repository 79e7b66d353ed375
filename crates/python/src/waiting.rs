//! Doing work with the GIL released, so that other threads run and Ctrl-C is heard.
//!
//! Python's signal handlers run only when its main thread asks for them. A run's cancellation asks
//! between kernels. A compile has no such points on the caller's thread, so it gets another.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use precast::{CompileOptions, ErrorKind, RunOptions};
use pyo3::prelude::*;

use crate::errors::{failure, from_precast};

/// Asking takes the GIL, which a busy thread gives up only after 5 ms.
const BETWEEN_CHECKS: Duration = Duration::from_millis(100);

/// How long an interrupted compile is given to remove its temporary files before the caller goes on.
const TIME_TO_TIDY: Duration = Duration::from_secs(1);

/// How long a compile goes on before its progress is shown on a terminal.
const BEFORE_PROGRESS: Duration = Duration::from_secs(2);

const PANICKED: &str = "this is a fault in precast; please report it, with the model if you can";

/// The token that cancels a blocking run.
#[pyclass(frozen, module = "precast._native")]
pub struct Cancellation(precast::Cancellation);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Self {
        Self(precast::Cancellation::new())
    }

    fn cancel(&self) {
        self.0.cancel();
    }
}

/// Runs the handlers of pending signals now and then during one run.
#[derive(Default)]
struct Signals {
    /// When that is next due. The run's first kernel sets it.
    due: Option<Instant>,
    /// Handlers run only on the main thread, so any other has no need to take the GIL again.
    is_other_thread: bool,
    raised: Option<PyErr>,
}

impl Signals {
    /// Whether a handler has raised an exception.
    fn check(&mut self) -> bool {
        let now = Instant::now();
        if !self.is_other_thread && now >= *self.due.get_or_insert(now + BETWEEN_CHECKS) {
            // Any Python code may run a handler, so an error of either call is a handler's.
            match Python::try_attach(|py| py.check_signals().and_then(|()| is_main_thread(py))) {
                Some(Ok(is_main)) => self.is_other_thread = !is_main,
                Some(Err(raised)) => self.raised = Some(raised),
                None => {}
            }
            self.due = Some(Instant::now() + BETWEEN_CHECKS);
        }
        self.raised.is_some()
    }
}

fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    let threading = py.import("threading")?;
    threading.call_method0("main_thread")?.getattr("ident")?.eq(threading.call_method0("get_ident")?)
}

/// Does `work` on this thread.
pub fn run<T: Send>(py: Python<'_>, work: impl FnOnce() -> precast::Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(|| panic::catch_unwind(AssertUnwindSafe(work)));
    outcome.map_err(|_| failure(py, ErrorKind::Internal, PANICKED))?.map_err(|error| from_precast(py, error))
}

/// Does a run on this thread, with options that cancel it when a signal's handler raises an exception,
/// or when `given` is cancelled.
pub fn run_model<T: Send>(
    py: Python<'_>,
    given: Option<&Bound<'_, Cancellation>>,
    work: impl FnOnce(&RunOptions) -> precast::Result<T> + Send,
) -> PyResult<T> {
    let signals = Arc::new(Mutex::new(Signals::default()));
    let (shared, given) = (signals.clone(), given.map(|given| given.get().0.clone()));
    // A worker may lead the run and ask too, but no handler would run there.
    let caller = thread::current().id();
    let should_stop = move || {
        given.as_ref().is_some_and(precast::Cancellation::is_cancelled)
            || thread::current().id() == caller && shared.lock().is_ok_and(|mut signals| signals.check())
    };
    let options = RunOptions::new().cancellation(precast::Cancellation::when(should_stop));
    let outcome = run(py, || work(&options));
    signals.lock().ok().and_then(|mut signals| signals.raised.take()).map_or(outcome, Err)
}

/// Takes a compile's progress off the terminal.
pub fn end_progress() {
    precast_cli::progress_after(BEFORE_PROGRESS, "", 0, 0);
}

/// Does `work`, which may compile with the options that it is given, on a thread of its own.
pub fn compile<T: Send + 'static>(
    py: Python<'_>,
    options: CompileOptions,
    work: impl FnOnce(CompileOptions) -> precast::Result<T> + Send + 'static,
) -> PyResult<T> {
    crate::HAS_USED_DEVICES.store(true, Relaxed);
    let is_abandoned = Arc::new(AtomicBool::new(false));
    let seen = is_abandoned.clone();
    // The compiler turns unwinding into an error, and reports progress before it writes anything.
    let options = options.progress(move |stage, done, total| {
        if seen.load(Relaxed) {
            panic::resume_unwind(Box::new("it was interrupted"));
        }
        precast_cli::progress_after(BEFORE_PROGRESS, stage, done, total);
    });
    let (sender, receiver) = mpsc::channel();
    let started = thread::Builder::new().spawn(move || drop(sender.send(work(options))));
    started.map_err(|error| failure(py, ErrorKind::Device, format!("cannot start a thread: {error}")))?;
    let outcome = py.detach(move || {
        loop {
            let answer = receiver.recv_timeout(BETWEEN_CHECKS);
            // Ctrl-C also kills the C compiler, whose failure is then of no interest.
            if let Err(raised) = Python::attach(|py| py.check_signals()) {
                is_abandoned.store(true, Relaxed);
                receiver.recv_timeout(TIME_TO_TIDY).ok();
                return Err(raised);
            } else if !matches!(answer, Err(RecvTimeoutError::Timeout)) {
                return Ok(answer);
            }
        }
    });
    end_progress();
    outcome?.map_err(|_| failure(py, ErrorKind::Internal, PANICKED))?.map_err(|error| from_precast(py, error))
}
