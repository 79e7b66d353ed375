//! Loads an artifact, binds its sizes, and runs its steps on any device.
//!
//! A [`Model`] is immutable and shared. A [`Session`] has the memory and the command lists for one
//! run at a time, and keeps them for the next. An [`AsyncSession`] can also run on a thread of its own.

mod bandwidth;
mod choice;
mod error;
mod executable;
mod formulas;
mod idle;
mod io;
mod linked;
mod model;
mod pending;
mod schedule;
mod sequence;
mod session;

use std::sync::{Arc, LazyLock};

pub use bandwidth::copy_rate;
pub use choice::choose_variant;
pub use error::{LoadError, RunError};
pub use io::{Input, Output};
pub use model::{LoadOptions, Model};
pub use pending::{AsyncSession, PendingRun};
pub use precast_cpu::StaticTable;
use precast_device::Registry;
pub use sequence::RandomSequence;
pub use session::{DeviceTensor, ProfileEntry, Session, WritableTensor};

/// The process's registry of devices. It starts with those that are built in, and takes others.
pub fn devices() -> &'static Registry {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
        let registry = Registry::default();
        registry.register(Arc::new(precast_cpu::CpuDriver));
        #[cfg(feature = "accelerators")]
        {
            use precast_hexagon::{FastRpc, HexagonDriver, Simulator};
            registry.register(Arc::new(precast_cuda::CudaDriver::default()));
            registry.register(Arc::new(precast_level_zero::LevelZeroDriver::default()));
            registry.register(Arc::new(precast_opencl::OpenClDriver::default()));
            registry.register(Arc::new(HexagonDriver::new(FastRpc::default())));
            registry.register(Arc::new(HexagonDriver::new(Simulator::default())));
        }
        registry
    });
    &REGISTRY
}
