//! A TLS connection that one thread reads while others write.
//!
//! The TLS state is never locked during a call to the socket. If it were, two ends that both had
//! much to send would each wait for the other to read.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use crate::frame::{self, Broken, CHUNK_BYTES};

/// How many heartbeats each end sends in the time after which the other gives up.
pub(crate) const BEATS: u32 = 5;

/// What the reader and the writers share.
pub struct Link {
    socket: TcpStream,
    tls: Mutex<rustls::Connection>,
    outgoing: Mutex<Outgoing>,
    sent: AtomicU64,
    received: AtomicU64,
    has_stalled: AtomicBool,
}

#[derive(Default)]
struct Outgoing {
    plain: Vec<u8>,
    encrypted: Vec<u8>,
}

/// The means to send, which one thread has at a time. What is not flushed waits for a later sender.
pub struct Sender<'a> {
    link: &'a Link,
    outgoing: MutexGuard<'a, Outgoing>,
}

/// The decrypted bytes that the other end sends.
pub struct Receiver {
    link: Arc<Link>,
    encrypted: Box<[u8]>,
    unread: Range<usize>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether a socket's time-out caused `error`.
pub(crate) fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
}

impl Link {
    /// Takes over a socket whose handshake is finished.
    pub fn new(socket: TcpStream, tls: impl Into<rustls::Connection>) -> (Arc<Self>, Receiver) {
        let mut tls = tls.into();
        tls.set_buffer_limit(None);
        let (outgoing, sent, received, has_stalled) = Default::default();
        let link = Arc::new(Self { socket, tls: Mutex::new(tls), outgoing, sent, received, has_stalled });
        (link.clone(), Receiver { link, encrypted: vec![0; CHUNK_BYTES].into(), unread: 0..0 })
    }

    /// The socket, for its options.
    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    /// Waits for the turn to send.
    pub fn sender(&self) -> Sender<'_> {
        Sender { link: self, outgoing: lock(&self.outgoing) }
    }

    /// Sends a message at once.
    pub fn say(&self, message: &impl Serialize) -> Result<(), Broken> {
        let mut sender = self.sender();
        sender.frame(message, &[])?;
        Ok(sender.flush()?)
    }

    /// Makes every read and write fail, those that are waiting included.
    pub fn close(&self) {
        self.socket.shutdown(Shutdown::Both).ok();
    }

    /// Whether it was closed because a write ran out of time.
    pub fn has_stalled(&self) -> bool {
        self.has_stalled.load(Relaxed)
    }

    /// How many bytes have been written to the socket, and how many read from it.
    pub fn traffic(&self) -> (u64, u64) {
        (self.sent.load(Relaxed), self.received.load(Relaxed))
    }
}

impl Sender<'_> {
    /// Queues a frame, and sends the queue if it has grown long.
    pub fn frame(&mut self, message: &impl Serialize, payload: &[u8]) -> Result<(), Broken> {
        frame::append(&mut self.outgoing.plain, message, payload)?;
        if self.outgoing.plain.len() >= CHUNK_BYTES { Ok(self.flush()?) } else { Ok(()) }
    }
}

impl Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.plain.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let Outgoing { plain, encrypted } = &mut *self.outgoing;
        encrypted.clear();
        let mut tls = lock(&self.link.tls);
        tls.writer().write_all(plain)?;
        plain.clear();
        while tls.wants_write() {
            tls.write_tls(encrypted)?;
        }
        drop(tls);
        self.link.sent.fetch_add(encrypted.len() as u64, Relaxed);
        // Part of a record may have gone, so nothing can follow a failure.
        (&self.link.socket).write_all(encrypted).inspect_err(|error| {
            self.link.has_stalled.fetch_or(is_timeout(error), Relaxed);
            self.link.close();
        })
    }
}

impl Read for Receiver {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let mut tls = lock(&self.link.tls);
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if self.unread.is_empty() {
                drop(tls);
                self.unread = 0..(&self.link.socket).read(&mut self.encrypted)?;
                self.link.received.fetch_add(self.unread.end as u64, Relaxed);
                if self.unread.is_empty() {
                    return Ok(0);
                }
            } else {
                self.unread.start += tls.read_tls(&mut &self.encrypted[self.unread.clone()])?;
                tls.process_new_packets()
                    .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            }
        }
    }
}
