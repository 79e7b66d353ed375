//! Finds the devices of every installed driver.

use std::cmp::Reverse;
use std::ptr::null_mut;
use std::sync::LazyLock;

use precast_artifact::{Feature, Target};
use precast_gpu::bindings::Interface;
use precast_gpu::{ApiError, Handle, Properties};

use crate::object::{text, value};
use crate::sys::*;

const DRIVERS: &str = "install the OpenCL driver of the GPU's maker (on Debian: intel-opencl-icd, \
                       mesa-opencl-icd or nvidia-opencl-icd), or pocl-opencl-icd to try it on the CPU";

/// The PCI numbers of NVIDIA and AMD. OpenCL has no query for the width or the registers of a compute unit.
const WIDE_MAKERS: [u32; 2] = [0x10de, 0x1002];

/// A device that has been found.
#[derive(Clone, Copy)]
pub struct Adapter {
    pub(crate) cl: &'static Loader,
    pub(crate) platform: Handle,
    pub(crate) device: Handle,
    is_gpu: bool,
    /// Whether kernels and the host can use the same memory with no call between.
    pub(crate) shares_memory: bool,
    pub(crate) rounds_correctly: bool,
    /// Whether source may use NVIDIA's instruction for products of bytes.
    pub(crate) has_dp4a: bool,
    /// PoCL keeps binaries itself, and compiles every kernel a second time when it is asked for one.
    pub(crate) caches_binaries: bool,
}

/// GPUs come first, and then devices that take SPIR-V.
pub fn discover() -> Result<Vec<(Properties, Adapter)>, String> {
    static LOADER: LazyLock<Result<Loader, String>> = LazyLock::new(|| Loader::open(Interface::OpenCl));
    let cl = LOADER.as_ref().map_err(|why| {
        format!(
            "CL_PLATFORM_NOT_FOUND_KHR, as there is no OpenCL loader ({why}); \
             install one (on Debian: ocl-icd-libopencl1), and {DRIVERS}"
        )
    })?;
    // SAFETY: `all` gives it as much space as it says.
    let platforms = all(|capacity, handles, count| unsafe { cl.clGetPlatformIDs(capacity, handles, count) });
    let platforms = platforms.map_err(|error| format!("{error}; {DRIVERS}"))?;
    let (mut found, mut why) = (Vec::new(), "CL_DEVICE_NOT_FOUND".to_owned());
    for platform in platforms {
        // SAFETY: as above.
        let devices = all(|capacity, handles, count| unsafe {
            cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, capacity, handles, count)
        });
        // One broken driver must not hide the others' devices.
        match devices.and_then(|devices| devices.iter().map(|&one| describe(cl, platform, one)).collect()) {
            Ok::<Vec<_>, _>(devices) => found.extend(devices),
            Err(error) => why = error.to_string(),
        }
    }
    found.sort_by_key(|(properties, adapter)| {
        Reverse((
            properties.obstacle.is_none(),
            adapter.is_gpu,
            properties.features.contains(&Feature::Spirv),
        ))
    });
    if found.is_empty() { Err(format!("{why}; {DRIVERS}")) } else { Ok(found) }
}

fn all(list: impl Fn(u32, *mut Handle, *mut u32) -> Result<(), ApiError>) -> Result<Vec<Handle>, ApiError> {
    let mut count = 0;
    list(0, null_mut(), &mut count)?;
    let mut handles = vec![Handle::NULL; count as usize];
    if count > 0 {
        list(count, handles.as_mut_ptr(), null_mut())?;
    }
    Ok(handles)
}

