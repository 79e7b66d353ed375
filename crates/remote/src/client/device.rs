//! A connection behind the device interface: its memory and its code.

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use precast_cpu::CpuDevice;
use precast_device::{
    Attributes, Background, Buffer, Code, CommandList, Device, Kernel, Module, Result, Scope, Stream,
    StreamMode,
};

use super::connection::{Connection, Handle, Promised, unexpected};
use super::list::{EntryPoint, RemoteList};
use super::stream::RemoteStream;
use crate::frame::{CHUNK_BYTES, extension};
use crate::message::{CodeKind, Reply, Request, digest};

/// An allocation on the server.
pub struct Memory {
    pub handle: Handle,
    /// Where the contents of [`Scope::Shared`] memory are, between the lists that are given it.
    _host: Buffer,
}

pub struct RemoteDevice {
    connection: Arc<Connection>,
    attributes: Attributes,
    /// Allocates the memory that the host can reach.
    host: CpuDevice,
    background: Background,
}

impl RemoteDevice {
    pub fn new(connection: Arc<Connection>, attributes: Attributes) -> Self {
        let host = CpuDevice::new(NonZeroUsize::new(1));
        Self { connection, attributes, host, background: Background::default() }
    }

    /// Gives the server each of `blobs`, sending only those that it lacks. The last may still be queued.
    fn share(&self, blobs: &[&[u8]]) -> Result<Vec<Handle>> {
        let connection = &self.connection;
        let offer = |data: &&[u8]| {
            let blob = connection.new_id();
            (blob, connection.promise(&Request::Offer { blob, digest: digest(data), bytes: data.len() }, &[]))
        };
        let offers: Vec<_> = blobs.iter().map(offer).collect();
        connection.start_round_trip();
        // Every answer is taken before any failure is returned, so that all that was made is released.
        let answer =
            |(blob, promised): (_, Promised)| promised.get().map(|reply| (connection.hold(blob), reply));
        let answers: Vec<_> = offers.into_iter().map(answer).collect();
        let answers = answers.into_iter().collect::<Result<Vec<_>>>()?;
        for ((handle, _), data) in answers.iter().zip(blobs).filter(|((_, reply), _)| *reply == Reply::Wanted)
        {
            let upload = Request::Upload { blob: handle.id };
            data.chunks(CHUNK_BYTES).for_each(|chunk| connection.send(&upload, chunk));
        }
        Ok(answers.into_iter().map(|(handle, _)| handle).collect())
    }
}

fn buffer(handle: Handle, bytes: usize, host: Buffer) -> Buffer {
    let address = host.host_address();
    // SAFETY: `host` is empty or as long, and the allocation keeps it.
    unsafe { Buffer::new(Arc::new(Memory { handle, _host: host }), bytes, address) }
}

impl Device for RemoteDevice {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn allocate(&self, bytes: usize, alignment: usize, scope: Scope) -> Result<Buffer> {
        let host = match scope {
            Scope::Pinned => return self.host.allocate(bytes, alignment, scope),
            Scope::Shared => self.host.allocate(bytes, alignment, scope)?,
            Scope::Device => Buffer::default(),
        };
        let id = self.connection.new_id();
        self.connection.ask(&Request::Allocate { buffer: id, bytes, alignment })?;
        Ok(buffer(self.connection.hold(id), bytes, host))
    }

    fn constant(&self, data: Bytes) -> Result<Buffer> {
        Ok(self.constants(vec![data])?.remove(0))
    }

    fn constants(&self, all: Vec<Bytes>) -> Result<Vec<Buffer>> {
        let blobs = self.share(&all.iter().map(|data| &data[..]).collect::<Vec<_>>())?;
        let made: Vec<_> = blobs
            .iter()
            .map(|blob| self.connection.promise(&Request::Constant { blob: blob.id }, &[]))
            .collect();
        self.connection.start_round_trip();
        made.into_iter().try_for_each(|promised| promised.get().map(drop))?;
        Ok(blobs
            .into_iter()
            .zip(all)
            .map(|(blob, data)| buffer(blob, data.len(), Buffer::default()))
            .collect())
    }

    unsafe fn load(&self, code: Code<'_>) -> Result<Module> {
        code.check(&self.attributes)?;
        let Code { image, format, abi, starts_early, entry_points, sources } = code;
        let texts = sources.iter().map(|source| &source.text[..]);
        let mut blobs = self.share(&texts.chain([image]).collect::<Vec<_>>())?;
        let module = Arc::new(blobs.pop().expect("the image is the last"));
        let sources =
            sources.iter().zip(&blobs).map(|(source, text)| (source.name.clone(), text.id)).collect();
        let load = Request::Load { blob: module.id, entry_points: entry_points.to_vec(), sources };
        let loaded = self
            .connection
            .promise(&load, &extension(&CodeKind { format: format.key().to_owned(), abi, starts_early }));
        self.connection.start_round_trip();
        let Reply::Loaded { build_log } = loaded.get()? else { return Err(unexpected()) };
        let kernel = |position| Arc::new(EntryPoint { module: module.clone(), position }) as Kernel;
        Ok(Module { kernels: (0..entry_points.len()).map(kernel).collect(), build_log })
    }

    fn command_list(&self) -> Result<Box<dyn CommandList>> {
        Ok(Box::new(RemoteList::new(self.connection.clone())))
    }

    fn stream(&self, mode: StreamMode) -> Result<Box<dyn Stream>> {
        let stream = self.connection.new_id();
        self.connection.ask(&Request::Stream { stream })?;
        self.background.stream::<RemoteList>(mode, RemoteStream::new(self.connection.hold(stream), mode))
    }

    fn synchronize(&self) -> Result<()> {
        self.background.drain();
        self.connection.ask(&Request::Synchronize).map(drop)
    }

    fn counters(&self) -> Vec<(String, u64)> {
        self.connection.all_counters()
    }

    fn is_lost(&self) -> bool {
        self.connection.is_lost()
    }
}
