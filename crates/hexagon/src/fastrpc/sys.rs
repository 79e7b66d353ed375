//! The part of `libcdsprpc` that precast calls, as `remote.h`, `rpcmem.h` and `AEEStdErr.h` have it.

use std::ffi::{c_char, c_int, c_void};
use std::mem;

use crate::link::Span;

pub const CDSP_DOMAIN: c_int = 3;

// Requests to `remote_session_control`.
pub const THREAD_PARAMS: u32 = 1;
pub const UNSIGNED_MODULE: u32 = 2;

// The request to `remote_handle_control`, and some of its attributes.
pub const GET_DSP_INFO: u32 = 2;
pub const HVX_SUPPORT_128B: c_int = 3;
pub const VTCM_PAGE: c_int = 4;
pub const VTCM_COUNT: c_int = 5;
pub const ARCH_VER: c_int = 6;

// The arguments of `rpcmem_alloc` for cached memory from the system's heap.
pub const SYSTEM_HEAP: c_int = 25;
pub const CACHED: u32 = 1;

/// The kind of mapping that gives a buffer the same address in every call.
pub const MAP_STATIC: c_int = 0;

/// The process on the DSP has ended.
pub const AEE_ENOSUCH: c_int = 39;
/// The whole DSP has restarted.
pub const AEE_ECONNRESET: c_int = 104;

/// Every request is a structure of 32-bit fields.
pub type Control = unsafe extern "C" fn(request: u32, fields: *mut c_int, bytes: u32) -> c_int;

/// The library is never unloaded: it has threads of its own.
pub struct Functions {
    pub session_control: Control,
    pub handle_control: Control,
    pub open: unsafe extern "C" fn(uri: *const c_char, handle: *mut u64) -> c_int,
    pub invoke: unsafe extern "C" fn(handle: u64, call: u32, arguments: *const Span) -> c_int,
    pub close: unsafe extern "C" fn(handle: u64) -> c_int,
    pub allocate: unsafe extern "C" fn(heap: c_int, flags: u32, bytes: c_int) -> *mut c_void,
    pub free: unsafe extern "C" fn(memory: *mut c_void),
    /// Older phones lack these.
    pub mapping: Option<Mapping>,
}

pub struct Mapping {
    pub descriptor: unsafe extern "C" fn(memory: *mut u8) -> c_int,
    pub map: unsafe extern "C" fn(
        domain: c_int,
        file: c_int,
        memory: *mut u8,
        offset: c_int,
        bytes: usize,
        kind: c_int,
    ) -> c_int,
    pub unmap: unsafe extern "C" fn(domain: c_int, file: c_int, memory: *mut u8, bytes: usize) -> c_int,
}

impl Functions {
    /// # Safety
    /// The library must be `libcdsprpc`.
    pub unsafe fn of(library: libloading::Library) -> Result<Self, libloading::Error> {
        // SAFETY: the caller's promise.
        unsafe {
            let library = mem::ManuallyDrop::new(library);
            let mapping = || {
                Some(Mapping {
                    descriptor: *library.get(b"rpcmem_to_fd").ok()?,
                    map: *library.get(b"fastrpc_mmap").ok()?,
                    unmap: *library.get(b"fastrpc_munmap").ok()?,
                })
            };
            Ok(Self {
                session_control: *library.get(b"remote_session_control")?,
                handle_control: *library.get(b"remote_handle_control")?,
                open: *library.get(b"remote_handle64_open")?,
                invoke: *library.get(b"remote_handle64_invoke")?,
                close: *library.get(b"remote_handle64_close")?,
                allocate: *library.get(b"rpcmem_alloc")?,
                free: *library.get(b"rpcmem_free")?,
                mapping: mapping(),
            })
        }
    }
}
