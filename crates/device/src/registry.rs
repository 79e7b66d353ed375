//! Finds devices by name. No driver is touched until one of its devices is listed or opened.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::{Attributes, Device, DeviceError, Result};

/// How to open a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OpenOptions {
    /// How many of the host's threads one run may have. By default, one for each core that this process can use.
    pub threads: Option<NonZeroUsize>,
    /// The folder of keys that a device on another machine needs.
    pub keys: Option<PathBuf>,
}

/// A device that is there, or a kind of device that is not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// The device's name, or the kind's.
    pub name: String,
    /// What it is, or else why it is missing and what to install.
    pub status: Result<Attributes, String>,
}

/// One kind of device.
pub trait Driver: Send + Sync {
    /// What its devices' names are, up to the first colon.
    fn kind(&self) -> &str;

    /// Its devices. With none to show, it gives one listing that says why.
    fn list(&self) -> Vec<Listing>;

    /// Opens the device of this whole name.
    fn open(&self, name: &str, options: &OpenOptions) -> Result<Arc<dyn Device>>;
}

#[derive(Default)]
struct Known {
    drivers: Vec<Arc<dyn Driver>>,
    open: HashMap<(String, OpenOptions), Weak<dyn Device>>,
}

/// The kinds of device that a program knows.
#[derive(Default)]
pub struct Registry(Mutex<Known>);

impl Registry {
    // Never held while a driver runs: drivers can be slow, and one may open another's device.
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a kind of device, in place of any of the same name.
    pub fn register(&self, driver: Arc<dyn Driver>) {
        let mut known = self.known();
        known.drivers.retain(|other| other.kind() != driver.kind());
        known.open.retain(|(name, _), _| kind_of(name) != driver.kind());
        known.drivers.push(driver);
    }

    /// Every device, and every kind that has none.
    pub fn list(&self) -> Vec<Listing> {
        let drivers = self.known().drivers.clone();
        drivers.iter().flat_map(|driver| driver.list()).collect()
    }

    /// Waits for all that has been put on the streams of every device that is open.
    pub fn synchronize(&self) -> Result<()> {
        let open: Vec<_> = self.known().open.values().filter_map(Weak::upgrade).collect();
        open.iter().map(|device| device.synchronize()).fold(Ok(()), Result::and)
    }

    /// The device of this name. Those who ask for it alike share it.
    pub fn open(&self, name: &str, options: &OpenOptions) -> Result<Arc<dyn Device>> {
        let key = (name.to_owned(), options.clone());
        let driver = {
            let known = self.known();
            if let Some(device) = known.open.get(&key).and_then(usable) {
                return Ok(device);
            }
            known.drivers.iter().find(|driver| driver.kind() == kind_of(name)).cloned().ok_or_else(|| {
                let kinds: Vec<_> = known.drivers.iter().map(|driver| driver.kind()).collect();
                DeviceError::Unknown { name: name.to_owned(), kinds: kinds.join(", ") }
            })?
        };
        let device = driver.open(name, options)?;
        let mut known = self.known();
        known.open.retain(|_, device| usable(device).is_some());
        let shared = known.open.entry(key).or_insert_with(|| Arc::downgrade(&device));
        Ok(shared.upgrade().unwrap_or(device))
    }
}

fn usable(device: &Weak<dyn Device>) -> Option<Arc<dyn Device>> {
    device.upgrade().filter(|device| !device.is_lost())
}

fn kind_of(name: &str) -> &str {
    name.split_once(':').map_or(name, |(kind, _)| kind)
}
