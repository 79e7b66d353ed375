//! Finds every device of every driver, and gives each driver one context.

use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use precast_artifact::Feature;
use precast_gpu::bindings::{Interface, one, text};
use precast_gpu::{ApiError, Handle, Properties, lock};

use crate::object::Object;
use crate::sys::*;

const DRIVERS: &str = "an Intel GPU needs its Level Zero driver (on Debian 12: intel-opencl-icd; later, and on \
                       Ubuntu: libze-intel-gpu1), and on Linux the user must be able to open /dev/dri/renderD*";

/// The version of SPIR-V that precast writes, packed as Level Zero packs all versions.
const SPIRV_VERSION: u32 = ZE_API_VERSION_1_2;

/// A driver. Its devices share a context, which is what lets one copy from another.
pub struct Driver {
    ze: &'static Loader,
    handle: Handle,
    context: Mutex<Weak<Object>>,
}

/// A device that has been found.
#[derive(Clone)]
pub struct Adapter {
    pub(crate) driver: Arc<Driver>,
    pub(crate) device: Handle,
    /// The group of queues that runs kernels, and the one for copies, which may be the same.
    pub(crate) compute_group: u32,
    pub(crate) copy_group: u32,
}

impl Driver {
    /// The context that is in use, unless it has been lost.
    pub fn context(&self) -> Result<Arc<Object>, ApiError> {
        let (ze, mut shared) = (self.ze, lock(&self.context));
        // SAFETY: the driver and the context are alive, and a new context is owned at once.
        unsafe {
            if let Some(context) = shared.upgrade().filter(|context| !is_lost(context)) {
                return Ok(context);
            }
            let handle = one(|out| ze.zeContextCreate(self.handle, &Default::default(), out))?;
            let context = Arc::new(Object::root(ze, handle, Loader::zeContextDestroy));
            *shared = Arc::downgrade(&context);
            Ok(context)
        }
    }
}

pub fn is_lost(context: &Object) -> bool {
    // SAFETY: the context is alive.
    unsafe { context.ze.zeContextGetStatus(context.handle) }.is_err()
}

pub fn discover() -> Result<Vec<(Properties, Adapter)>, String> {
    static LOADER: LazyLock<Result<Loader, String>> = LazyLock::new(|| Loader::open(Interface::LevelZero));
    let ze = LOADER.as_ref().map_err(|why| {
        format!(
            "ZE_RESULT_ERROR_UNINITIALIZED, as there is no Level Zero loader ({why}); \
             install one (on Debian: libze1); {DRIVERS}"
        )
    })?;
    let mut found = Vec::new();
    let mut why = "ZE_RESULT_ERROR_UNINITIALIZED, as no driver has a device".to_owned();
    for handle in drivers(ze).map_err(|error| format!("{error}; {DRIVERS}"))? {
        // One broken driver must not hide the others' devices.
        match devices(&Arc::new(Driver { ze, handle, context: Mutex::default() })) {
            Ok(devices) => found.extend(devices),
            Err(error) => why = error.to_string(),
        }
    }
    if found.is_empty() { Err(format!("{why}; {DRIVERS}")) } else { Ok(found) }
}

/// The answer to a query that first counts and then fills.
fn all<T: Clone + Default>(
    list: impl Fn(*mut u32, *mut T) -> Result<(), ApiError>,
) -> Result<Vec<T>, ApiError> {
    let mut count = 0;
    list(&mut count, null_mut())?;
    let mut all = vec![T::default(); count as usize];
    if count > 0 {
        list(&mut count, all.as_mut_ptr())?;
    }
    all.truncate(count as usize);
    Ok(all)
}

