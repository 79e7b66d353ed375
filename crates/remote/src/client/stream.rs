//! The eager stream, which gathers requests and sends them together when it is waited for.

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use precast_device::{Buffer, CommandList, DeviceError, Event, Result, Stream, StreamMode, Timing, Trigger};

use super::connection::{Awaited, Connection, Handle, unexpected};
use super::device::Memory;
use super::list::RemoteList;
use crate::frame::CHUNK_BYTES;
use crate::link::lock;
use crate::message::{Reply, Request, Span, Work};

pub struct RemoteStream {
    handle: Handle,
    mode: StreamMode,
    /// One that arose at this end. Any that the server has came before it.
    failure: Option<DeviceError>,
    /// Whether the server has been given work since the last wait.
    is_busy: bool,
    /// The host memory that replies may still write to.
    downloads: Vec<Buffer>,
}

/// The pieces of `span` that each fit a frame, with their distance from its start.
fn chunks(span: Span) -> impl Iterator<Item = (usize, Span)> {
    let chunk =
        move |at| (at, Span { offset: span.offset + at, bytes: CHUNK_BYTES.min(span.bytes - at), ..span });
    (0..span.bytes).step_by(CHUNK_BYTES).map(chunk)
}

impl RemoteStream {
    pub fn new(handle: Handle, mode: StreamMode) -> Self {
        Self { handle, mode, failure: None, is_busy: false, downloads: Vec::new() }
    }

    fn connection(&self) -> &Arc<Connection> {
        &self.handle.connection
    }

    fn request(&self, work: Work) -> Request {
        Request::Work { stream: self.handle.id, work }
    }

    fn send(&mut self, work: Work, payload: &[u8]) {
        self.is_busy = true;
        self.connection().send(&self.request(work), payload);
    }

    /// Does `work` unless the stream has failed, and keeps its failure.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if self.failure.is_none() {
            self.failure = work(self).err();
        }
        if self.mode == StreamMode::Asynchronous {
            self.connection().flush();
        }
    }

    /// Where `buffer` is on the server.
    fn span(&self, buffer: &Buffer) -> Result<Span> {
        let memory = buffer.allocation::<Memory>();
        let memory = memory.filter(|memory| Arc::ptr_eq(&memory.handle.connection, self.connection()));
        let id = memory.ok_or_else(|| DeviceError::foreign("buffer"))?.handle.id;
        Ok(Span { buffer: id, offset: buffer.offset(), bytes: buffer.len() })
    }

    /// Waits for any download to the `bytes` bytes at `address`, which are about to be used.
    fn await_downloads(&mut self, address: NonNull<u8>, bytes: usize) -> Result<()> {
        let overlaps = |download: &Buffer| {
            let starts = download.host_address().map(|other| (address.addr().get(), other.addr().get()));
            starts.is_some_and(|(start, other)| start < other + download.len() && other < start + bytes)
        };
        if self.downloads.iter().any(overlaps) {
            self.connection().ask(&self.request(Work::Signal))?;
            self.downloads.clear();
        }
        Ok(())
    }

    /// # Safety
    /// `from` must have as many bytes as `to`.
    unsafe fn upload(&mut self, from: NonNull<u8>, to: Span) -> Result<()> {
        self.await_downloads(from, to.bytes)?;
        // SAFETY: the caller's promise.
        let from = unsafe { std::slice::from_raw_parts(from.as_ptr(), to.bytes) };
        chunks(to).for_each(|(at, to)| self.send(Work::Write { to }, &from[at..at + to.bytes]));
        Ok(())
    }

    /// # Safety
    /// `to` must be host memory, at least as long as `from`, that can be written until the next wait.
    unsafe fn download(&mut self, from: Span, to: &Buffer) {
        // Kept here, so that the thread that takes the replies never drops an allocation's last clone.
        self.downloads.push(to.slice(0, from.bytes));
        self.is_busy = true;
        for (at, from) in chunks(from) {
            self.connection().send_for(
                &self.request(Work::Read { from }),
                &[],
                Awaited::Download(to.slice(at, from.bytes)),
            );
        }
    }
}

