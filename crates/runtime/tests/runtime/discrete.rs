//! The CPU made to act as an accelerator does: work is deferred, and kernels cannot see host memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use precast_device::*;

#[derive(Default)]
pub struct Counts {
    pub submissions: AtomicUsize,
    pub streams: AtomicUsize,
    pub waits: AtomicUsize,
    /// Whether the next submission is to panic.
    pub is_faulty: AtomicBool,
}

pub struct Discrete {
    cpu: Arc<dyn Device>,
    pub attributes: Attributes,
    pub counts: Arc<Counts>,
}

impl Default for Discrete {
    fn default() -> Self {
        let cpu = crate::programs::cpu();
        let attributes = Attributes { shares_host_memory: false, ..cpu.attributes().clone() };
        Self { cpu, attributes, counts: Arc::default() }
    }
}

impl Device for Discrete {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn allocate(&self, bytes: usize, alignment: usize, scope: Scope) -> Result<Buffer> {
        self.cpu.allocate(bytes, alignment, scope)
    }

    fn constant(&self, data: Bytes) -> Result<Buffer> {
        self.cpu.constant(data)
    }

    unsafe fn load(&self, code: Code<'_>) -> Result<Module> {
        // SAFETY: the caller's promise.
        unsafe { self.cpu.load(code) }
    }

    fn command_list(&self) -> Result<Box<dyn CommandList>> {
        self.cpu.command_list()
    }

    fn stream(&self, _: StreamMode) -> Result<Box<dyn Stream>> {
        self.counts.streams.fetch_add(1, Relaxed);
        let inner = self.cpu.stream(StreamMode::Asynchronous)?;
        Ok(Box::new(Deferred { inner, gate: None, counts: self.counts.clone() }))
    }

    fn synchronize(&self) -> Result<()> {
        self.cpu.synchronize()
    }
}

/// A stream that does nothing until it is waited for.
struct Deferred {
    gate: Option<Trigger>,
    inner: Box<dyn Stream>,
    counts: Arc<Counts>,
}

impl Deferred {
    fn held(&mut self) -> &mut dyn Stream {
        if self.gate.is_none() {
            self.inner.wait_for(&self.gate.insert(Trigger::default()).event());
        }
        &mut *self.inner
    }

    fn released(&mut self) -> &mut dyn Stream {
        if let Some(gate) = self.gate.take() {
            gate.fire(Ok(()));
        }
        &mut *self.inner
    }
}

impl Stream for Deferred {
    unsafe fn copy(&mut self, from: &Buffer, to: &Buffer) {
        // SAFETY: the caller's promise.
        unsafe { self.held().copy(from, to) }
    }

    unsafe fn fill(&mut self, to: &Buffer, value: u8) {
        // SAFETY: the caller's promise.
        unsafe { self.held().fill(to, value) }
    }

    unsafe fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]) {
        assert!(
            slots.iter().all(|slot| slot.is_empty() || !slot.is_borrowed()),
            "a kernel was given host memory"
        );
        assert!(!self.counts.is_faulty.swap(false, Relaxed), "a fault in the device");
        self.counts.submissions.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.held().submit(list, slots) }
    }

    fn signal(&mut self) -> Event {
        self.released().signal()
    }

    fn wait_for(&mut self, event: &Event) {
        self.held().wait_for(event);
    }

    fn wait(&mut self) -> Result<()> {
        self.counts.waits.fetch_add(1, Relaxed);
        self.released().wait()
    }

    fn start_timing(&mut self) {
        self.held().start_timing();
    }

    fn finish_timing(&mut self) -> Vec<Timing> {
        self.released().finish_timing()
    }
}
