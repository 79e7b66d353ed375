//! A link between one client and a server, which counts what crosses it and can go silent.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::sandbox::eventually;

pub struct Relay {
    pub address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// How many more of the client's bytes may pass. After them nothing does, either way.
    allowance: usize,
    /// Whether the client was the last to speak.
    is_asking: bool,
    round_trips: usize,
}

impl Relay {
    pub fn to(server: &str, allowance: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { allowance, ..State::default() }));
        let relay = Self { address: listener.local_addr().unwrap().to_string(), state: state.clone() };
        let server = server.to_owned();
        thread::spawn(move || {
            let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(server).unwrap());
            thread::scope(|scope| {
                scope.spawn(|| carry(&server, &client, false, &state));
                carry(&client, &server, true, &state);
            });
        });
        relay
    }

    /// How often the server has spoken after the client.
    pub fn round_trips(&self) -> usize {
        self.state.lock().unwrap().round_trips
    }

    pub fn go_silent(&self) {
        self.state.lock().unwrap().allowance = 0;
    }

    pub fn await_silence(&self) {
        eventually(|| self.state.lock().unwrap().allowance == 0, || "too little was sent".to_owned());
    }
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, is_upward: bool, state: &Mutex<State>) {
    let mut bytes = [0; 1 << 14];
    to.set_nodelay(true).unwrap();
    while let Ok(count @ 1..) = from.read(&mut bytes) {
        let mut state = state.lock().unwrap();
        let count = if is_upward || state.allowance == 0 { count.min(state.allowance) } else { count };
        state.allowance -= if is_upward { count } else { 0 };
        state.round_trips += usize::from(state.is_asking && !is_upward);
        state.is_asking = is_upward;
        drop(state);
        to.write_all(&bytes[..count]).ok();
    }
    to.shutdown(Shutdown::Write).ok();
}
