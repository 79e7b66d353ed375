//! A client's connection: requests go out from any thread, and a thread of its own takes the replies.

use std::collections::VecDeque;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{process, thread};

use precast_device::{Buffer, DeviceError, Result, Trigger};

use super::dial::{dial, explain};
use crate::frame::{self, Broken};
use crate::keys::client_config;
use crate::link::{BEATS, Link, Receiver, is_timeout, lock};
use crate::message::{Id, Reply, Request};

/// What is to be done with a reply.
pub enum Awaited {
    Answer(SyncSender<Result<Reply>>),
    /// Its payload goes to this host memory, which stays valid until a later reply has come.
    Download(Buffer),
    /// It fires an event, with this outcome unless the server has a failure.
    Event(Trigger, Result<()>),
}

/// A reply that is on its way.
pub struct Promised(mpsc::Receiver<Result<Reply>>);

impl Promised {
    /// Waits for it, after a [flush](Connection::start_round_trip).
    pub fn get(self) -> Result<Reply> {
        self.0.recv().unwrap_or_else(|_| Err(unexpected()))
    }
}

pub fn unexpected() -> DeviceError {
    DeviceError::Failed("the server gave an answer that does not fit the question".to_owned())
}

/// What the connection's threads share with it.
struct Shared {
    server: String,
    link: Arc<Link>,
    /// In the order of the requests. None once the connection is lost.
    awaited: Mutex<Option<VecDeque<Awaited>>>,
    loss: OnceLock<DeviceError>,
}

pub struct Connection {
    shared: Arc<Shared>,
    /// The child of a `fork` has none of the threads, and must not write into its parent's stream.
    process: u32,
    next_id: AtomicU64,
    round_trips: AtomicU64,
    /// The server's counters, as of the last wait.
    pub counters: Mutex<Vec<(String, u64)>>,
    /// Dropping it ends the heartbeat.
    _heartbeat: mpsc::Sender<()>,
}

/// Something that the server holds, until this is dropped.
pub struct Handle {
    pub id: Id,
    pub connection: Arc<Connection>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.connection.send(&Request::Release { id: self.id }, &[]);
    }
}

/// Exchanges greetings, and gives the server's time-out or its reason to refuse.
fn greet(link: &Link, receiver: &mut Receiver) -> Result<Result<Duration, String>, Broken> {
    let greeted = frame::read_greeting(receiver);
    // Even in another version, so that the server's log can say what was wrong.
    let mut sender = link.sender();
    sender.write_all(&frame::greeting(frame::VERSION)).and_then(|()| sender.flush()).ok();
    greeted?;
    match frame::read(receiver, &mut Vec::new())?.0 {
        Reply::Welcome { timeout_ms } => {
            let timeout = Duration::from_millis(timeout_ms);
            link.socket().set_read_timeout(Some(timeout))?;
            Ok(Ok(timeout))
        }
        Reply::Goodbye { reason } => Ok(Err(reason)),
        _ => Err(Broken::Malformed),
    }
}

impl Connection {
    pub fn open(server: &str, keys: &Path) -> Result<Arc<Self>, String> {
        let config = client_config(keys).map_err(|error| error.to_string())?;
        let (link, mut receiver) = dial(server, config).map_err(|error| explain(error.into()))?;
        let timeout = greet(&link, &mut receiver).map_err(explain)??;

        let awaited = Mutex::new(Some(VecDeque::new()));
        let shared = Arc::new(Shared { server: server.to_owned(), link, awaited, loss: OnceLock::new() });
        let (reader, link, (heartbeat, stopped)) = (shared.clone(), shared.link.clone(), mpsc::channel());
        let connection = Arc::new(Self {
            shared,
            process: process::id(),
            next_id: AtomicU64::new(1),
            round_trips: AtomicU64::new(0),
            counters: Mutex::default(),
            _heartbeat: heartbeat,
        });
        spawn("precast-replies", move || reader.take_replies(receiver, timeout))?;
        // A beat also carries the releases that no request has followed.
        spawn("precast-beat", move || {
            while stopped.recv_timeout(timeout / BEATS) == Err(RecvTimeoutError::Timeout)
                && link.say(&Request::Beat).is_ok()
            {}
        })?;
        Ok(connection)
    }

