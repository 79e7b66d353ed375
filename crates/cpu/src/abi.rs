//! The Rust side of `precast_kernel.h`.

use std::ffi::c_void;

pub use precast_artifact::KERNEL_ABI_VERSION as VERSION;

/// `struct precast_runtime`.
#[repr(C)]
pub struct Runtime {
    vtcm_allocate: Option<unsafe extern "C" fn(usize, usize) -> *mut c_void>,
    vtcm_free: Option<unsafe extern "C" fn(*mut c_void)>,
    misaligned: Option<unsafe extern "C" fn(usize)>,
}

/// A CPU has nothing to offer a kernel.
pub static RUNTIME: Runtime = Runtime { vtcm_allocate: None, vtcm_free: None, misaligned: None };

/// `struct precast_dispatch`.
#[repr(C)]
pub struct Dispatch {
    pub abi: u32,
    pub site: u32,
    pub binding_count: u32,
    pub scalar_count: u32,
    pub bindings: *const *mut u8,
    pub scalars: *const i64,
    pub fault: *mut u32,
    pub runtime: *const Runtime,
}

/// How much of a thread's stack a kernel may use.
pub const STACK_BYTES: usize = 256 << 10;

/// `precast_kernel`. Its calling convention is System V's on Windows too.
#[cfg(target_arch = "x86_64")]
pub type Function = unsafe extern "sysv64" fn(*const Dispatch, scratch: *mut u8, x: u32, y: u32, z: u32);
/// `precast_kernel`. Arm's systems all pass these arguments alike.
#[cfg(target_arch = "aarch64")]
pub type Function = unsafe extern "C" fn(*const Dispatch, scratch: *mut u8, x: u32, y: u32, z: u32);