impl Stream for RemoteStream {
    unsafe fn copy(&mut self, from: &Buffer, to: &Buffer) {
        let (bytes @ 1.., to) = (from.len(), &to.slice(0, from.len())) else { return };
        self.attempt(|stream| {
            match (from.host_address(), to.host_address()) {
                (Some(from), Some(to)) => {
                    stream.await_downloads(from, bytes).and_then(|()| stream.await_downloads(to, bytes))?;
                    // SAFETY: the caller's promise.
                    unsafe { to.copy_from_nonoverlapping(from, bytes) }
                }
                // SAFETY: the caller's promise.
                (Some(from), None) => unsafe { stream.upload(from, stream.span(to)?)? },
                // SAFETY: the caller's promise.
                (None, Some(_)) => unsafe { stream.download(stream.span(from)?, to) },
                (None, None) => {
                    stream.send(Work::Copy { from: stream.span(from)?, to: stream.span(to)? }, &[])
                }
            }
            Ok(())
        });
    }

    unsafe fn fill(&mut self, to: &Buffer, value: u8) {
        self.attempt(|stream| {
            match to.host_address() {
                _ if to.is_empty() => {}
                Some(address) => {
                    stream.await_downloads(address, to.len())?;
                    // SAFETY: the caller's promise.
                    unsafe { address.write_bytes(value, to.len()) }
                }
                None => stream.send(Work::Fill { to: stream.span(to)?, value }, &[]),
            }
            Ok(())
        });
    }

    unsafe fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]) {
        self.attempt(|stream| {
            let Some(list) = RemoteList::name_on_server(list, stream.connection())? else { return Ok(()) };
            let span = |slot: &Buffer| {
                (!(slot.is_borrowed() && slot.is_empty())).then(|| stream.span(slot)).transpose()
            };
            let spans = slots.iter().map(span).collect::<Result<Vec<_>>>()?;
            // Shared memory is the host's, so it goes to the server for the list and then comes back.
            let shared =
                |(slot, span): (&Buffer, &Option<Span>)| Some((slot.clone(), slot.host_address()?, (*span)?));
            let shared: Vec<_> = slots.iter().zip(&spans).filter_map(shared).collect();
            // SAFETY: the caller's promise.
            shared.iter().try_for_each(|&(_, address, span)| unsafe { stream.upload(address, span) })?;
            stream.send(Work::Submit { list, slots: spans }, &[]);
            // SAFETY: the caller's promise.
            shared.iter().for_each(|(slot, _, span)| unsafe { stream.download(*span, slot) });
            Ok(())
        });
    }

    fn signal(&mut self) -> Event {
        let (trigger, outcome) = (Trigger::default(), self.failure.clone().map_or(Ok(()), Err));
        let event = trigger.event();
        self.connection().send_for(&self.request(Work::Signal), &[], Awaited::Event(trigger, outcome));
        self.connection().start_round_trip();
        event
    }

    fn wait_for(&mut self, event: &Event) {
        self.attempt(|_| event.wait(None));
    }

    fn wait(&mut self) -> Result<()> {
        let own = self.failure.take().map_or(Ok(()), Err);
        if !std::mem::take(&mut self.is_busy) {
            return own;
        }
        let reply = self.connection().ask(&self.request(Work::Wait));
        self.downloads.clear();
        let Reply::Finished { failure, counters } = reply? else { return Err(unexpected()) };
        *lock(&self.connection().counters) = counters;
        failure.map_or(own, |failure| Err(failure.into()))
    }

    fn start_timing(&mut self) {
        self.send(Work::StartTiming, &[]);
    }

    fn finish_timing(&mut self) -> Vec<Timing> {
        let Ok(Reply::Timings(timings)) = self.connection().ask(&self.request(Work::FinishTiming)) else {
            return Vec::new();
        };
        let timing = |(start, length)| Timing {
            start: Duration::from_nanos(start),
            duration: Duration::from_nanos(length),
        };
        timings.into_iter().map(timing).collect()
    }
}

impl Drop for RemoteStream {
    fn drop(&mut self) {
        self.wait().ok();
    }
}
