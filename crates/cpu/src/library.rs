//! Loads a library of kernels, and finds its entry points.

mod debug;
mod elf;

use std::any::Any;
use std::mem;
use std::sync::Arc;

use precast_device::{Code, DeviceError, Kernel, Module, Result};

use crate::abi;

/// The CPU's form of a [`Kernel`].
pub struct EntryPoint {
    pub function: abi::Function,
    /// What keeps its code in memory.
    _library: Arc<dyn Any + Send + Sync>,
}

/// # Safety
/// The code must keep to the kernel ABI.
pub unsafe fn load(code: Code<'_>) -> Result<Module> {
    let library = elf::Library::parse(code.image).map_err(DeviceError::Load)?;
    let offsets = library.entry_points(code.entry_points).map_err(DeviceError::Load)?;
    // SAFETY: the library has no initialiser, or it would have been refused.
    let (start, owner): (_, Arc<dyn Any + Send + Sync>) = match unsafe { debug::load(code, &offsets) } {
        Some((start, library)) => (start, Arc::new(library)),
        None => {
            let pages = library.load().map_err(DeviceError::Load)?;
            (pages.start(), Arc::new(pages))
        }
    };
    let kernel = |offset| {
        // SAFETY: the caller's promise gives the type, and the entry point keeps the library loaded.
        let function = unsafe { mem::transmute::<*const u8, abi::Function>(start.wrapping_add(offset)) };
        Arc::new(EntryPoint { function, _library: owner.clone() }) as Kernel
    };
    Ok(Module { kernels: offsets.into_iter().map(kernel).collect(), build_log: String::new() })
}
