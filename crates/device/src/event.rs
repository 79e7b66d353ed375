//! Events, which order one stream after another or after the host, and carry failure.

use std::any::Any;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::{DeviceError, Result};

/// A device's own form of an event.
pub trait Signal: Any + Send + Sync {
    /// Waits for it to happen, for ever or for at most `timeout`, and returns what it carries.
    fn wait(&self, timeout: Option<Duration>) -> Result<()>;
}

/// Something that happens once. A stream of any device can wait for an event of any other.
pub type Event = Arc<dyn Signal>;

#[derive(Default)]
struct HostSignal {
    outcome: Mutex<Option<Result<()>>>,
    happened: Condvar,
}

impl Signal for HostSignal {
    fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let timeout = timeout.unwrap_or(Duration::MAX);
        let outcome = self.outcome.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.happened.wait_timeout_while(outcome, timeout, |outcome| outcome.is_none());
        waited
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .clone()
            .unwrap_or(Err(DeviceError::TimedOut(timeout)))
    }
}

/// The host's means to make an event happen. Dropped unfired, it fails the event, so none waits for ever.
#[derive(Default)]
pub struct Trigger(Arc<HostSignal>);

impl Trigger {
    /// An event that has already happened.
    pub fn fired(outcome: Result<()>) -> Event {
        Arc::new(HostSignal { outcome: Mutex::new(Some(outcome)), happened: Condvar::new() })
    }

    /// The event that this fires.
    pub fn event(&self) -> Event {
        self.0.clone()
    }

    /// Makes the event happen.
    pub fn fire(self, outcome: Result<()>) {
        self.complete(|| outcome);
    }

    fn complete(&self, outcome: impl FnOnce() -> Result<()>) {
        self.0.outcome.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(outcome);
        self.0.happened.notify_all();
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        self.complete(|| Err(DeviceError::Failed("an event was abandoned before it happened".to_owned())));
    }
}
