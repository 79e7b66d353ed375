//! The server's side of its workers: starting them, stopping them, and seeing how they ended.
//!
//! A pair of control sockets joins the server and a worker. Each sees the other's end by
//! its closing, however that came about, and the server first writes its reason there.

use std::io::{self, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use precast_os::fork::{Child, fork};
use precast_os::sockets::{self, LocalStream, Ready, Socket};
use rustls::pki_types::{CertificateDer, UnixTime};

use super::handshakes::{Peer, explain};
use super::log::Log;
use super::worker::Accepted;
use crate::frame;
use crate::keys::Admitted;
use crate::message::Reply;

/// How long a worker has to close its connection before it is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// How often the clients that are connected are checked against the folder of keys.
const RECHECK_PERIOD: Duration = Duration::from_secs(1);

struct Worker {
    process: Child,
    control: LocalStream,
    /// The client's address and name.
    who: String,
    certificate: CertificateDer<'static>,
    /// When it was told to stop, or began to end.
    stopping_since: Option<Instant>,
}

pub struct Workers {
    running: Vec<Worker>,
    most: usize,
    admitted: Arc<Admitted>,
    rechecked: Instant,
    log: Log,
}

impl Workers {
    pub fn new(most: usize, admitted: Arc<Admitted>, log: Log) -> Self {
        Self { running: Vec::new(), most, admitted, rechecked: Instant::now(), log }
    }

    pub fn control_sockets(&self) -> impl Iterator<Item = Socket<'_>> {
        self.active().map(|worker| Socket::of(&worker.control))
    }

    fn active(&self) -> impl Iterator<Item = &Worker> {
        self.running.iter().filter(|worker| worker.stopping_since.is_none())
    }

    /// Forks a worker for a client, or refuses it. Only the worker is given the client.
    ///
    /// # Safety
    /// As for [`fork`].
    pub unsafe fn start(&mut self, mut peer: Peer) -> Option<Accepted> {
        let certificate = peer.tls.peer_certificates()?.first()?.clone();
        let name = self.admitted.name_of(&certificate, UnixTime::now());
        let who = format!("{} {}", peer.address, name.as_deref().unwrap_or_default());
        let forked = || {
            name.map_err(|error| io::Error::other(explain(error)))?;
            if self.active().count() >= self.most {
                let reason = format!("it has {} already, the most that its --connections allows", self.most);
                return Err(io::Error::other(reason));
            }
            let control = sockets::pair()?;
            // SAFETY: the caller's promise.
            Ok((unsafe { fork() }?, control))
        };
        match forked() {
            Ok((None, (_, control))) => return Some(Accepted { peer, who, control }),
            Ok((Some(process), (control, _))) => {
                self.running.push(Worker { process, control, who, certificate, stopping_since: None });
            }
            Err(error) => {
                let reason = format!("the server cannot take another connection: {error}");
                self.log.about(who, format!("refused: {reason}"));
                let mut refusal = frame::greeting(frame::VERSION);
                frame::append(&mut refusal, &Reply::Goodbye { reason }, &[]).ok();
                peer.tls.writer().write_all(&refusal).and_then(|()| peer.send()).ok();
            }
        }
        None
    }

    /// Stops the workers whose clients are no longer admitted, and clears up after those that have ended.
    pub fn supervise(&mut self, ready: &Ready) {
        let is_due = self.rechecked.elapsed() >= RECHECK_PERIOD;
        if is_due {
            self.rechecked = Instant::now();
        }
        for worker in self.running.iter_mut().filter(|worker| worker.stopping_since.is_none()) {
            if ready.has(&worker.control) {
                worker.stopping_since = Some(Instant::now());
            } else if is_due
                && let Err(error @ rustls::Error::InvalidCertificate(_)) =
                    self.admitted.name_of(&worker.certificate, UnixTime::now())
            {
                worker.stop(&format!("the server no longer admits this client: {}", explain(error)));
            }
        }
        self.reap();
    }

    fn reap(&mut self) {
        self.running.retain(|Worker { process, who, stopping_since, .. }| {
            let Some(since) = stopping_since else { return true };
            match process.reap() {
                Some(status) if status.success() => return false,
                Some(status) => {
                    self.log.about(who, format!("process {} ended with {status}", process.id()));
                    return false;
                }
                None if since.elapsed() > GRACE_PERIOD => process.kill(),
                None => {}
            }
            true
        });
    }

    /// Stops them all, and waits for them, though not for ever for one that is stuck in a driver.
    pub fn stop(mut self) {
        self.running.iter_mut().for_each(|worker| worker.stop("the server is stopping"));
        let start = Instant::now();
        while !self.running.is_empty() && start.elapsed() < 2 * GRACE_PERIOD {
            thread::sleep(Duration::from_millis(5));
            self.reap();
        }
    }
}

impl Worker {
    fn stop(&mut self, reason: &str) {
        if self.stopping_since.is_none() {
            self.stopping_since = Some(Instant::now());
            self.control.write_all(reason.as_bytes()).ok();
            self.control.shutdown(Shutdown::Write).ok();
        }
    }
}
