//! The state of an open GPU, which its memory, its code and its streams share.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use precast_device::{Attributes, Background, Device, DeviceError};

use crate::{Api, ApiError, Properties};

/// The variable that gives the seconds after which a wait for a GPU fails.
pub const TIMEOUT_VARIABLE: &str = "PRECAST_GPU_TIMEOUT";

/// A stream, as its device knows it.
pub trait Synchronize: Send + Sync {
    /// Waits for the work so far. The stream keeps any failure.
    fn synchronize(&self);
}

/// An open device. Everything that is made from it keeps it open.
pub struct Hardware<A: Api> {
    pub api: A,
    pub properties: Properties,
    pub attributes: Attributes,
    /// How long a stream's wait may take.
    pub timeout: Option<Duration>,
    is_lost: AtomicBool,
    pub background: Background,
    /// The streams that `synchronize` waits for.
    pub streams: Mutex<Vec<Weak<dyn Synchronize>>>,
    /// Puts it behind the device interface, which is how workspaces and other GPUs use it.
    pub as_device: fn(Arc<Self>) -> Arc<dyn Device>,
}

impl<A: Api> Hardware<A> {
    pub fn new(
        api: A,
        properties: Properties,
        attributes: Attributes,
        timeout: Option<Duration>,
        as_device: fn(Arc<Self>) -> Arc<dyn Device>,
    ) -> Self {
        let (is_lost, background, streams) = Default::default();
        Self { api, properties, attributes, timeout, is_lost, background, streams, as_device }
    }

    /// Notes that a wait has failed. No API promises anything of a context after that.
    pub fn lose(&self, error: ApiError) -> DeviceError {
        self.is_lost.store(true, Relaxed);
        error.into()
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed) || self.api.is_lost()
    }
}
