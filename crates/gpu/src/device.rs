//! A GPU behind the device interface.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use precast_artifact::ALIGNMENT;
use precast_device::{
    Attributes, Background, Buffer, Code, CommandList, Device, DeviceError, Module, Result, Scope, Stream,
    StreamMode,
};

use crate::list::GpuList;
use crate::stream::{Engine, GpuStream};
use crate::{Api, Properties, Refusal, lock};

/// Weights, and copies between devices, pass through the host in pieces of about this size.
pub const PIECE_BYTES: usize = 16 << 20;

/// An open device. Everything that is made from it keeps it open.
pub struct Hardware<A: Api> {
    pub api: A,
    pub properties: Properties,
    pub attributes: Attributes,
    /// How long a stream's wait may take.
    pub timeout: Option<Duration>,
    is_lost: AtomicBool,
    background: Background,
    engines: Mutex<Vec<Weak<Mutex<Engine<A>>>>>,
}

impl<A: Api> Hardware<A> {
    pub fn new(api: A, properties: Properties, attributes: Attributes, timeout: Option<Duration>) -> Self {
        let (is_lost, background, engines) = Default::default();
        Self { api, properties, attributes, timeout, is_lost, background, engines }
    }

    /// Notes that a wait has failed. Neither API promises anything of a context after that.
    pub fn lose(&self, refusal: Refusal) -> DeviceError {
        self.is_lost.store(true, Relaxed);
        refusal.into()
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed) || self.api.is_lost()
    }
}

pub struct Gpu<A: Api>(pub Arc<Hardware<A>>);

impl<A: Api> Device for Gpu<A> {
    fn attributes(&self) -> &Attributes {
        &self.0.attributes
    }

    fn allocate(&self, bytes: usize, alignment: usize, scope: Scope) -> Result<Buffer> {
        self.0.allocate(bytes, alignment, scope)
    }

    fn constant(&self, data: Bytes) -> Result<Buffer> {
        Ok(self.constants(vec![data])?.remove(0))
    }

    fn constants(&self, all: Vec<Bytes>) -> Result<Vec<Buffer>> {
        let (mut stream, mut staged) = (self.stream(StreamMode::Eager)?, 0);
        let mut upload = |data: &Bytes| {
            let constant = self.allocate(data.len(), ALIGNMENT, Scope::Device)?;
            for (n, piece) in data.chunks(PIECE_BYTES).enumerate() {
                // SAFETY: the memory is new and as long as the data, which outlives the stream.
                unsafe {
                    stream.copy(&Buffer::borrowed(piece), &constant.slice(n * PIECE_BYTES, piece.len()))
                };
                staged += piece.len();
                if staged >= PIECE_BYTES {
                    staged = 0;
                    stream.wait()?;
                }
            }
            Ok(constant)
        };
        let constants = all.iter().map(&mut upload).collect::<Result<_>>()?;
        stream.wait().map(|()| constants)
    }

    unsafe fn load(&self, code: Code<'_>) -> Result<Module> {
        self.0.load(code)
    }

    fn command_list(&self) -> Result<Box<dyn CommandList>> {
        Ok(Box::new(GpuList::<A>::new()))
    }

    fn stream(&self, mode: StreamMode) -> Result<Box<dyn Stream>> {
        let engine = Arc::new(Mutex::new(Engine::new(self.0.clone())));
        let mut engines = lock(&self.0.engines);
        engines.retain(|engine| engine.strong_count() > 0);
        engines.push(Arc::downgrade(&engine));
        self.0.background.stream::<GpuList<A>>(mode, GpuStream { engine, mode })
    }

    fn synchronize(&self) -> Result<()> {
        self.0.background.drain();
        let engines = lock(&self.0.engines).clone();
        engines.iter().filter_map(Weak::upgrade).for_each(|engine| lock(&engine).settle());
        Ok(())
    }

    fn is_lost(&self) -> bool {
        self.0.is_lost()
    }
}
