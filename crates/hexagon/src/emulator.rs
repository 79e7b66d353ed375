//! A running `qemu-hexagon`, which cannot outlive its owner and leaves no file behind.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use precast_os::emulation::{Process, memory_file};
use precast_os::sockets::{self, LocalStream};

/// The word that the program sends while it is still at work.
const ALIVE: u32 = u32::from_le_bytes(*b"ALVE");

/// How much of what a failed emulator printed an error shows.
const LOG_BYTES: u64 = 1000;

pub struct Emulator {
    /// Until it has been stopped.
    process: Option<Process>,
    socket: LocalStream,
    log: File,
    timeout: Duration,
}

impl Emulator {
    /// Starts `program` under `qemu`, with `shared` open in it. It is taken to hang once it has been
    /// silent for `timeout`.
    pub fn start(qemu: &Path, program: &[u8], shared: &File, timeout: Duration) -> io::Result<Self> {
        let (mut executable, log, (socket, theirs)) = (memory_file()?, memory_file()?, sockets::pair()?);
        executable.write_all(program)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;

        let mut command = Command::new(qemu);
        command.args(["-cpu", "v67"]).stderr(log.try_clone()?);
        let process = Process::start(command, &executable, theirs, shared)?;
        Ok(Self { process: Some(process), socket, log, timeout })
    }

    /// Sends `words`, and returns the word that answers them, or else what became of the emulator.
    pub fn exchange(&mut self, words: &[u32]) -> Result<u32, String> {
        if self.process.is_none() {
            return Err("the emulator has already ended; load the model again".to_owned());
        }
        let mut answer = ALIVE.to_le_bytes();
        let mut outcome = self.socket.write_all(bytemuck::cast_slice(words));
        while outcome.is_ok() && u32::from_le_bytes(answer) == ALIVE {
            outcome = self.socket.read_exact(&mut answer);
        }
        outcome.map(|()| u32::from_le_bytes(answer)).map_err(|error| self.diagnose(&error))
    }

    fn diagnose(&mut self, error: &io::Error) -> String {
        let status =
            self.process.take().and_then(Process::stop).map(|status| status.to_string()).unwrap_or_default();
        if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
            return format!(
                "the emulator gave no sign of life for {:?}, and was stopped\n\
                 help: if it was only slow, set PRECAST_HEXAGON_TIMEOUT to more seconds",
                self.timeout
            );
        }
        let mut log = Vec::new();
        self.log.rewind().and_then(|()| (&self.log).take(LOG_BYTES).read_to_end(&mut log)).ok();
        format!("the emulator crashed ({status})\n{}", String::from_utf8_lossy(&log)).trim_end().to_owned()
    }
}
