//! A GPU behind the device interface.

use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use precast_artifact::ALIGNMENT;
use precast_device::{
    Attributes, Buffer, Code, CommandList, Device, ForeignStream, Module, Result, Scope, Stream, StreamMode,
};

use crate::hardware::Hardware;
use crate::list::GpuList;
use crate::stream::{Engine, GpuStream, PIECE_BYTES};
use crate::{Api, lock};

struct Gpu<A: Api>(Arc<Hardware<A>>);

/// `hardware` behind the device interface.
pub fn as_device<A: Api>(hardware: Arc<Hardware<A>>) -> Arc<dyn Device> {
    Arc::new(Gpu(hardware))
}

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

    unsafe fn import(&self, address: usize, bytes: usize, stream: ForeignStream) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { self.0.import(address, bytes, stream) }
    }

    fn may_outlast(&self, buffer: &Buffer) -> bool {
        self.0.may_outlast(buffer)
    }

    fn export(&self, buffer: &Buffer, stream: ForeignStream) -> Option<usize> {
        self.0.export(buffer, stream)
    }

    unsafe fn load(&self, code: Code<'_>) -> Result<Module> {
        self.0.load(code)
    }

    fn command_list(&self) -> Result<Box<dyn CommandList>> {
        Ok(Box::new(GpuList::<A>::new()))
    }

    fn stream(&self, mode: StreamMode) -> Result<Box<dyn Stream>> {
        let engine = Arc::new(Mutex::new(Engine::new(self.0.clone())));
        let mut streams = lock(&self.0.streams);
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::<Mutex<Engine<A>>>::downgrade(&engine));
        self.0.background.stream::<GpuList<A>>(mode, GpuStream { engine, mode })
    }

    fn synchronize(&self) -> Result<()> {
        self.0.background.drain();
        let streams = lock(&self.0.streams).clone();
        streams.iter().filter_map(Weak::upgrade).for_each(|stream| stream.synchronize());
        Ok(())
    }

    fn is_lost(&self) -> bool {
        self.0.is_lost()
    }
}
