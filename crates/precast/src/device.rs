//! The devices that this process can run models on.

use crate::Target;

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

/// Lists the devices.
///
/// ```
/// assert!(precast::devices().iter().any(|device| device.name == "cpu" && device.available));
/// ```
pub fn devices() -> Vec<DeviceInfo> {
    let describe = |precast_device::Listing { name, status }| {
        let available = status.is_ok();
        let (description, target, compute_units) = match status {
            Ok(found) => (found.description, Some(Target(found.target)), found.compute_units),
            Err(reason) => (reason, None, 0),
        };
        DeviceInfo { name, available, description, target, compute_units }
    };
    precast_runtime::devices().list().into_iter().map(describe).collect()
}
