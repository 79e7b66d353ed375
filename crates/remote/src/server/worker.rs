//! The process that serves one client. Its first thread does the requests, and its second watches
//! for the client or the server to go, since a kernel may keep the first busy for ever.

use std::io::{self, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{process, thread};

use precast_device::Registry;
use precast_os::fork;
use precast_os::process::is_asked_to_stop;
use precast_os::sockets::{self, LocalStream, Socket};

use super::Options;
use super::handshakes::Peer;
use super::log::Log;
use super::resources::Violation;
use super::service::Service;
use crate::frame::{self, Broken};
use crate::link::{BEATS, Link, Receiver};
use crate::message::{Reply, Request};

/// With less than this unread, a socket has space for a heartbeat.
const MOST_UNREAD_BYTES: u64 = 16 << 10;

/// How long the first thread has to close the device when the client has gone.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// An authenticated client, which a worker is started with.
pub struct Accepted {
    pub peer: Peer,
    /// The client's address and name.
    pub who: String,
    pub control: LocalStream,
}

/// The client, as both threads know it.
pub struct Client {
    pub link: Arc<Link>,
    who: String,
    log: Log,
    timeout: Duration,
    ended: Once,
}

/// Why a client is served no longer.
pub enum Ending {
    Broken(Broken),
    Violation(Violation),
}

impl<E: Into<Broken>> From<E> for Ending {
    fn from(broken: E) -> Self {
        Self::Broken(broken.into())
    }
}

impl From<Violation> for Ending {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

pub fn run(Accepted { peer, who, control }: Accepted, registry: &Registry, options: &Options) -> ! {
    let (link, receiver) = Link::new(peer.socket, peer.tls);
    let client =
        Arc::new(Client { link, who, log: Log(options.log), timeout: options.timeout, ended: Once::new() });
    client.log(format!("connected, to process {}", process::id()));
    // A panic must not unwind into the server's code.
    let served = panic::catch_unwind(AssertUnwindSafe(|| {
        let mut service = Service::new(&client, registry, options.memory_bytes);
        let Err(ending) = serve(&client, receiver, control, &mut service);
        client.end(ending);
    }));
    fork::exit(served.is_err().into())
}

fn serve(
    client: &Arc<Client>,
    mut receiver: Receiver,
    control: LocalStream,
    service: &mut Service,
) -> Result<std::convert::Infallible, Ending> {
    let link = &client.link;
    link.socket().set_nonblocking(false)?;
    link.socket().set_write_timeout(Some(client.timeout))?;
    link.sender().write_all(&frame::greeting(frame::VERSION))?;
    link.say(&Reply::Welcome { timeout_ms: client.timeout.as_millis() as u64 })?;
    let watched = client.clone();
    thread::Builder::new().name("precast-watch".to_owned()).spawn(move || watched.watch(&control))?;

    frame::read_greeting(&mut receiver)?;
    let mut buffer = Vec::new();
    loop {
        let (request, payload) = frame::read::<Request>(&mut receiver, &mut buffer)?;
        service.serve(request, payload)?;
    }
}

impl Client {
    pub fn log(&self, text: impl std::fmt::Display) {
        self.log.about(&self.who, text);
    }

    /// Logs the first reason to disconnect that either thread finds, and tells the client.
    fn disconnect(&self, reason: &str) {
        self.ended.call_once(|| {
            self.log(format!("dropped: {reason}"));
            self.link.say(&Reply::Goodbye { reason: reason.to_owned() }).ok();
            self.link.close();
        });
    }

    fn end(&self, ending: Ending) {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        let broken = match ending {
            Ending::Violation(Violation(reason)) => return self.disconnect(&reason),
            Ending::Broken(broken) => broken,
        };
        match broken {
            _ if self.link.has_stalled() => {
                self.disconnect(&format!("the client has read nothing for {:?}", self.timeout))
            }
            Broken::Closed => self.ended.call_once(|| self.log("left")),
            Broken::Io(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                self.ended.call_once(|| self.log("left with work under way"));
            }
            broken => self.disconnect(&broken.to_string()),
        }
    }

    /// Sends heartbeats until there is a reason to end the process, and then does.
    fn watch(&self, mut control: &LocalStream) -> ! {
        // Silence is counted in beats and not by the clock, so that a machine that slept blames nobody.
        let (socket, mut heard, mut silent_beats) = (self.link.socket(), 0, 0);
        let broken = loop {
            let gone = sockets::hung_up(&[Socket::of(control), Socket::of(socket)], self.timeout / BEATS);
            if gone.has(control) {
                let mut reason = String::new();
                control.read_to_string(&mut reason).ok();
                self.quit(if reason.is_empty() { "the server was killed" } else { &reason });
            } else if is_asked_to_stop() {
                self.quit("the server is stopping this connection's process");
            } else if gone.has(socket) {
                break io::Error::from(io::ErrorKind::ConnectionReset).into();
            }
            let unread = sockets::unread_bytes(socket);
            let before = std::mem::replace(&mut heard, self.link.traffic().1 + unread);
            silent_beats = if heard == before && unread < MOST_UNREAD_BYTES { silent_beats + 1 } else { 0 };
            if silent_beats >= BEATS {
                self.quit(&format!("the client has been silent for {:?}", self.timeout));
            } else if let Err(broken) = self.link.say(&Reply::Beat) {
                break broken;
            }
        };
        thread::sleep(CLOSE_TIMEOUT);
        self.end(Ending::Broken(broken));
        fork::exit(0)
    }

    fn quit(&self, reason: &str) -> ! {
        self.disconnect(reason);
        fork::exit(0)
    }
}
