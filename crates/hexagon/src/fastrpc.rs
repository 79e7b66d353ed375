//! `hexagon`: a Snapdragon's compute DSP, through Qualcomm's `libcdsprpc`.

mod file;
mod session;
mod sys;

use std::ffi::{CString, c_int};
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use precast_artifact::Target;
use precast_device::{DeviceError, Result};
use precast_os::drivers::Interface;

use crate::driver::{Route, target};
use crate::heap::Heap;
use crate::library::{Library, REMOTE_ENTRY};
use crate::link::{Clock, Handle, Link, Region, Span, lost};
use file::{library_file, search_path_variable};
use session::{Opened, Session};
use sys::*;

/// Kernels keep their spilt vectors and private arrays there. The default is 16 KiB.
const STACK_BYTES: c_int = 256 << 10;

/// Small allocations share regions of this size.
const REGION_BYTES: usize = 16 << 20;

/// Asks for an unsigned domain, which must come ahead of all else, and learns the DSP's target and its VTCM.
fn prepare(functions: &Functions) -> Result<(Target, Option<u32>), String> {
    let ask = |control: Control, request, fields: &mut [c_int], refusal: &str| {
        // SAFETY: each request below has the fields that `remote.h` gives it.
        match unsafe { control(request, fields.as_mut_ptr(), size_of_val(fields) as u32) } {
            0 => Ok(()),
            code => Err(format!("its compute DSP {refusal} (FastRPC error {code:#x})")),
        }
    };
    ask(functions.session_control, UNSIGNED_MODULE, &mut [CDSP_DOMAIN, 1], "does not allow unsigned code")?;
    ask(
        functions.session_control,
        THREAD_PARAMS,
        &mut [CDSP_DOMAIN, -1, STACK_BYTES],
        "refused a larger stack",
    )?;
    let capability = |attribute| {
        let mut fields = [CDSP_DOMAIN, attribute, 0];
        ask(functions.handle_control, GET_DSP_INFO, &mut fields, "does not say what it is")
            .map(|()| fields[2] as u32)
    };
    // The low byte spells the version in hexadecimal.
    let version = capability(ARCH_VER)? as u8;
    let level = [0x73, 0x69, 0x68, 0x66].into_iter().find(|&level| level <= version);
    let level = level.ok_or_else(|| format!("its DSP is Hexagon v{version:x}, and v66 is the least"))?;
    // A driver answers 0 for what it does not know.
    let vtcm_bytes = capability(VTCM_PAGE)?.checked_mul(capability(VTCM_COUNT)?).filter(|&bytes| bytes > 0);
    Ok((target(level, capability(HVX_SUPPORT_128B)? as u16, vtcm_bytes), vtcm_bytes))
}

/// The route to the device called `hexagon`.
#[derive(Default)]
pub struct FastRpc {
    library: Option<PathBuf>,
    /// A process has one session with the DSP.
    session: OnceLock<Result<(Target, FastRpcLink), String>>,
}

impl FastRpc {
    /// A route through `library`, and not the `libcdsprpc` that the system finds.
    ///
    /// # Safety
    /// It must have the functions of `libcdsprpc`.
    pub unsafe fn with_library(library: PathBuf) -> Self {
        Self { library: Some(library), session: OnceLock::new() }
    }

    fn start_session(&self) -> Result<(Target, FastRpcLink), String> {
        let library = match &self.library {
            // SAFETY: it has been promised to be `libcdsprpc`.
            Some(path) => unsafe { libloading::Library::new(path) }.map_err(|error| error.to_string()),
            None => Interface::FastRpc.open(),
        };
        // SAFETY: as above, or it is the system's.
        let functions =
            library.and_then(|library| unsafe { Functions::of(library) }.map_err(|error| error.to_string()));
        let functions = functions.map_err(|error| {
            format!(
                "it needs a Snapdragon with Qualcomm's FastRPC library ({error}); \
                 elsewhere, the device hexagon-sim runs the same artifacts"
            )
        })?;
        let (target, vtcm_bytes) = prepare(&functions)?;
        Ok((target, FastRpcLink { session: Arc::new(Session::new(functions)), vtcm_bytes, losses: 0 }))
    }
}

