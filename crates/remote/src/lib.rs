//! A device on another machine, and the server that offers it.
//!
//! The client decides the order of all work, and sends only what can start. So the server does one
//! request after another, answers them in that order, and knows nothing of events.
#![allow(unsafe_code)]

mod client;
pub mod frame;
pub mod keys;
pub mod link;
pub mod message;
#[cfg(feature = "server")]
pub mod server;

pub use client::{RemoteDriver, SERVER_TIME, devices_of, dial};

/// The port that a server listens on, and a client calls, unless told otherwise.
pub const DEFAULT_PORT: u16 = 7878;
