//! The driver of a kind that has one DSP.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use precast_artifact::Target;
use precast_device::{Attributes, CodeFormat, Device, DeviceError, Driver, Listing, OpenOptions, Result};

use crate::device::HexagonDevice;
use crate::heap::MEMORY_BYTES;
use crate::link::Link;

/// Where a DSP is to be found.
pub trait Route: Send + Sync {
    /// The name of the kind, and of its device.
    const NAME: &str;
    const DESCRIPTION: &str;

    /// The DSP's architecture and a link to it, or else why it is missing.
    fn connect(&self) -> Result<(Target, Box<dyn Link>), String>;
}

/// The driver of the DSP that `R` leads to: [`FastRpc`](crate::FastRpc) or [`Simulator`](crate::Simulator).
pub struct HexagonDriver<R> {
    route: R,
    /// All who open it share one heap, so that they can share buffers.
    open: Mutex<Weak<HexagonDevice>>,
}

impl<R: Route> HexagonDriver<R> {
    /// A driver that has not yet looked for its DSP.
    pub fn new(route: R) -> Self {
        Self { route, open: Mutex::default() }
    }

    /// Workgroups run one after another, on one hardware thread.
    fn attributes(target: Target) -> Attributes {
        Attributes {
            name: R::NAME.to_owned(),
            description: R::DESCRIPTION.to_owned(),
            os: target.os().to_owned(),
            target,
            code_formats: vec![CodeFormat::Elf],
            compute_units: 1,
            memory_bytes: MEMORY_BYTES,
            shares_host_memory: false,
        }
    }
}

impl<R: Route> Driver for HexagonDriver<R> {
    fn kind(&self) -> &str {
        R::NAME
    }

    fn list(&self) -> Vec<Listing> {
        let status = self.route.connect().map(|(target, _)| Self::attributes(target));
        vec![Listing { name: R::NAME.to_owned(), status }]
    }

    fn open(&self, name: &str, _: &OpenOptions) -> Result<Arc<dyn Device>> {
        let unavailable = |reason| DeviceError::Unavailable { name: name.to_owned(), reason };
        if name != R::NAME {
            return Err(unavailable(format!("there is one such device, called {:?}", R::NAME)));
        }
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = open.upgrade().filter(|device| !device.is_lost()) {
            return Ok(device);
        }
        let (target, link) = self.route.connect().map_err(unavailable)?;
        let device = Arc::new(HexagonDevice::new(Self::attributes(target), link));
        *open = Arc::downgrade(&device);
        Ok(device)
    }
}