impl Route for FastRpc {
    const NAME: &str = "hexagon";
    const DESCRIPTION: &str = "Hexagon compute DSP, through FastRPC";

    fn connect(&self) -> Result<(Target, Box<dyn Link>), String> {
        let (target, link) = self.session.get_or_init(|| self.start_session()).clone()?;
        if link.session.is_inherited() {
            return Err(
                "its session belongs to the parent of this process; fork before listing or opening it"
                    .to_owned(),
            );
        }
        Ok((target, Box::new(FastRpcLink { losses: link.session.losses(), ..link })))
    }
}

#[derive(Clone)]
struct FastRpcLink {
    session: Arc<Session>,
    vtcm_bytes: Option<u32>,
    /// How often the DSP had been lost when this was made.
    losses: u64,
}

struct Shared(Arc<Session>, Span);

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.0.is_inherited() {
            // SAFETY: `rpcmem_alloc` gave it, and nothing refers to it any more.
            unsafe { self.0.free(self.1) }
        }
    }
}

impl Link for FastRpcLink {
    fn clock(&self) -> Clock {
        Clock::Timer
    }

    fn vtcm_bytes(&self) -> Option<usize> {
        self.vtcm_bytes.map(|bytes| bytes as usize)
    }

    /// Some chips are, and FastRPC does not say which.
    fn is_coherent(&self) -> bool {
        false
    }

    fn is_lost(&self) -> bool {
        self.losses != self.session.losses()
    }

    fn region(&self, bytes: usize, has_room: bool) -> Result<Region> {
        let bytes = bytes.max(if has_room { REGION_BYTES } else { 0 }).next_multiple_of(4096);
        // SAFETY: any size may be asked for, and the heap keeps this one within 31 bits.
        let start = unsafe { (self.session.functions.allocate)(SYSTEM_HEAP, CACHED, bytes as c_int) };
        let reason = "the DSP's driver has no more shared memory".to_owned();
        let span = Span {
            start: NonNull::new(start.cast()).ok_or(DeviceError::OutOfMemory { bytes, reason })?,
            bytes,
        };
        Ok(Region { span, _owner: Box::new(Shared(self.session.clone(), span)) })
    }

    fn keep_mapped(&self, region: Span) -> bool {
        self.session.keep_mapped(region)
    }

    fn open(&self, library: &Library<'_>, _: &Heap) -> Result<Box<dyn Handle>> {
        let unplaced = |error| DeviceError::Load(format!("it cannot be put where the DSP looks: {error}"));
        let (_file, name) = library_file(library.image).map_err(unplaced)?;
        let uri = CString::new(format!("file:///{name}?{REMOTE_ENTRY}&_modver=1.0&_dom=cdsp"));
        match self.session.open(&uri.map_err(|error| unplaced(error.into()))?) {
            Ok(opened) => Ok(Box::new(Remote(self.clone(), opened))),
            Err(_) if self.is_lost() => Err(lost()),
            Err(code) => {
                let help =
                    format!("\nhelp: add a folder that only you can write to {}", search_path_variable());
                let help = if name.starts_with('/') { &help } else { "" };
                Err(DeviceError::Load(format!("the DSP refused it, with FastRPC error {code:#x}{help}")))
            }
        }
    }
}

struct Remote(FastRpcLink, Opened);

impl Handle for Remote {
    unsafe fn invoke(&mut self, call: u32, buffers: &[Span]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.session.invoke(self.1, call, buffers) }.map_err(|code| match self.0.is_lost() {
            true => lost(),
            false => DeviceError::Failed(format!("a call to the DSP ended with FastRPC error {code:#x}")),
        })
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if !self.0.session.is_inherited() {
            self.0.session.close(self.1);
        }
    }
}
