//! Listing and opening devices.

use std::ffi::{CString, c_char, c_void};
use std::ptr;

use precast::{DeviceInfo, LoadOptions};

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
    fn new(DeviceInfo { name, description, target, compute_units, .. }: DeviceInfo) -> Self {
        let target = target.map(|target| target.to_string());
        let texts = [Some(name), Some(description), target].map(|text| text.as_deref().map(c_string));
        let [name, description, target] =
            texts.each_ref().map(|text| text.as_ref().map_or(ptr::null(), |text| text.as_ptr()));
        Self { name, description, target, compute_units, texts }
    }
}

pub struct Device {
    pub opened: precast::Device,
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
        precast::devices().into_iter().for_each(|found| visit(&Info::new(found), context));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_device_open(name: Text, threads: usize, keys: Text, device: Out<Device>) -> Status {
    make(device, || {
        let mut options = LoadOptions::new().device(name.needed("the device's name")?).threads(threads);
        if let Some(keys) = keys.path("keys")? {
            options = options.keys(keys);
        }
        let opened = options.open_device()?;
        Ok(Device { info: Info::new(opened.info()), opened, options })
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
