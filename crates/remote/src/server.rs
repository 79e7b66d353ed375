//! The server. One thread listens and shakes hands, and forks a worker for each client that it admits.
//!
//! The listener opens no device and reads nothing but handshakes, so no client can stall or crash it.

mod handshakes;
mod log;
mod queue;
mod resources;
mod service;
mod uploads;
mod worker;
mod workers;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use handshakes::Handshakes;
use log::Log;
use precast_device::Registry;
use precast_os::sockets::{self, Socket};
use precast_os::{fork, process};
use worker::Accepted;
use workers::Workers;

use crate::keys::{Admitted, KeyError};

/// How often deadlines are looked at when nothing else happens.
const TICK: Duration = Duration::from_millis(250);

/// How to serve.
#[derive(Clone, Debug)]
pub struct Options {
    /// The folder of keys.
    pub keys: PathBuf,
    /// `HOST:PORT`, where port 0 lets the system choose.
    pub listen: String,
    /// How many clients may be connected at once.
    pub connections: usize,
    /// The most memory that one client may hold, if that is less than its device has.
    pub memory_bytes: Option<usize>,
    /// How long a handshake may take, and how long either end may be silent or not read.
    pub timeout: Duration,
    /// Who is given each line of the log.
    pub log: fn(&str),
}

/// Why a server cannot start, or go on.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// Its keys cannot be used.
    #[error(transparent)]
    Keys(#[from] KeyError),
    /// Its address cannot be used.
    #[error("cannot listen on {0}: {1}; give --listen a free HOST:PORT of this machine")]
    Listen(String, io::Error),
    /// This system cannot give each client a process.
    #[error(
        "a server forks a process for each client, and this system has no fork\n\
         help: serve from Linux (WSL will do) or macOS; a client can be on any system"
    )]
    NoFork,
}

/// A server that has its port.
pub struct Server {
    options: Options,
    address: SocketAddr,
    listener: TcpListener,
    handshakes: Handshakes,
    admitted: Arc<Admitted>,
}

impl Server {
    /// Reads the keys and takes the port. From now on SIGTERM and SIGINT make [`run`](Self::run) return.
    pub fn bind(options: Options) -> Result<Self, ServeError> {
        if !fork::IS_SUPPORTED {
            return Err(ServeError::NoFork);
        }
        let (admitted, config) = Admitted::with_config(&options.keys)?;
        let listen = || {
            let listener = TcpListener::bind(&options.listen)?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        };
        let (address, listener) =
            listen().map_err(|cause| ServeError::Listen(options.listen.clone(), cause))?;
        process::catch_requests_to_stop();
        let handshakes = Handshakes::new(config, options.timeout, Log(options.log));
        Ok(Self { options, address, listener, handshakes, admitted })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Offers the devices of `registry` until the process is asked to stop.
    ///
    /// # Safety
    /// This forks, so no other thread may be at work, and no device may have been opened.
    pub unsafe fn run(self, registry: &Registry) {
        let options = self.options.clone();
        // By now a worker has dropped the listener and every other client's socket.
        // SAFETY: the caller's promise.
        if let Some(accepted) = unsafe { self.listen() } {
            worker::run(accepted, registry, &options);
        }
    }

    /// Returns in each new worker with its client, and in the end in the server with none.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn listen(mut self) -> Option<Accepted> {
        let log = Log(self.options.log);
        let mut workers = Workers::new(self.options.connections, self.admitted, log);
        while !process::is_asked_to_stop() {
            let watched = [Socket::of(&self.listener)].into_iter().chain(self.handshakes.sockets());
            let ready = sockets::readable(watched.chain(workers.control_sockets()), TICK);
            workers.supervise(&ready);
            for client in self.handshakes.advance(&ready) {
                // SAFETY: the caller's promise.
                if let Some(accepted) = unsafe { workers.start(client) } {
                    return Some(accepted);
                }
            }
            self.handshakes.accept(&self.listener);
        }
        drop((self.listener, self.handshakes));
        workers.stop();
        log.line("stopped");
        None
    }
}
