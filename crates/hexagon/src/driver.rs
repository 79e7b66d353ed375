//! The driver of a kind that has one DSP.

use std::num::{NonZeroU16, NonZeroUsize};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use precast_artifact::Target;
use precast_device::{Attributes, CodeFormat, Device, DeviceError, Driver, Listing, OpenOptions, Result};

use crate::device::HexagonDevice;
use crate::heap::MEMORY_BYTES;
use crate::link::Link;
use crate::stream::Dsp;

/// As many as a library has room for.
const MOST_THREADS: usize = 8;

/// Where a DSP is to be found.
pub trait Route: Send + Sync {
    /// The name of the kind, and of its device.
    const NAME: &str;
    const DESCRIPTION: &str;

    /// The DSP's architecture and a link to it, or else why it is missing.
    fn connect(&self) -> Result<(Target, Box<dyn Link>), String>;
}

/// The target of a DSP of this `level`, in hexadecimal. Its name shows only what is unusual for that level.
pub fn target(level: u8, contexts: u16, vtcm_bytes: Option<u32>) -> Target {
    let usual: Target = format!("hexagon-v{level:x}").parse().expect("each level is a target");
    Target {
        units: NonZeroU16::new(contexts).filter(|_| usize::from(contexts) != usual.hvx_contexts()),
        vtcm: vtcm_bytes.filter(|&bytes| bytes as usize != usual.vtcm_bytes()),
        ..usual
    }
}

/// The driver of the DSP that `R` leads to: [`FastRpc`](crate::FastRpc) or [`Simulator`](crate::Simulator).
pub struct HexagonDriver<R> {
    route: R,
    /// All who open it share one heap, so that they can share buffers.
    open: Mutex<Weak<Dsp>>,
}

impl<R: Route> HexagonDriver<R> {
    /// A driver that has not yet looked for its DSP.
    pub fn new(route: R) -> Self {
        Self { route, open: Mutex::default() }
    }

    /// Workgroups run on a thread for each HVX context, unless fewer are asked for.
    fn attributes(target: Target, threads: Option<NonZeroUsize>) -> Attributes {
        Attributes {
            name: R::NAME.to_owned(),
            description: R::DESCRIPTION.to_owned(),
            os: precast_artifact::NO_OS.to_owned(),
            compute_units: threads
                .map_or(MOST_THREADS, NonZeroUsize::get)
                .min(target.hvx_contexts())
                .min(MOST_THREADS),
            target,
            code_formats: vec![CodeFormat::Elf],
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
        let status = self.route.connect().map(|(target, _)| Self::attributes(target, None));
        vec![Listing { name: R::NAME.to_owned(), status }]
    }

    fn open(&self, name: &str, options: &OpenOptions) -> Result<Arc<dyn Device>> {
        let unavailable = |reason| DeviceError::Unavailable { name: name.to_owned(), reason };
        if name != R::NAME {
            return Err(unavailable(format!("there is one such device, called {:?}", R::NAME)));
        }
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let dsp = match open.upgrade().filter(|dsp| dsp.heap.check_usable().is_ok()) {
            Some(dsp) => dsp,
            None => self
                .route
                .connect()
                .map(|(target, link)| Arc::new(Dsp::new(target, link)))
                .map_err(unavailable)?,
        };
        *open = Arc::downgrade(&dsp);
        Ok(Arc::new(HexagonDevice::new(Self::attributes(dsp.target.clone(), options.threads), dsp)))
    }
}
