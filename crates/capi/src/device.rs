//! Listing and opening devices.

use std::ffi::{CString, c_char, c_void};
use std::ptr;
use std::sync::Arc;

use precast::LoadOptions;

use crate::boundary::{Out, Status, Text, c_string, free, guarded, make, needed};

/// `precast_device_info`, and after it what its pointers point into.
#[repr(C)]
pub struct Info {
    name: *const c_char,
    description: *const c_char,
    target: *const c_char,
    compute_units: usize,
    texts: [Option<CString>; 3],
}

impl Info {
    fn new(name: &str, description: &str, target: Option<String>, compute_units: usize) -> Self {
        let texts = [Some(name), Some(description), target.as_deref()].map(|text| text.map(c_string));
        let [name, description, target] =
            texts.each_ref().map(|text| text.as_ref().map_or(ptr::null(), |text| text.as_ptr()));
        Self { name, description, target, compute_units, texts }
    }
}

pub struct Device {
    pub opened: Arc<dyn precast_device::Device>,
    /// What finds the same device again, for as long as it is open.
    pub options: LoadOptions,
    info: Info,
}

#[unsafe(no_mangle)]
extern "C" fn precast_devices(
    visit: Option<extern "C" fn(&Info, *mut c_void)>,
    context: *mut c_void,
) -> Status {
    guarded(|| {
        let visit = needed(visit, "visit")?;
        for found in precast::devices() {
            let target = found.target.map(|target| target.to_string());
            visit(&Info::new(&found.name, &found.description, target, found.compute_units), context);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_device_open(name: Text, threads: usize, keys: Text, device: Out<Device>) -> Status {
    make(device, || {
        let options = LoadOptions::new().device(name.needed("the device's name")?).threads(threads);
        let options = keys.path().into_iter().fold(options, LoadOptions::keys);
        let opened = options.open_device()?;
        let found = opened.attributes();
        let info =
            Info::new(&found.name, &found.description, Some(found.target.to_string()), found.compute_units);
        Ok(Device { opened, options, info })
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_device_describe(device: Option<&Device>) -> Option<&Info> {
    Some(&device?.info)
}

#[unsafe(no_mangle)]
extern "C" fn precast_device_free(device: Option<Box<Device>>) {
    free(device);
}