fn describe(
    cl: &'static Loader,
    platform: Handle,
    device: Handle,
) -> Result<(Properties, Adapter), ApiError> {
    // SAFETY: `value` and `text` give it as much space as they say.
    let info =
        |name| move |capacity, to, size| unsafe { cl.clGetDeviceInfo(device, name, capacity, to, size) };
    // SAFETY: as above.
    let maker = text(|capacity, to, size| unsafe {
        cl.clGetPlatformInfo(platform, CL_PLATFORM_NAME, capacity, to, size)
    })?;
    let (word, bits) = (|name| value::<u32>(info(name)), |name| value::<u64>(info(name)));
    let bytes = |name| bits(name).map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));

    let extensions = text(info(CL_DEVICE_EXTENSIONS))?;
    let has = |extension| extensions.split(' ').any(|name| name == extension);
    // Drivers of OpenCL 1.2 know neither this query nor that for shared memory.
    let languages = text(info(CL_DEVICE_IL_VERSION)).unwrap_or_default();
    let takes_spirv = languages.split(' ').any(|name| name.starts_with("SPIR-V_") && name >= "SPIR-V_1.2");
    let features = [
        (Feature::OpenClC, true),
        (Feature::Spirv, takes_spirv && word(CL_DEVICE_ADDRESS_BITS)? == 64),
        (Feature::F16, has("cl_khr_fp16")),
        (Feature::F64, has("cl_khr_fp64")),
    ];
    let obstacles = [
        (
            text(info(CL_DEVICE_VERSION))?.as_str() < "OpenCL 1.2",
            "is older than OpenCL 1.2; update its driver",
        ),
        (word(CL_DEVICE_AVAILABLE)? == 0, "is not available: CL_DEVICE_NOT_AVAILABLE"),
        (word(CL_DEVICE_COMPILER_AVAILABLE)? == 0, "has no compiler: CL_COMPILER_NOT_AVAILABLE"),
        (word(CL_DEVICE_ENDIAN_LITTLE)? == 0, "is big-endian"),
        (
            text(info(CL_DEVICE_PROFILE))? != "FULL_PROFILE" && !has("cles_khr_int64"),
            "has no 64-bit integers",
        ),
    ];
    let kind = bits(CL_DEVICE_TYPE)?;
    let is_gpu = kind & CL_DEVICE_TYPE_GPU != 0;
    let floats = bits(CL_DEVICE_SINGLE_FP_CONFIG)?;
    let properties = Properties {
        name: text(info(CL_DEVICE_NAME))?,
        driver: format!("{maker} {}", text(info(CL_DRIVER_VERSION))?),
        obstacle: obstacles.into_iter().find_map(|(holds, why)| holds.then(|| why.to_owned())),
        features: features.into_iter().filter_map(|(feature, has)| has.then_some(feature)).collect(),
        compute_units: word(CL_DEVICE_MAX_COMPUTE_UNITS)? as usize,
        is_wide: is_gpu && WIDE_MAKERS.contains(&word(CL_DEVICE_VENDOR_ID)?),
        // Intel's runtime for CPUs denies the instruction that the processor has.
        has_fma: floats & CL_FP_FMA != 0 || kind & CL_DEVICE_TYPE_CPU != 0 && Target::host().has_fma(),
        memory_bytes: bytes(CL_DEVICE_GLOBAL_MEM_SIZE)?,
        allocation_bytes: bytes(CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
        workgroup_items: value(info(CL_DEVICE_MAX_WORK_GROUP_SIZE))?,
        local_bytes: bytes(CL_DEVICE_LOCAL_MEM_SIZE)?,
        tick_ns: 1.0,
        timestamp_bits: 64,
    };
    let adapter = Adapter {
        cl,
        platform,
        device,
        is_gpu,
        shares_memory: bits(CL_DEVICE_SVM_CAPABILITIES).unwrap_or(0) & CL_DEVICE_SVM_FINE_GRAIN_BUFFER != 0,
        rounds_correctly: floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
        has_dp4a: maker == "NVIDIA CUDA"
            && word(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV).is_ok_and(|major| major >= 7),
        caches_binaries: maker == "Portable Computing Language",
    };
    Ok((properties, adapter))
}
