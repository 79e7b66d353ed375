//! Doing work with the GIL released, so that other threads run and Ctrl-C is heard.
//!
//! Python's signal handlers run only when its main thread asks for them. A run asks between the
//! rounds of a loop. A compile has no such points on the caller's thread, so it gets another.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use precast::{CompileOptions, ErrorKind};
use pyo3::prelude::*;

use crate::errors::{failure, from_precast};

/// Asking takes the GIL, which a busy thread gives up only after 5 ms.
const BETWEEN_CHECKS: Duration = Duration::from_millis(100);

/// How long an interrupted compile is given to remove its temporary files before the caller goes on.
const TIME_TO_TIDY: Duration = Duration::from_secs(1);

const PANICKED: &str = "this is a fault in precast; please report it, with the model if you can";

thread_local! {
    /// When this thread's run last asked, or first came to a loop.
    static CHECKED: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What a signal's handler raised during this thread's run.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs the handlers of pending signals if it is time to, and tells whether one raised.
pub fn has_signal_raised() -> bool {
    let now = Instant::now();
    match CHECKED.get() {
        Some(checked) if now - checked < BETWEEN_CHECKS => return false,
        Some(_) => RAISED.set(Python::try_attach(|py| py.check_signals().err()).flatten()),
        None => {}
    }
    CHECKED.set(Some(Instant::now()));
    RAISED.with_borrow(Option::is_some)
}

/// Does `work` on this thread.
pub fn run<T: Send>(py: Python<'_>, work: impl FnOnce() -> precast::Result<T> + Send) -> PyResult<T> {
    CHECKED.set(None);
    let outcome = py.detach(|| panic::catch_unwind(AssertUnwindSafe(work)));
    let outcome = outcome.map_err(|_| failure(py, ErrorKind::Internal, PANICKED))?;
    outcome.map_err(|error| RAISED.take().unwrap_or_else(|| from_precast(py, error)))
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
    let options = options.progress(move |_, _, _| {
        if seen.load(Relaxed) {
            panic::resume_unwind(Box::new("it was interrupted"));
        }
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
    })?;
    outcome.map_err(|_| failure(py, ErrorKind::Internal, PANICKED))?.map_err(|error| from_precast(py, error))
}
