//! The server's side of its workers: starting them, dismissing them, and seeing how they ended.
//!
//! A pair of sockets is the lifeline between the server and a worker. Each sees the other's end by
//! its closing, however that came about, and the server first writes its reason there.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustls::pki_types::{CertificateDer, UnixTime};

use super::lobby::{Peer, explain};
use super::log::Log;
use super::os::{self, Child, Ready};
use super::worker::Assignment;
use crate::frame;
use crate::keys::Admitted;
use crate::message::Reply;

/// How long a worker has to say goodbye before it is killed.
const GRACE: Duration = Duration::from_secs(2);

/// How often the clients that are connected are checked against the folder of keys.
const REVIEW: Duration = Duration::from_secs(1);

struct Worker {
    process: Child,
    lifeline: UnixStream,
    /// The client's address and name.
    who: String,
    certificate: CertificateDer<'static>,
    /// When it was dismissed, or began to end.
    leaving: Option<Instant>,
}

pub struct Workers {
    running: Vec<Worker>,
    most: usize,
    admitted: Arc<Admitted>,
    reviewed: Instant,
    log: Log,
}

impl Workers {
    pub fn new(most: usize, admitted: Arc<Admitted>, log: Log) -> Self {
        Self { running: Vec::new(), most, admitted, reviewed: Instant::now(), log }
    }

    pub fn lifelines(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.staying().map(|worker| worker.lifeline.as_fd())
    }

    fn staying(&self) -> impl Iterator<Item = &Worker> {
        self.running.iter().filter(|worker| worker.leaving.is_none())
    }

    /// Forks a worker for a client, or turns it away. Only the worker is given an assignment.
    ///
    /// # Safety
    /// As for [`os::fork`].
    pub unsafe fn start(&mut self, mut peer: Peer) -> Option<Assignment> {
        let certificate = peer.tls.peer_certificates()?.first()?.clone();
        let name = self.admitted.name_of(&certificate, UnixTime::now());
        let who = format!("{} {}", peer.address, name.as_deref().unwrap_or_default());
        let forked = || {
            name.map_err(|error| io::Error::other(explain(error)))?;
            if self.staying().count() >= self.most {
                let reason = format!("it has {} already, the most that its --connections allows", self.most);
                return Err(io::Error::other(reason));
            }
            let lifeline = UnixStream::pair()?;
            // SAFETY: the caller's promise.
            Ok((unsafe { os::fork() }?, lifeline))
        };
        match forked() {
            Ok((None, (_, lifeline))) => return Some(Assignment { peer, who, lifeline }),
            Ok((Some(process), (lifeline, _))) => {
                self.running.push(Worker { process, lifeline, who, certificate, leaving: None });
            }
            Err(error) => {
                let reason = format!("the server cannot take another connection: {error}");
                self.log.about(who, format!("refused: {reason}"));
                let mut farewell = frame::greeting(frame::VERSION);
                frame::append(&mut farewell, &Reply::Goodbye { reason }, &[]).ok();
                peer.tls.writer().write_all(&farewell).and_then(|()| peer.send()).ok();
            }
        }
        None
    }

    /// Dismisses the workers whose clients are no longer admitted, and clears up after those that have ended.
    pub fn tend(&mut self, ready: &Ready) {
        let is_due = self.reviewed.elapsed() >= REVIEW;
        if is_due {
            self.reviewed = Instant::now();
        }
        for worker in self.running.iter_mut().filter(|worker| worker.leaving.is_none()) {
            if ready.has(&worker.lifeline) {
                worker.leaving = Some(Instant::now());
            } else if is_due
                && let Err(error @ rustls::Error::InvalidCertificate(_)) =
                    self.admitted.name_of(&worker.certificate, UnixTime::now())
            {
                worker.dismiss(&format!("the server no longer admits this client: {}", explain(error)));
            }
        }
        self.reap();
    }

    fn reap(&mut self) {
        self.running.retain(|Worker { process, who, leaving, .. }| {
            let Some(since) = leaving else { return true };
            match process.reap() {
                Some(status) if status.success() => return false,
                Some(status) => {
                    self.log.about(who, format!("process {} ended with {status}", process.id()));
                    return false;
                }
                None if since.elapsed() > GRACE => process.kill(),
                None => {}
            }
            true
        });
    }

    /// Dismisses them all, and waits for them, though not for ever for one that is stuck in a driver.
    pub fn stop(mut self) {
        self.running.iter_mut().for_each(|worker| worker.dismiss("the server is stopping"));
        let start = Instant::now();
        while !self.running.is_empty() && start.elapsed() < 2 * GRACE {
            thread::sleep(Duration::from_millis(5));
            self.reap();
        }
    }
}

impl Worker {
    fn dismiss(&mut self, reason: &str) {
        if self.leaving.is_none() {
            self.leaving = Some(Instant::now());
            self.lifeline.write_all(reason.as_bytes()).ok();
            self.lifeline.shutdown(Shutdown::Write).ok();
        }
    }
}
