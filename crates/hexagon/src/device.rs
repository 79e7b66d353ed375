//! A DSP behind the device interface, whichever link leads to it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use precast_device::{
    Attributes, Background, Buffer, Code, CommandList, Device, Kernel, Module, RecordedList, Result, Scope,
    Stream, StreamMode,
};

use crate::heap::Heap;
use crate::library::Library;
use crate::link::{Clock, Link};
use crate::request::EntryPoint;
use crate::stream::{Batch, Dsp, LazyStream};

pub struct HexagonDevice {
    attributes: Attributes,
    dsp: Arc<Dsp>,
    background: Background,
    streams: Mutex<Vec<Weak<Mutex<Batch>>>>,
}

impl HexagonDevice {
    pub fn new(attributes: Attributes, link: Box<dyn Link>) -> Self {
        let dsp = Arc::new(Dsp { heap: Heap::new(link), ticks: 0.into() });
        Self { attributes, dsp, background: Background::default(), streams: Mutex::default() }
    }
}

impl Device for HexagonDevice {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn allocate(&self, bytes: usize, alignment: usize, _: Scope) -> Result<Buffer> {
        self.dsp.heap.allocate(bytes, alignment)
    }

    fn constant(&self, data: Bytes) -> Result<Buffer> {
        self.dsp.heap.holding(&data)
    }

    unsafe fn load(&self, code: Code<'_>) -> Result<Module> {
        code.check(&self.attributes)?;
        self.dsp.heap.check_process()?;
        let file = Library::parse(code.image)?;
        let offsets: Vec<_> =
            code.entry_points.iter().map(|name| file.entry_point(name)).collect::<Result<_>>()?;
        let library = Arc::new(Mutex::new(self.dsp.heap.link.open(&file, &self.dsp.heap)?));
        let kernel = |(name, offset): (&String, u32)| {
            Arc::new(EntryPoint { library: library.clone(), name: name.clone(), offset }) as Kernel
        };
        Ok(Module {
            kernels: code.entry_points.iter().zip(offsets).map(kernel).collect(),
            build_log: String::new(),
        })
    }

    fn command_list(&self) -> Result<Box<dyn CommandList>> {
        Ok(Box::new(RecordedList::default()))
    }

    fn stream(&self, mode: StreamMode) -> Result<Box<dyn Stream>> {
        let stream = LazyStream::new(self.dsp.clone());
        let mut streams = self.streams.lock().unwrap_or_else(PoisonError::into_inner);
        streams.retain(|batch| batch.strong_count() > 0);
        streams.push(Arc::downgrade(&stream.0));
        self.background.stream::<RecordedList>(mode, stream)
    }

    fn synchronize(&self) -> Result<()> {
        self.background.drain();
        let streams = self.streams.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for batch in streams.iter().filter_map(Weak::upgrade) {
            batch.lock().unwrap_or_else(PoisonError::into_inner).flush();
        }
        Ok(())
    }

    fn counters(&self) -> Vec<(String, u64)> {
        match self.dsp.heap.link.clock() {
            Clock::Packets => vec![("packets".to_owned(), self.dsp.ticks.load(Relaxed))],
            Clock::Timer => Vec::new(),
        }
    }

    fn is_lost(&self) -> bool {
        self.dsp.heap.check_process().is_err()
    }
}
