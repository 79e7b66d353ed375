//! A device: what it is, its memory and its code.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use precast_artifact::{CodeFormat, KERNEL_ABI_VERSION, Source, Target, check_kernel_abi};

use crate::{Buffer, CommandList, DeviceError, ForeignStream, Result, Scope, Stream, StreamMode};

/// What a device is and can do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attributes {
    /// The name that opens it.
    pub name: String,
    /// What its maker calls it.
    pub description: String,
    /// The most demanding target whose code it runs.
    pub target: Target,
    /// The forms of code that it loads.
    pub code_formats: Vec<CodeFormat>,
    /// The operating system that its code runs under, as [`std::env::consts::OS`] spells it.
    pub os: String,
    /// How many workgroups it runs at once.
    pub compute_units: usize,
    /// All the memory that it has, or that this process may use.
    pub memory_bytes: usize,
    /// Whether kernels can be bound to [borrowed](Buffer::borrowed) and pinned host memory.
    pub shares_host_memory: bool,
}

/// Code to be loaded.
#[derive(Clone, Copy, Debug)]
pub struct Code<'a> {
    /// The code.
    pub image: &'a [u8],
    /// Its form.
    pub format: CodeFormat,
    /// The version of the kernel ABI that it keeps to.
    pub abi: u32,
    /// Whether its target's [kernels start early](Target::kernels_start_early).
    pub starts_early: bool,
    /// The names of the kernels that are wanted from it.
    pub entry_points: &'a [String],
    /// Its source files. If there are any, the device does what it can to let debuggers see the code.
    pub sources: &'a [Source],
}

impl<'a> Code<'a> {
    /// Code for the newest kernel ABI, with no source files.
    pub fn new(format: CodeFormat, image: &'a [u8], entry_points: &'a [String]) -> Self {
        Self { image, format, abi: KERNEL_ABI_VERSION, starts_early: false, entry_points, sources: &[] }
    }

    /// Refuses code whose form or ABI is not the device's. Each device does this before it loads any.
    pub fn check(&self, device: &Attributes) -> Result<()> {
        if !device.code_formats.contains(&self.format) {
            let (format, name) = (self.format, &device.name);
            return Err(DeviceError::Load(format!("it is {format}, which {name} does not load")));
        }
        check_kernel_abi(self.abi).map_err(|why| {
            DeviceError::Load(format!("it {why}; upgrade precast, or compile the model again with this one"))
        })
    }
}

/// An entry point, in a form known only to its device. It keeps its code loaded.
pub type Kernel = Arc<dyn Any + Send + Sync>;

/// Code that has been loaded.
pub struct Module {
    /// A kernel for each of [`Code::entry_points`].
    pub kernels: Vec<Kernel>,
    /// What the device's compiler said, if it has one.
    pub build_log: String,
}

/// Something that runs kernels. What it hands out stays usable after it is dropped.
pub trait Device: Send + Sync {
    /// What it is and can do.
    fn attributes(&self) -> &Attributes;

    /// Memory with unspecified contents, aligned to `alignment`, which is a power of two. Even an
    /// empty buffer has one element behind it, for a kernel that has replaced a bad index by 0.
    fn allocate(&self, bytes: usize, alignment: usize, scope: Scope) -> Result<Buffer>;

    /// Read-only memory that holds `data`, aligned to [`ALIGNMENT`](precast_artifact::ALIGNMENT).
    /// A device that shares the host's memory does not copy data that is already aligned.
    fn constant(&self, data: Bytes) -> Result<Buffer>;

    /// A [constant](Self::constant) for each, which a distant device can make all at once.
    fn constants(&self, all: Vec<Bytes>) -> Result<Vec<Buffer>> {
        all.into_iter().map(|data| self.constant(data)).collect()
    }

    /// The device's memory that another library has allocated, and uses on `stream`. Only CUDA has any.
    ///
    /// # Safety
    /// Those bytes must stay allocated for as long as the device uses the buffer.
    unsafe fn import(&self, address: usize, _bytes: usize, _stream: ForeignStream) -> Result<Buffer> {
        Err(DeviceError::foreign_address(address, self.attributes()))
    }

    /// Whether a kernel could still be running when a wait has timed out, and the owner of an
    /// [imported](Self::import) buffer has taken it back. Only copies and fills may write to such a buffer.
    fn may_outlast(&self, _buffer: &Buffer) -> bool {
        false
    }

    /// The address at which another library can use one of its buffers, on `stream`, if there is one.
    fn export(&self, _buffer: &Buffer, _stream: ForeignStream) -> Option<usize> {
        None
    }

    /// Loads code that passes [`Code::check`]. The error of a failed build holds its log.
    ///
    /// # Safety
    /// The code must be what it is declared to be, for a target that this device runs.
    unsafe fn load(&self, code: Code<'_>) -> Result<Module>;

    /// An empty command list.
    fn command_list(&self) -> Result<Box<dyn CommandList>>;

    /// A new stream.
    fn stream(&self, mode: StreamMode) -> Result<Box<dyn Stream>>;

    /// Waits for all that has been put on any of its streams. Failures stay with their streams.
    fn synchronize(&self) -> Result<()>;

    /// Running totals of what the device counts, each with its name, as of the last wait.
    fn counters(&self) -> Vec<(String, u64)> {
        Vec::new()
    }

    /// Whether it will do no more work, so that whoever asks for it next must open it anew.
    fn is_lost(&self) -> bool {
        false
    }
}

impl std::fmt::Debug for dyn Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Device({})", self.attributes().name)
    }
}
