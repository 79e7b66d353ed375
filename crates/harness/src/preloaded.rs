//! Lets many models share one build of their kernels, on a device whose driver compiles as it loads.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use precast_device::{
    Attributes, Buffer, Code, CommandList, Device, Kernel, Module, Result, Scope, Stream, StreamMode,
};

/// A device that takes all code to be the one that it has loaded.
#[derive(Clone)]
pub struct Preloaded {
    attributes: Attributes,
    device: Arc<dyn Device>,
    kernels: Arc<HashMap<String, Kernel>>,
}

impl Preloaded {
    /// Loads the code that precast built of `kernels`.
    pub fn new(device: Arc<dyn Device>, image: &[u8], kernels: &[precast_kernel::Kernel]) -> Result<Self> {
        let names: Vec<_> = kernels.iter().map(|kernel| kernel.name.clone()).collect();
        // SAFETY: precast's code keeps to the ABI.
        let module =
            unsafe { device.load(Code::new(device.attributes().target.code_format(), image, &names)) }?;
        let kernels = Arc::new(names.into_iter().zip(module.kernels).collect());
        Ok(Self { attributes: device.attributes().clone(), device, kernels })
    }

    /// The same device, which claims to run so many workgroups at once and so gets their grids.
    pub fn with_units(&self, compute_units: usize) -> Self {
        Self { attributes: Attributes { compute_units, ..self.attributes.clone() }, ..self.clone() }
    }
}

impl Device for Preloaded {
    unsafe fn load(&self, code: Code<'_>) -> Result<Module> {
        let kernels = code.entry_points.iter().map(|name| self.kernels[name].clone()).collect();
        Ok(Module { kernels, build_log: String::new() })
    }

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn allocate(&self, bytes: usize, alignment: usize, scope: Scope) -> Result<Buffer> {
        self.device.allocate(bytes, alignment, scope)
    }

    fn constant(&self, data: Bytes) -> Result<Buffer> {
        self.device.constant(data)
    }

    fn command_list(&self) -> Result<Box<dyn CommandList>> {
        self.device.command_list()
    }

    fn stream(&self, mode: StreamMode) -> Result<Box<dyn Stream>> {
        self.device.stream(mode)
    }

    fn synchronize(&self) -> Result<()> {
        self.device.synchronize()
    }
}
