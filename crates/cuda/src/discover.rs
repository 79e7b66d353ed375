//! Opens the driver, and finds its cards.

use std::sync::LazyLock;

use precast_artifact::Feature;
use precast_gpu::bindings::{Interface, one, text};
use precast_gpu::{ApiError, Properties};

use crate::sys::*;

const DRIVER: &str = "install NVIDIA's driver, 525 or later (on Debian: nvidia-driver and libcuda1), \
                      and start a container with `--gpus all`";

/// Each generation that precast compiles for, with its compute capability.
const GENERATIONS: [(Feature, usize); 3] = [(Feature::Sm75, 75), (Feature::Sm80, 80), (Feature::Sm90, 90)];

/// A card that has been found.
#[derive(Clone, Copy)]
pub struct Adapter {
    pub(crate) cu: &'static Loader,
    /// The driver's version.
    pub(crate) version: i32,
    pub(crate) ordinal: i32,
    pub(crate) device: i32,
    /// The most shared memory that a kernel can be allowed.
    pub(crate) shared_bytes: usize,
    /// Whether a kernel in a graph can start while the one before it runs.
    pub(crate) has_programmatic_edges: bool,
}

/// The cards are in the driver's order, so their numbers are those that other libraries give them.
pub fn discover() -> Result<Vec<(Properties, Adapter)>, String> {
    static LOADER: LazyLock<Result<Loader, String>> = LazyLock::new(|| Loader::open(Interface::Cuda));
    let cu = LOADER
        .as_ref()
        .map_err(|why| format!("CUDA_ERROR_NO_DEVICE, as there is no CUDA driver ({why}); {DRIVER}"))?;
    // SAFETY: each is given space for its answer.
    let count = unsafe { cu.cuInit(0).and_then(|()| one(|count| cu.cuDeviceGetCount(count))) };
    match count.and_then(|count| (0..count).map(|ordinal| describe(cu, ordinal)).collect()) {
        Ok::<Vec<_>, _>(found) if found.is_empty() => Err(format!("CUDA_ERROR_NO_DEVICE; {DRIVER}")),
        found => found.map_err(|error| format!("{error}; {DRIVER}")),
    }
}

fn describe(cu: &'static Loader, ordinal: i32) -> Result<(Properties, Adapter), ApiError> {
    let mut name = [0; 256];
    // SAFETY: each is given space for its answer.
    let (version, device, memory_bytes) = unsafe {
        let device = one(|out| cu.cuDeviceGet(out, ordinal))?;
        cu.cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device)?;
        (one(|out| cu.cuDriverGetVersion(out))?, device, one(|out| cu.cuDeviceTotalMem_v2(out, device))?)
    };
    // SAFETY: as above.
    let attribute =
        |name| one(|out| unsafe { cu.cuDeviceGetAttribute(out, name, device) }).map(|n| n as usize);
    let capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let generations = GENERATIONS.into_iter().filter(|&(_, least)| capability >= least);
    let features: Vec<_> =
        generations.map(|(feature, _)| feature).chain([Feature::F16, Feature::F64]).collect();
    let obstacles = [
        (!features.contains(&Feature::Sm75), "is older than compute capability 7.5; use it as `opencl:N`"),
        (version < since::KERNEL_NODES_V2, "has a driver older than CUDA 12.0; update it to 525 or later"),
        (
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)? == CU_COMPUTEMODE_PROHIBITED,
            "is not available: CU_COMPUTEMODE_PROHIBITED",
        ),
    ];
    let adapter = Adapter {
        cu,
        version,
        ordinal,
        device,
        shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        has_programmatic_edges: features.contains(&Feature::Sm90) && version >= since::PROGRAMMATIC_EDGES,
    };
    let properties = Properties {
        name: text(&name),
        driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
        obstacle: obstacles.into_iter().find_map(|(holds, why)| holds.then(|| why.to_owned())),
        features,
        compute_units: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        is_wide: true,
        has_fma: true,
        memory_bytes,
        allocation_bytes: memory_bytes,
        workgroup_items: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        local_bytes: adapter.shared_bytes,
        tick_ns: 1.0,
        timestamp_bits: 64,
    };
    Ok((properties, adapter))
}
