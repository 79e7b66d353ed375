//! A client that has a key, and says whatever a test tells it to.

use std::io::Write;
use std::sync::Arc;

use precast_remote::frame::{self, Broken};
use precast_remote::link::{Link, Receiver};
use precast_remote::message::{Id, Reply, Request, Span, Work, digest};
use precast_remote::{dial, keys};

use super::server::Server;

/// The stream that a [ready](Raw::ready) client has.
pub const STREAM: Id = 1;

pub struct Raw {
    pub link: Arc<Link>,
    receiver: Receiver,
}

pub fn work(work: Work) -> Request {
    Request::Work { stream: STREAM, work }
}

impl Raw {
    /// One that has been welcomed, and has said nothing.
    pub fn silent(server: &Server) -> Self {
        let config = keys::client_config(&server.sandbox.path("keys")).unwrap();
        let (link, mut receiver) = dial(&server.address, config).unwrap();
        frame::read_greeting(&mut receiver).unwrap();
        let mut raw = Self { link, receiver };
        assert!(matches!(raw.reply(), Reply::Welcome { .. }));
        raw
    }

    pub fn greeted(server: &Server) -> Self {
        let raw = Self::silent(server);
        raw.write(&frame::greeting(frame::VERSION));
        raw
    }

    /// One that has the CPU open, and a stream.
    pub fn ready(server: &Server) -> Self {
        Self::on(server, "cpu")
    }

    pub fn on(server: &Server, device: &str) -> Self {
        let mut raw = Self::greeted(server);
        assert!(matches!(raw.ask(Request::Open { device: device.into(), threads: 1 }), Reply::Opened(_)));
        assert_eq!(raw.ask(Request::Stream { stream: STREAM }), Reply::Done);
        raw
    }

    /// The server may have hung up by now, which is for a reply to show.
    pub fn write(&self, bytes: &[u8]) {
        let mut sender = self.link.sender();
        sender.write_all(bytes).and_then(|()| sender.flush()).ok();
    }

    pub fn send(&self, request: Request, payload: &[u8]) {
        let mut bytes = Vec::new();
        frame::append(&mut bytes, &request, payload).unwrap();
        self.write(&bytes);
    }

    pub fn try_reply(&mut self) -> Result<Reply, Broken> {
        match frame::read(&mut self.receiver, &mut Vec::new())?.0 {
            Reply::Beat => self.try_reply(),
            reply => Ok(reply),
        }
    }

    pub fn reply(&mut self) -> Reply {
        self.try_reply().unwrap()
    }

    pub fn ask(&mut self, request: Request) -> Reply {
        self.send(request, &[]);
        self.reply()
    }

    pub fn read(&mut self, from: Span) -> Vec<u8> {
        self.send(work(Work::Read { from }), &[]);
        // A read's reply waits for a later one.
        self.send(work(Work::Signal), &[]);
        let mut buffer = Vec::new();
        let bytes = loop {
            match frame::read(&mut self.receiver, &mut buffer).unwrap() {
                (Reply::Beat, _) => {}
                (Reply::Done, bytes) => break bytes.to_vec(),
                (other, _) => panic!("{other:?}"),
            }
        };
        assert_eq!(self.reply(), Reply::Done);
        bytes
    }

    pub fn allocate(&mut self, buffer: Id, bytes: usize) {
        assert_eq!(self.ask(Request::Allocate { buffer, bytes, alignment: 64 }), Reply::Done);
    }

    pub fn offer(&mut self, blob: Id, data: &[u8]) -> Reply {
        self.ask(Request::Offer { blob, digest: digest(data), bytes: data.len() })
    }

    /// Makes a module of one kernel, and declares nothing of it.
    pub fn load(&mut self, blob: Id, kernel: &str, image: &[u8]) {
        if self.offer(blob, image) == Reply::Wanted {
            self.send(Request::Upload { blob }, image);
        }
        let load = Request::Load { blob, entry_points: vec![kernel.into()], sources: Vec::new() };
        assert!(matches!(self.ask(load), Reply::Loaded { .. }));
    }

    /// Checks that the server's next words are its last, and that they have `phrase` in them.
    #[track_caller]
    pub fn assert_dismissed(mut self, phrase: &str) {
        let reply = self.reply();
        assert!(
            matches!(&reply, Reply::Goodbye { reason } if reason.contains(phrase)),
            "{phrase}: {reply:?}"
        );
        assert!(matches!(self.try_reply(), Err(Broken::Closed)));
    }
}
