//! Offering this machine's devices to others, and the keys for that.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use precast_remote::{DEFAULT_PORT, keys, server};

use crate::{Error, ErrorKind, Result};

fn failure(error: impl ToString) -> Error {
    Error::new(ErrorKind::Io, error)
}

/// Makes the keys of a server and of one client in `folder`. No key is ever overwritten.
pub fn make_keys(folder: impl AsRef<Path>, expiry: Option<SystemTime>) -> Result<()> {
    keys::make(folder.as_ref(), expiry).map_err(failure)
}

/// Adds a client to the server whose keys are in `folder`, and returns the folder of that client's own files.
pub fn add_client(folder: impl AsRef<Path>, name: &str, expiry: Option<SystemTime>) -> Result<PathBuf> {
    keys::add_client(folder.as_ref(), name, expiry).map_err(failure)
}

/// How to serve. The defaults are those of `precast serve`, with no log.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerOptions(server::Options);

impl ServerOptions {
    /// Serves the clients whose keys are in this folder. Each can run native code as this user.
    pub fn new(keys: impl Into<PathBuf>) -> Self {
        Self(server::Options {
            keys: keys.into(),
            listen: format!("127.0.0.1:{DEFAULT_PORT}"),
            connections: 32,
            memory_bytes: None,
            timeout: Duration::from_secs(10),
            log: |_| {},
        })
    }

    /// Listens at `HOST:PORT`, where port 0 is any that is free.
    pub fn listen(self, address: impl Into<String>) -> Self {
        Self(server::Options { listen: address.into(), ..self.0 })
    }

    /// Lets this many clients be connected at once.
    pub fn connections(self, connections: usize) -> Self {
        Self(server::Options { connections, ..self.0 })
    }

    /// Lets one client hold at most this many bytes.
    pub fn memory(self, bytes: usize) -> Self {
        Self(server::Options { memory_bytes: Some(bytes), ..self.0 })
    }

    /// Has either end give up after a silence of this length.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(server::Options { timeout, ..self.0 })
    }

    /// Gives each line of the log to `log`.
    pub fn log(self, log: fn(&str)) -> Self {
        Self(server::Options { log, ..self.0 })
    }
}

/// A server that has its port.
pub struct Server(server::Server);

impl Server {
    /// Reads the keys and takes the port. From now on SIGTERM and SIGINT make [`run`](Self::run) return.
    ///
    /// On Windows, which cannot fork, this is an error.
    pub fn bind(options: ServerOptions) -> Result<Self> {
        if options.0.connections == 0 || options.0.timeout.is_zero() {
            return Err(Error::new(
                ErrorKind::Input,
                "a server's connections and timeout must be more than 0",
            ));
        }
        server::Server::bind(options.0).map(Self).map_err(failure)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// Serves until the process is asked to stop. Each client gets a forked process, which exits when it has gone.
    ///
    /// # Safety
    /// This forks, so no other thread may be at work, and no device may have been opened.
    #[allow(unsafe_code)]
    pub unsafe fn run(self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.run(precast_runtime::devices()) }
    }
}
