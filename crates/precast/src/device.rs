//! The devices that this process can run models on.

use std::sync::Arc;

use precast_device::{Listing, Registry};

use crate::{DeviceBuffer, Result, Target};

/// A device that is open. Clones share it, and so do the models that are loaded with the
/// [options that opened it](crate::LoadOptions::open_device).
#[derive(Clone, Debug)]
pub struct Device(pub(crate) Arc<dyn precast_device::Device>);

impl Device {
    /// What it is.
    pub fn info(&self) -> DeviceInfo {
        let attributes = self.0.attributes().clone();
        DeviceInfo::new(Listing { name: attributes.name.clone(), status: Ok(attributes) })
    }

    /// Allocates this many bytes of zeros on it.
    pub fn buffer(&self, bytes: usize) -> Result<DeviceBuffer> {
        DeviceBuffer::new(self.0.clone(), bytes)
    }

    /// Running totals of what it counts, as of the last wait. The emulator of a DSP has `packets`, and a remote
    /// device has `round_trips`, `sent_bytes`, `received_bytes` and `server_ns`. Later releases may add others.
    pub fn counters(&self) -> Vec<(String, u64)> {
        self.0.counters()
    }
}

/// A device, or a kind of device of which this machine has none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that [`LoadOptions::device`](crate::LoadOptions::device) takes.
    pub name: String,
    /// Whether it can be used.
    pub available: bool,
    /// What it is, or else why it is missing and what to install.
    pub description: String,
    /// The most demanding target whose code it runs, if it is available.
    pub target: Option<Target>,
    /// How many pieces of work it does at once: for a CPU, the default number of threads.
    pub compute_units: usize,
}

/// Lists the devices, with any that the program has given to `precast_runtime::devices().register`.
///
/// ```
/// assert!(precast::devices().iter().any(|device| device.name == "cpu" && device.available));
/// ```
pub fn devices() -> Vec<DeviceInfo> {
    registry().list().into_iter().map(DeviceInfo::new).collect()
}

/// Lists the devices of the server that is running at `remote://HOST:PORT`, given the folder of keys.
#[cfg(feature = "remote")]
pub fn remote_devices(server: &str, keys: impl AsRef<std::path::Path>) -> crate::Result<Vec<DeviceInfo>> {
    let listings = precast_remote::devices_of(server, keys.as_ref()).map_err(crate::Error::device)?;
    Ok(listings.into_iter().map(DeviceInfo::new).collect())
}

impl DeviceInfo {
    fn new(Listing { name, status }: Listing) -> Self {
        let available = status.is_ok();
        let (description, target, compute_units) = match status {
            Ok(found) => (found.description, Some(Target(found.target)), found.compute_units),
            Err(reason) => (reason, None, 0),
        };
        Self { name, available, description, target, compute_units }
    }
}

/// The runtime's registry, with the kinds of device that are optional.
pub(crate) fn registry() -> &'static Registry {
    #[cfg(feature = "remote")]
    {
        static ADDED: std::sync::Once = std::sync::Once::new();
        ADDED.call_once(|| {
            precast_runtime::devices().register(std::sync::Arc::new(precast_remote::RemoteDriver))
        });
    }
    precast_runtime::devices()
}
