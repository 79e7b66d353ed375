//! Runs that go on while their caller does something else.
//!
//! A submitted run borrows nothing. It has its own hold on its inputs, and takes the whole session to
//! a thread that lasts for that run. So whatever becomes of a [`PendingRun`], leaking included, no
//! memory is freed under the run or shared with it.

use std::cell::OnceCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, process, thread};

use precast_device::{Cancellation, DeviceError, Event, Trigger};

use crate::{Input, RunError, Session, WritableTensor};

type Result<T> = std::result::Result<T, RunError>;

/// A value that passes from one thread to another. Only one of them uses it at a time, so its lock is
/// found held only in the child of a `fork`.
struct Slot<T>(Mutex<Option<T>>);

impl<T> Slot<T> {
    fn put(&self, value: T) {
        *self.0.try_lock().expect("one thread uses it at a time") = Some(value);
    }

    fn take(&self) -> Result<T> {
        let forked = "the session was running when this process was forked; make a new one";
        let value = self.0.try_lock().ok().and_then(|mut value| value.take());
        value.ok_or_else(|| DeviceError::Failed(forked.to_owned()).into())
    }
}

/// What a run's thread shares with those who wait for it. The slots are the thread's until `ended`.
struct Run {
    session: Slot<Box<Session>>,
    outcome: Slot<thread::Result<Result<Vec<WritableTensor>>>>,
    cancellation: Cancellation,
    ended: Event,
    process: u32,
}

impl Run {
    fn perform(&self) {
        let Ok(mut session) = self.session.take() else { return };
        self.outcome.put(panic::catch_unwind(AssertUnwindSafe(|| session.run_retained(&self.cancellation))));
        self.session.put(session);
    }

    /// Waits until it has ended, or is known never to, and says whether that was in time.
    fn wait(&self, timeout: Option<Duration>) -> bool {
        self.process != process::id() || !matches!(self.ended.wait(timeout), Err(DeviceError::TimedOut(_)))
    }

    fn return_session(&self) -> Result<Box<Session>> {
        self.wait(None);
        self.session.take()
    }
}

/// A session whose runs can also be submitted.
pub struct AsyncSession {
    /// Empty from a submission until the session is next asked for.
    session: OnceCell<Box<Session>>,
    submitted: Option<Arc<Run>>,
}

impl From<Session> for AsyncSession {
    fn from(session: Session) -> Self {
        Self { session: Box::new(session).into(), submitted: None }
    }
}

impl AsyncSession {
    /// The session, once a run that was submitted has ended.
    pub fn get(&self) -> Result<&Session> {
        if let Some(session) = self.session.get() {
            return Ok(session);
        }
        let session = self.submitted.as_ref().expect("only a run takes the session").return_session()?;
        Ok(self.session.get_or_init(|| session))
    }

    /// The same, to be used.
    #[inline]
    pub fn get_mut(&mut self) -> Result<&mut Session> {
        if self.submitted.is_some() {
            self.get()?;
            self.submitted = None;
        }
        Ok(self.session.get_mut().expect("no run has the session"))
    }

    /// Whether a run that was submitted has yet to end.
    pub fn is_running(&self) -> bool {
        self.submitted.as_ref().is_some_and(|run| !run.wait(Some(Duration::ZERO)))
    }

    /// Checks the names, types and ranks of the inputs, and starts a run on them.
    pub fn submit(&mut self, inputs: &[Input<'_>]) -> Result<PendingRun> {
        self.get_mut()?.retain_inputs(inputs)?;
        let trigger = Trigger::default();
        let run = Arc::new(Run {
            session: Slot(Mutex::new(self.session.take())),
            outcome: Slot(Mutex::new(None)),
            cancellation: Cancellation::default(),
            ended: trigger.event(),
            process: process::id(),
        });
        self.submitted = Some(run.clone());
        let shared = run.clone();
        let work = move || {
            shared.perform();
            // Whoever has waited must not find the device still being closed here.
            drop(shared);
            trigger.fire(Ok(()));
        };
        match precast_device::spawn("precast-run", Box::new(work)) {
            Ok(()) => Ok(PendingRun(run)),
            Err(error) => self.get_mut().map(Session::release_ports).and(Err(error.into())),
        }
    }
}

impl fmt::Debug for AsyncSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.session.get() {
            Some(session) => session.fmt(f),
            None => f.write_str("Session(submitted)"),
        }
    }
}

/// A run that has been submitted. Dropping it cancels the run, and waits for it to stop.
pub struct PendingRun(Arc<Run>);

impl PendingRun {
    /// Waits for the run, and returns what [`Session::run_as`] would have.
    pub fn wait<T: From<WritableTensor>>(self) -> Result<Vec<T>> {
        self.0.wait(None);
        let tensors = self.0.outcome.take()?.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        Ok(tensors.into_iter().map(T::from).collect())
    }

    /// Waits for at most `timeout`, and says whether the run has ended.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.0.wait(Some(timeout))
    }

    /// What cancels this run.
    pub fn cancellation(&self) -> &Cancellation {
        &self.0.cancellation
    }
}

impl Drop for PendingRun {
    fn drop(&mut self) {
        self.0.cancellation.cancel();
        self.0.wait(None);
    }
}
