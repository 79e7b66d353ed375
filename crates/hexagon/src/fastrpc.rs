//! `hexagon`: a Snapdragon's compute DSP, through Qualcomm's `libcdsprpc`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{env, mem, process};

use precast_access::{check_path, temporary_folders};
use precast_artifact::Target;
use precast_device::{DeviceError, Result};
use tempfile::NamedTempFile;

use crate::driver::Route;
use crate::heap::Heap;
use crate::library::{Library, REMOTE_ENTRY};
use crate::link::{Clock, Handle, Link, Region, Span};

const CDSP_DOMAIN: c_int = 3;

// Requests to `remote_session_control`.
const THREAD_PARAMS: u32 = 1;
const UNSIGNED_MODULE: u32 = 2;

// The request to `remote_handle_control`, and one of its attributes.
const GET_DSP_INFO: u32 = 2;
const ARCH_VER: c_int = 6;

// The arguments of `rpcmem_alloc` for cached memory from the system's heap.
const SYSTEM_HEAP: c_int = 25;
const CACHED: u32 = 1;

/// Kernels keep their spilt vectors and private arrays there. The default is 16 KiB.
const STACK_BYTES: c_int = 256 << 10;

/// Small allocations share regions of this size.
const REGION_BYTES: usize = 16 << 20;

/// Every request is a structure of 32-bit fields.
type Control = unsafe extern "C" fn(request: u32, fields: *mut c_int, bytes: u32) -> c_int;

/// The functions of `libcdsprpc`, which is never unloaded: it has threads of its own.
#[derive(Clone, Copy)]
struct FastRpcLink {
    session_control: Control,
    handle_control: Control,
    open: unsafe extern "C" fn(uri: *const c_char, handle: *mut u64) -> c_int,
    invoke: unsafe extern "C" fn(handle: u64, call: u32, arguments: *const Span) -> c_int,
    close: unsafe extern "C" fn(handle: u64) -> c_int,
    allocate: unsafe extern "C" fn(heap: c_int, flags: u32, bytes: c_int) -> *mut c_void,
    free: unsafe extern "C" fn(memory: *mut c_void),
    /// The process that has the session.
    process: u32,
}

impl FastRpcLink {
    /// # Safety
    /// A library of this name must be `libcdsprpc`.
    unsafe fn load(name: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the caller's promise, and the types are those of `remote.h` and `rpcmem.h`.
        unsafe {
            let library = mem::ManuallyDrop::new(libloading::Library::new(name)?);
            Ok(Self {
                session_control: *library.get(b"remote_session_control")?,
                handle_control: *library.get(b"remote_handle_control")?,
                open: *library.get(b"remote_handle64_open")?,
                invoke: *library.get(b"remote_handle64_invoke")?,
                close: *library.get(b"remote_handle64_close")?,
                allocate: *library.get(b"rpcmem_alloc")?,
                free: *library.get(b"rpcmem_free")?,
                process: process::id(),
            })
        }
    }

    /// The child of a `fork` has its parent's session, and must leave what is in it alone.
    fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    /// Asks for an unsigned domain, which must come ahead of all else, and learns the architecture.
    fn prepare(&self) -> Result<Target, String> {
        let ask = |control: Control, request, fields: &mut [c_int], refusal: &str| {
            // SAFETY: each request below has the fields that `remote.h` gives it.
            match unsafe { control(request, fields.as_mut_ptr(), size_of_val(fields) as u32) } {
                0 => Ok(()),
                code => Err(format!("its compute DSP {refusal} (FastRPC error {code:#x})")),
            }
        };
        ask(self.session_control, UNSIGNED_MODULE, &mut [CDSP_DOMAIN, 1], "does not allow unsigned code")?;
        ask(
            self.session_control,
            THREAD_PARAMS,
            &mut [CDSP_DOMAIN, -1, STACK_BYTES],
            "refused a larger stack",
        )?;
        let mut capability = [CDSP_DOMAIN, ARCH_VER, 0];
        ask(self.handle_control, GET_DSP_INFO, &mut capability, "does not say what it is")?;
        // The low byte spells the version in hexadecimal.
        let version = capability[2] & 0xff;
        let level = [0x73, 0x69, 0x68, 0x66].into_iter().find(|&level| level <= version);
        let level = level.ok_or_else(|| format!("its DSP is Hexagon v{version:x}, and v66 is the least"))?;
        Ok(format!("hexagon-v{level:x}").parse().expect("each level is a target"))
    }
}

/// The route to the device called `hexagon`.
#[derive(Default)]
pub struct FastRpc {
    library: Option<PathBuf>,
    /// A process has one session with the DSP.
    session: OnceLock<Result<(FastRpcLink, Target), String>>,
}

impl FastRpc {
    /// A route through `library`, and not the `libcdsprpc` that the system finds.
    ///
    /// # Safety
    /// It must have the functions of `libcdsprpc`.
    pub unsafe fn with_library(library: PathBuf) -> Self {
        Self { library: Some(library), session: OnceLock::new() }
    }