/// Loaders and drivers before 1.10 know only `zeInit`. Handles from the two ways must not be mixed.
fn drivers(ze: &Loader) -> Result<Vec<Handle>, ApiError> {
    let gpus = || ze_init_driver_type_desc_t { flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU, ..Default::default() };
    // SAFETY: `all` gives as much space as it says.
    unsafe {
        match all(|count, drivers| ze.zeInitDrivers(count, drivers, &mut gpus())) {
            Ok(drivers) if !drivers.is_empty() => Ok(drivers),
            _ => ze
                .zeInit(ZE_INIT_FLAG_GPU_ONLY)
                .and_then(|()| all(|count, drivers| ze.zeDriverGet(count, drivers))),
        }
    }
}

fn devices(driver: &Arc<Driver>) -> Result<Vec<(Properties, Adapter)>, ApiError> {
    let Driver { ze, handle, .. } = **driver;
    // SAFETY: `one` and `all` give the space that is needed.
    let (about, devices) = unsafe {
        (
            one(|out| ze.zeDriverGetProperties(handle, out))?,
            all(|count, out| ze.zeDeviceGet(handle, count, out))?,
        )
    };
    devices.into_iter().map(|device| describe(driver, about.driverVersion, device)).collect()
}

fn describe(driver: &Arc<Driver>, version: u32, device: Handle) -> Result<(Properties, Adapter), ApiError> {
    let ze = driver.ze;
    // SAFETY: `one` and `all` give the space that is needed.
    let (core, compute, module, memories, groups) = unsafe {
        (
            one(|out| ze.zeDeviceGetProperties(device, out))?,
            one(|out| ze.zeDeviceGetComputeProperties(device, out))?,
            one(|out| ze.zeDeviceGetModuleProperties(device, out))?,
            all(|count, out| ze.zeDeviceGetMemoryProperties(device, count, out))?,
            all(|count, out| ze.zeDeviceGetCommandQueueGroupProperties(device, count, out))?,
        )
    };
    let [computes, copies] =
        [ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE, ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY];
    let group = |wanted| groups.iter().position(|group| group.flags & (computes | copies) == wanted);
    let compute_group = group(computes | copies);
    let obstacle = match compute_group {
        _ if module.spirvVersionSupported < SPIRV_VERSION => {
            Some("does not take SPIR-V 1.2; update its driver")
        }
        None => Some("has no queue for both kernels and copies"),
        Some(_) => None,
    };
    let types = [(Feature::F16, ZE_DEVICE_MODULE_FLAG_FP16), (Feature::F64, ZE_DEVICE_MODULE_FLAG_FP64)];
    let types = types.into_iter().filter_map(|(feature, flag)| (module.flags & flag != 0).then_some(feature));
    let properties = Properties {
        name: text(&core.name),
        driver: format!("Level Zero driver {}.{}.{}", version >> 24, version >> 16 & 0xff, version & 0xffff),
        obstacle: obstacle.map(str::to_owned),
        features: [Feature::Spirv].into_iter().chain(types).collect(),
        compute_units: (core.numSlices * core.numSubslicesPerSlice * core.numEUsPerSubslice).max(1) as usize,
        is_wide: false,
        has_fma: module.fp32flags & ZE_DEVICE_FP_FLAG_FMA != 0,
        memory_bytes: memories.iter().map(|memory| memory.totalSize).sum::<u64>().max(core.maxMemAllocSize)
            as usize,
        allocation_bytes: core.maxMemAllocSize as usize,
        workgroup_items: compute.maxTotalGroupSize as usize,
        local_bytes: compute.maxSharedLocalMemory as usize,
        tick_ns: match core.timerResolution as f64 {
            // A driver before 1.2 gives the nanoseconds in a tick, and not the ticks in a second.
            nanoseconds @ ..1e4 => nanoseconds,
            ticks => 1e9 / ticks,
        },
        timestamp_bits: core.kernelTimestampValidBits,
    };
    let [compute_group, copy_group] =
        [compute_group, group(copies).or(compute_group)].map(|n| n.unwrap_or(0) as u32);
    Ok((properties, Adapter { driver: driver.clone(), device, compute_group, copy_group }))
}
