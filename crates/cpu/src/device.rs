//! The CPU behind the device interface.

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use precast_artifact::Target;
use precast_device::{
    Attributes, Background, Buffer, Code, CodeFormat, CommandList, Device, DeviceError, Driver, Listing,
    Module, OpenOptions, Result, Scope, Stream, StreamMode,
};

use crate::list::List;
use crate::pool::{Client, Pool};
use crate::stream::EagerStream;
use crate::{library, memory};

const NAME: &str = "cpu";

/// More threads than this is a slip of the finger, and each would cost a stack and scratch memory.
const MAX_THREADS: usize = 1024;

/// This machine's processor.
///
/// An eager stream runs kernels on its caller's thread, which needs 256 KiB of stack to spare.
pub struct CpuDevice {
    attributes: Attributes,
    pool: Arc<Pool>,
    /// The most threads that one of its runs has.
    width: usize,
    background: Background,
}

impl CpuDevice {
    /// A device whose grids are made for `threads` threads. By default that is the number of physical
    /// cores within this thread's affinity and its control group's quota.
    ///
    /// A run has no more threads than the affinity has CPUs. They come from a pool that all devices share.
    pub fn new(threads: Option<NonZeroUsize>) -> Self {
        let pool = Pool::shared();
        Self::on(threads.map_or(pool.cores(), NonZeroUsize::get).min(MAX_THREADS), pool)
    }

    /// A device for tests, with a pool of its own that really runs so many threads, however few CPUs there are.
    pub fn with_own_threads(threads: NonZeroUsize) -> Self {
        let threads = threads.get().min(MAX_THREADS);
        Self::on(threads, Pool::with_cores(threads))
    }

    fn on(threads: usize, pool: Arc<Pool>) -> Self {
        let target = Target::host();
        let attributes = Attributes {
            name: NAME.to_owned(),
            description: precast_os::cpus::processor_name()
                .unwrap_or_else(|| format!("{} processor", target.arch)),
            target,
            code_formats: vec![CodeFormat::Elf],
            os: std::env::consts::OS.to_owned(),
            compute_units: threads,
            memory_bytes: precast_os::memory::limit_bytes(),
            shares_host_memory: true,
        };
        Self { attributes, width: threads.min(pool.max_width()), pool, background: Background::default() }
    }
}

impl Device for CpuDevice {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn allocate(&self, bytes: usize, alignment: usize, _: Scope) -> Result<Buffer> {
        // The system would promise more than it has, and kill the process that believed it.
        let limit = self.attributes.memory_bytes;
        if bytes > limit {
            return Err(DeviceError::OutOfMemory { bytes, reason: format!("this process can have {limit}") });
        }
        memory::allocate(bytes, alignment)
    }

    fn constant(&self, data: Bytes) -> Result<Buffer> {
        memory::constant(data)
    }

    unsafe fn load(&self, code: Code<'_>) -> Result<Module> {
        code.check(&self.attributes)?;
        // SAFETY: the caller's promise.
        unsafe { library::load(code) }
    }

    fn command_list(&self) -> Result<Box<dyn CommandList>> {
        Ok(Box::new(List::default()))
    }

    fn stream(&self, mode: StreamMode) -> Result<Box<dyn Stream>> {
        self.background.stream::<List>(mode, EagerStream::new(Client::new(self.pool.clone(), self.width)))
    }

    fn synchronize(&self) -> Result<()> {
        self.background.drain();
        Ok(())
    }
}

/// The driver of the device called `cpu`.
pub struct CpuDriver;

impl Driver for CpuDriver {
    fn kind(&self) -> &str {
        NAME
    }

    fn list(&self) -> Vec<Listing> {
        vec![Listing { name: NAME.to_owned(), status: Ok(CpuDevice::new(None).attributes) }]
    }

    fn open(&self, name: &str, options: &OpenOptions) -> Result<Arc<dyn Device>> {
        if name != NAME {
            let reason = format!("there is one CPU device, called {NAME:?}");
            return Err(DeviceError::Unavailable { name: name.to_owned(), reason });
        }
        Ok(Arc::new(CpuDevice::new(options.threads)))
    }
}
