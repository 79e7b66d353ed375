//! A GPU's stream. An eager one gathers its work, and submits it all at once when it is waited for.

mod engine;
mod submission;
mod timing;
mod transfer;
mod upload;

use std::any::Any;
use std::sync::{Arc, Mutex};

pub use engine::Engine;
use precast_device::{Buffer, CommandList, DeviceError, Event, Result, Stream, StreamMode, Timing};
pub use transfer::PIECE_BYTES;

use crate::{Api, lock};

pub struct GpuStream<A: Api> {
    /// Shared with the device, which may have to wait for it.
    pub engine: Arc<Mutex<Engine<A>>>,
    pub mode: StreamMode,
}

impl<A: Api> GpuStream<A> {
    fn enqueue(&mut self, work: impl FnOnce(&mut Engine<A>) -> Result<()>) {
        let mut engine = lock(&self.engine);
        engine.attempt(work);
        if self.mode == StreamMode::Asynchronous || engine.is_full() {
            engine.attempt(Engine::flush);
        }
    }
}

impl<A: Api> Stream for GpuStream<A> {
    unsafe fn copy(&mut self, from: &Buffer, to: &Buffer) {
        // SAFETY: the caller's promise.
        self.enqueue(|engine| unsafe { engine.copy(from, &to.slice(0, from.len())) });
    }

    unsafe fn fill(&mut self, to: &Buffer, value: u8) {
        // SAFETY: the caller's promise.
        self.enqueue(|engine| unsafe { engine.fill(to, value) });
    }

    unsafe fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]) {
        let list = (list as &dyn Any).downcast_ref().ok_or_else(|| DeviceError::foreign("command list"));
        // SAFETY: the caller's promise.
        self.enqueue(|engine| unsafe { engine.submit(list?, slots) });
    }

    fn signal(&mut self) -> Event {
        lock(&self.engine).signal()
    }

    fn wait_for(&mut self, event: &Event) {
        lock(&self.engine).attempt(|engine| engine.wait_for(event));
    }

    fn wait(&mut self) -> Result<()> {
        lock(&self.engine).wait()
    }

    fn scratch_bytes(&self) -> usize {
        lock(&self.engine).scratch.len()
    }

    fn start_timing(&mut self) {
        lock(&self.engine).start_timing();
    }

    fn finish_timing(&mut self) -> Vec<Timing> {
        lock(&self.engine).finish_timing()
    }
}

impl<A: Api> Drop for GpuStream<A> {
    fn drop(&mut self) {
        lock(&self.engine).synchronize();
    }
}
