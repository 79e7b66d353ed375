//! Work that has been handed to a queue, and what remains to be done when it has finished.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use precast_device::{Buffer, DeviceError, PooledBuffer, Result, Signal};

use crate::hardware::Hardware;
use crate::recording::Recording;
use crate::{Api, lock};

/// All that the device may use until some work has finished.
pub struct Batch<A: Api> {
    /// What the work waits for. Their failures are its own.
    pub after: Vec<Arc<Submission<A>>>,
    pub lists: Vec<A::List>,
    pub recordings: Vec<Arc<Recording<A>>>,
    pub buffers: Vec<Buffer>,
    pub uploads: Vec<PooledBuffer>,
    /// Pinned memory, and the host memory that it is then copied to.
    pub downloads: Vec<(PooledBuffer, Buffer)>,
    /// Where the fault word is copied to, if any kernel runs.
    pub fault: Option<PooledBuffer>,
}

impl<A: Api> Default for Batch<A> {
    fn default() -> Self {
        let (after, lists, recordings, buffers, uploads, downloads, fault) = Default::default();
        Self { after, lists, recordings, buffers, uploads, downloads, fault }
    }
}

/// The address of memory that the host reaches.
pub fn host(buffer: &Buffer) -> *mut u8 {
    buffer.host_address().expect("it is host memory").as_ptr()
}

impl<A: Api> Batch<A> {
    /// The outcome of work that the device has finished, with its downloads delivered.
    fn complete(&self) -> Result<()> {
        self.after.iter().try_for_each(|earlier| earlier.wait(None))?;
        // SAFETY: it is an aligned word that the device has finished writing.
        if let Some(site @ 1..) = self.fault.as_ref().map(|word| unsafe { host(word).cast::<u32>().read() }) {
            return Err(DeviceError::Fault(site));
        }
        for (pinned, to) in &self.downloads {
            // SAFETY: whoever enqueued the copy keeps `to` for it until it has been waited for.
            unsafe { host(pinned).copy_to_nonoverlapping(host(to), to.len()) };
        }
        Ok(())
    }
}

struct State<A: Api> {
    /// None once the device has finished.
    batch: Option<Batch<A>>,
    /// None until the device has finished, or the stream has given up on it.
    outcome: Option<Result<()>>,
}

/// A submission is also the event of its end.
pub struct Submission<A: Api> {
    pub fence: A::Fence,
    state: Mutex<State<A>>,
    pub hardware: Arc<Hardware<A>>,
}

impl<A: Api> Submission<A> {
    pub fn new(hardware: Arc<Hardware<A>>, fence: A::Fence, batch: Batch<A>) -> Self {
        Self { fence, state: Mutex::new(State { batch: Some(batch), outcome: None }), hardware }
    }

    pub fn outcome(&self) -> Option<Result<()>> {
        lock(&self.state).outcome.clone()
    }

    pub fn is_running(&self) -> bool {
        lock(&self.state).batch.is_some()
    }

    /// Waits for the device, and says whether it has finished.
    fn finish(&self, timeout: Option<Duration>) -> bool {
        let reached = match self.hardware.api.wait(&self.fence, timeout) {
            Ok(false) => return false,
            Ok(true) => Ok(()),
            Err(error) => Err(self.hardware.lose(error)),
        };
        let mut state = lock(&self.state);
        if let Some(batch) = state.batch.take() {
            state.outcome.get_or_insert_with(|| reached.and_then(|()| batch.complete()));
        }
        true
    }

    /// Fails it now, so that it writes to no borrowed memory. What the device may still be using is
    /// released by a thread that goes on waiting.
    pub fn abandon(self: Arc<Self>, failure: &DeviceError) {
        lock(&self.state).outcome.get_or_insert_with(|| Err(failure.clone()));
        let held = self.clone();
        if thread::Builder::new().name("precast-cleanup".to_owned()).spawn(move || self.finish(None)).is_err()
        {
            std::mem::forget(held);
        }
    }
}

impl<A: Api> Signal for Submission<A> {
    fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        if self.outcome().is_none() {
            self.finish(timeout);
        }
        self.outcome().unwrap_or(Err(DeviceError::TimedOut(timeout.unwrap_or(Duration::MAX))))
    }
}