    fn start_session(&self) -> Result<(FastRpcLink, Target), String> {
        // SAFETY: the name is that library's, or has been promised to be.
        let load =
            |name: &str| unsafe { FastRpcLink::load(self.library.as_deref().unwrap_or(name.as_ref())) };
        let link = load("libcdsprpc.so").or_else(|error| load("libcdsprpc.so.1").map_err(|_| error));
        let link = link.map_err(|error| {
            format!(
                "it needs a Snapdragon with Qualcomm's FastRPC library ({error}); \
                 elsewhere, the device hexagon-sim runs the same artifacts"
            )
        })?;
        Ok((link, link.prepare()?))
    }
}

impl Route for FastRpc {
    const NAME: &str = "hexagon";
    const DESCRIPTION: &str = "Hexagon compute DSP, through FastRPC";

    fn connect(&self) -> Result<(Target, Box<dyn Link>), String> {
        let (link, target) = self.session.get_or_init(|| self.start_session()).clone()?;
        if link.is_inherited() {
            return Err(
                "its session belongs to the parent of this process; fork before listing or opening it"
                    .to_owned(),
            );
        }
        Ok((target, Box::new(link)))
    }
}

struct Shared(FastRpcLink, Span);

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.0.is_inherited() {
            // SAFETY: `rpcmem_alloc` gave it, and nothing refers to it any more.
            unsafe { (self.0.free)(self.1.start.as_ptr().cast()) }
        }
    }
}

impl Link for FastRpcLink {
    fn clock(&self) -> Clock {
        Clock::Timer
    }

    fn region(&self, bytes: usize) -> Result<Region> {
        let bytes = bytes.max(REGION_BYTES).next_multiple_of(4096);
        // SAFETY: any size may be asked for, and the heap keeps this one within 31 bits.
        let start = NonNull::new(unsafe { (self.allocate)(SYSTEM_HEAP, CACHED, bytes as c_int) }.cast());
        let reason = "the DSP's driver has no more shared memory".to_owned();
        let span = Span { start: start.ok_or(DeviceError::OutOfMemory { bytes, reason })?, bytes };
        Ok(Region { span, _owner: Box::new(Shared(*self, span)) })
    }

    fn open(&self, library: &Library<'_>, _: &Heap) -> Result<Box<dyn Handle>> {
        let unplaced = |error| DeviceError::Load(format!("it cannot be put where the DSP looks: {error}"));
        let (_file, name) = library_file(library.image).map_err(unplaced)?;
        let uri = CString::new(format!("file:///{name}?{REMOTE_ENTRY}&_modver=1.0&_dom=cdsp"));
        let (uri, mut handle) = (uri.map_err(|error| unplaced(error.into()))?, 0);
        // SAFETY: both pointers are valid for the call.
        match unsafe { (self.open)(uri.as_ptr(), &mut handle) } {
            0 => Ok(Box::new(Remote(*self, handle))),
            code => {
                let help =
                    format!("\nhelp: add a folder that only you can write to {}", search_path_variable());
                let help = if name.starts_with('/') { &help } else { "" };
                Err(DeviceError::Load(format!("the DSP refused it, with FastRPC error {code:#x}{help}")))
            }
        }
    }
}

/// FastRPC reads the second only where the first is not set.
fn search_path_variable() -> &'static str {
    if env::var_os("DSP_LIBRARY_PATH").is_some() { "DSP_LIBRARY_PATH" } else { "ADSP_LIBRARY_PATH" }
}

/// A private file that holds `image`, and the name by which FastRPC finds it. It lies on the DSP's
/// search path, if a folder there can be written by this user and no other.
///
/// Otherwise its name is its whole path, which FastRPC's own part of the search path takes as it is.
/// To add a folder would change the environment while other threads may be reading it.
fn library_file(image: &[u8]) -> io::Result<(NamedTempFile, String)> {
    // The DSP takes two libraries of one name to be the same.
    let write = |folder: &Path| -> io::Result<NamedTempFile> {
        let mut file =
            tempfile::Builder::new().prefix("libprecast").suffix("_skel.so").tempfile_in(folder)?;
        file.write_all(image).map(|()| file)
    };
    let folders = env::var(search_path_variable()).unwrap_or_default();
    let listed = folders.split(';').map(Path::new);
    let mut trusted = listed.filter(|folder| matches!(check_path(folder), Ok(Ok(()))));
    if let Some(file) = trusted.find_map(|folder| write(folder).ok()) {
        let name = file.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        return Ok((file, name));
    }
    let file = write(&temporary_folders().next().ok_or(io::ErrorKind::PermissionDenied)?)?;
    let name = file.path().to_string_lossy().into_owned();
    Ok((file, name))
}

struct Remote(FastRpcLink, u64);

impl Handle for Remote {
    unsafe fn invoke(&mut self, call: u32, buffers: &[Span]) -> Result<()> {
        // SAFETY: the caller's promise.
        match unsafe { (self.0.invoke)(self.1, call, buffers.as_ptr()) } {
            0 => Ok(()),
            code => Err(DeviceError::Failed(format!("a call to the DSP ended with FastRPC error {code:#x}"))),
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if !self.0.is_inherited() {
            // SAFETY: the handle is open, and no call is under way.
            unsafe { (self.0.close)(self.1) };
        }
    }
}
