//! The peers that have connected and not yet proved who they are. Each has a socket, the state of a
//! handshake, and a deadline.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use precast_os::sockets::{Ready, Socket};
use rustls::{AlertDescription, CertificateError, Error, ServerConfig, ServerConnection};

use super::log::Log;

const MOST_HANDSHAKES: usize = 128;

/// So that a flood of connections leaves time for the handshakes that have begun.
const ACCEPTED_AT_ONCE: usize = 16;

/// So that unauthenticated peers cannot fill the disk.
const LOGGED_IN_A_MINUTE: usize = 100;

/// A connection, which is authenticated once its handshake has ended.
pub struct Peer {
    pub socket: TcpStream,
    pub address: SocketAddr,
    pub tls: ServerConnection,
    arrived: Instant,
}

pub struct Handshakes {
    config: Arc<ServerConfig>,
    timeout: Duration,
    /// The oldest first.
    waiting: Vec<Peer>,
    log: Log,
    /// When the current minute began, and how many have been refused in it.
    refused: (Instant, usize),
}

impl Handshakes {
    pub fn new(config: ServerConfig, timeout: Duration, log: Log) -> Self {
        Self { config: Arc::new(config), timeout, waiting: Vec::new(), log, refused: (Instant::now(), 0) }
    }

    pub fn sockets(&self) -> impl Iterator<Item = Socket<'_>> {
        self.waiting.iter().map(|peer| Socket::of(&peer.socket))
    }

    /// Accepts some of the waiting connections.
    pub fn accept(&mut self, listener: &TcpListener) {
        for _ in 0..ACCEPTED_AT_ONCE {
            let peer = listener.accept().and_then(|(socket, address)| {
                socket.set_nonblocking(true)?;
                socket.set_nodelay(true)?;
                let tls = ServerConnection::new(self.config.clone()).map_err(io::Error::other)?;
                Ok(Peer { socket, address, tls, arrived: Instant::now() })
            });
            match peer {
                Ok(peer) => self.waiting.push(peer),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // Most likely there are no descriptors left. The listener stays ready, so do not spin.
                Err(error) => {
                    self.refuse("a peer", &error.to_string());
                    self.evict();
                    return std::thread::sleep(Duration::from_millis(10));
                }
            }
            if self.waiting.len() > MOST_HANDSHAKES {
                self.evict();
            }
        }
    }

    /// Drops the oldest handshake of the host that has most, so that one host cannot crowd out another.
    fn evict(&mut self) {
        let mut counts = HashMap::<_, usize>::new();
        self.waiting.iter().for_each(|peer| *counts.entry(peer.address.ip()).or_default() += 1);
        if let Some(n) = (0..self.waiting.len()).rev().max_by_key(|&n| counts[&self.waiting[n].address.ip()])
        {
            let address = self.waiting.remove(n).address;
            self.refuse(address, "too many handshakes are under way");
        }
    }

    /// Takes each handshake as far as it can go, and gives those that have succeeded.
    pub fn advance(&mut self, ready: &Ready) -> Vec<Peer> {
        let mut authenticated = Vec::new();
        for mut peer in std::mem::take(&mut self.waiting) {
            match if ready.has(&peer.socket) { peer.step() } else { Ok(()) } {
                Err(reason) => self.refuse(peer.address, &reason),
                Ok(()) if !peer.tls.is_handshaking() => authenticated.push(peer),
                Ok(()) if peer.arrived.elapsed() > self.timeout => {
                    self.refuse(peer.address, &format!("no handshake within {:?}", self.timeout));
                }
                Ok(()) => self.waiting.push(peer),
            }
        }
        authenticated
    }

    fn refuse(&mut self, who: impl std::fmt::Display, reason: &str) {
        if self.refused.0.elapsed() > Duration::from_secs(60) {
            self.refused = (Instant::now(), 0);
        }
        self.refused.1 += 1;
        match self.refused.1 {
            ..LOGGED_IN_A_MINUTE => self.log.about(who, format!("refused: {reason}")),
            LOGGED_IN_A_MINUTE => self.log.line("many are being refused; no more are logged in this minute"),
            _ => {}
        }
    }
}

impl Peer {
    /// Reads once and answers. A whole flight of the handshake fits in a socket's buffer.
    fn step(&mut self) -> Result<(), String> {
        match self.tls.read_tls(&mut self.socket) {
            Ok(0) => return Err("it left during the handshake".to_owned()),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.to_string()),
            _ => {}
        }
        let processed = self.tls.process_new_packets();
        // After a failure, this is the alert that says why.
        let sent = self.send();
        processed.map_err(explain)?;
        sent.map_err(|error| error.to_string())
    }

    /// Sends what TLS has ready, without waiting.
    pub fn send(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}

/// What is wrong with a peer.
pub fn explain(error: Error) -> String {
    use AlertDescription::{BadCertificate, DecryptError, UnknownCA};
    match error {
        Error::NoCertificatesPresented => "it has no certificate",
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "its certificate is not among the clients: it was revoked, or never added"
        }
        Error::InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
            "its certificate has expired"
        }
        Error::AlertReceived(BadCertificate | DecryptError | UnknownCA) => "it trusts another server",
        Error::InvalidMessage(_) | Error::InappropriateMessage { .. } => "what it sent is not TLS",
        other => return other.to_string(),
    }
    .to_owned()
}