    /// A name that has not been used.
    pub fn new_id(&self) -> Id {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Takes charge of something that the server has made.
    pub fn hold(self: &Arc<Self>, id: Id) -> Handle {
        Handle { id, connection: self.clone() }
    }

    fn is_forked(&self) -> bool {
        self.process != process::id()
    }

    pub fn is_lost(&self) -> bool {
        self.is_forked() || self.shared.loss.get().is_some()
    }

    /// Queues a request that has no reply. If the connection is lost, the next that has one says so.
    pub fn send(&self, request: &Request, payload: &[u8]) {
        if !self.is_lost() {
            self.shared.note(self.shared.link.sender().frame(request, payload));
        }
    }

    /// Queues a request that has a reply.
    pub fn send_for(&self, request: &Request, payload: &[u8], awaited: Awaited) {
        if self.is_forked() {
            let reason =
                "its connection belongs to the parent of this process; after a fork, load the model again";
            return awaited.fail(DeviceError::Failed(reason.to_owned()));
        }
        // The sender is held throughout, so that the queue is in the order of the requests.
        let mut sender = self.shared.link.sender();
        match &mut *lock(&self.shared.awaited) {
            Some(queue) => queue.push_back(awaited),
            None => return awaited.fail(self.shared.loss.wait().clone()),
        }
        self.shared.note(sender.frame(request, payload));
    }

    /// Queues a request whose reply the caller will take.
    pub fn promise(&self, request: &Request, payload: &[u8]) -> Promised {
        let (answer, promised) = mpsc::sync_channel(1);
        self.send_for(request, payload, Awaited::Answer(answer));
        Promised(promised)
    }

    pub fn flush(&self) {
        if !self.is_lost() {
            self.shared.link.sender().flush().ok();
        }
    }

    /// Sends what is queued, for the sake of its replies.
    pub fn start_round_trip(&self) {
        self.round_trips.fetch_add(1, Relaxed);
        self.flush();
    }

    /// Sends a request and waits for its reply.
    pub fn ask(&self, request: &Request) -> Result<Reply> {
        let promised = self.promise(request, &[]);
        self.start_round_trip();
        promised.get()
    }

    /// This end's counters, and then the server's.
    pub fn all_counters(&self) -> Vec<(String, u64)> {
        let (sent, received) = self.shared.link.traffic();
        let own = [
            ("round_trips", self.round_trips.load(Relaxed)),
            ("sent_bytes", sent),
            ("received_bytes", received),
        ];
        own.map(|(name, count)| (name.to_owned(), count))
            .into_iter()
            .chain(lock(&self.counters).clone())
            .collect()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.is_forked() {
            self.shared.link.close();
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map(drop).map_err(|error| format!("a thread cannot be started: {error}"))
}

impl Shared {
    fn lose(&self, reason: &str) -> &DeviceError {
        let loss = || DeviceError::Failed(format!("the connection to {} is lost: {reason}", self.server));
        let loss = self.loss.get_or_init(loss);
        self.link.close();
        loss
    }

    /// Takes note of how sending went. A failure of the socket is left to the reader, which may yet
    /// find the server's reason for it.
    fn note(&self, sent: Result<(), Broken>) {
        if let Err(broken @ Broken::Oversized(_)) = sent {
            self.lose(&broken.to_string());
        }
    }

    /// Only this fails what is awaited, so no download can be written after its caller has gone on.
    fn take_replies(&self, mut receiver: Receiver, timeout: Duration) {
        let mut buffer = Vec::new();
        let reason = loop {
            match frame::read(&mut receiver, &mut buffer) {
                Ok((Reply::Beat, _)) => {}
                Ok((Reply::Goodbye { reason }, _)) => break reason,
                Ok((reply, payload)) => {
                    let awaited = lock(&self.awaited).as_mut().and_then(VecDeque::pop_front);
                    if !awaited.is_some_and(|awaited| awaited.take(reply, payload)) {
                        break Broken::Malformed.to_string();
                    }
                }
                Err(Broken::Closed | Broken::CutOff) => {
                    break "the server closed it, as it does when a kernel crashes; its log says why"
                        .to_owned();
                }
                Err(Broken::Io(error)) if is_timeout(&error) => {
                    break format!("the server has been silent for {timeout:?}");
                }
                Err(broken) => break broken.to_string(),
            }
        };
        let loss = self.lose(&reason);
        let awaited = lock(&self.awaited).take();
        awaited.into_iter().flatten().for_each(|awaited| awaited.fail(loss.clone()));
    }
}

impl Awaited {
    /// Says whether the reply fits.
    fn take(self, reply: Reply, payload: &[u8]) -> bool {
        match (self, reply) {
            (awaited, Reply::Failed(failure)) => awaited.fail(failure.into()),
            (Self::Answer(answer), reply) => drop(answer.send(Ok(reply))),
            (Self::Event(trigger, outcome), Reply::Done) => trigger.fire(outcome),
            (Self::Download(to), Reply::Done) if payload.len() == to.len() => {
                let to = to.host_address().expect("a download goes to the host");
                // SAFETY: see the variant. The lengths are equal.
                unsafe { to.as_ptr().copy_from_nonoverlapping(payload.as_ptr(), payload.len()) }
            }
            _ => return false,
        }
        true
    }

    fn fail(self, error: DeviceError) {
        match self {
            Self::Answer(answer) => drop(answer.send(Err(error))),
            Self::Event(trigger, _) => trigger.fire(Err(error)),
            // The stream keeps the failure for its next wait.
            Self::Download(_) => {}
        }
    }
}
