//! A running `qemu-hexagon`, which cannot outlive its owner and leaves no file behind.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getpid, getppid, kill_process_group, set_parent_process_death_signal,
    setrlimit,
};

/// The word that the program sends while it is still at work.
const ALIVE: u32 = u32::from_le_bytes(*b"ALVE");

/// How much of what a failed emulator printed an error shows.
const LOG_BYTES: u64 = 1000;

/// A file that is only in memory, and has no name.
pub fn memory_file() -> io::Result<File> {
    Ok(memfd_create(c"precast-hexagon", MemfdFlags::CLOEXEC)?.into())
}

pub struct Emulator {
    /// Until it has been stopped.
    child: Option<Child>,
    socket: UnixStream,
    log: File,
    timeout: Duration,
    /// The process that started it, which after a `fork` is not this one.
    owner: Pid,
    /// Linux kills it when the thread that started it ends, which that does when this is dropped.
    _parent_thread: Sender<()>,
}

impl Emulator {
    /// Starts `program` under `qemu`, with `shared` open in it. It is taken to hang once it has been
    /// silent for `timeout`.
    pub fn start(qemu: &Path, program: &[u8], shared: &File, timeout: Duration) -> io::Result<Self> {
        let (mut executable, log, (socket, theirs)) = (memory_file()?, memory_file()?, UnixStream::pair()?);
        executable.write_all(program)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;

        let mut command = Command::new(qemu);
        command.args(["-cpu", "v67"]).arg(format!("/proc/self/fd/{}", executable.as_raw_fd()));
        command
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(log.try_clone()?);
        let (inherited, owner) = ([executable.as_raw_fd(), shared.as_raw_fd()], getpid());
        // SAFETY: these calls are all safe between a `fork` and an `exec`, and the descriptors stay open until then.
        unsafe {
            command.process_group(0).pre_exec(move || {
                setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
                set_parent_process_death_signal(Some(Signal::KILL)).ok();
                for file in inherited {
                    fcntl_setfd(BorrowedFd::borrow_raw(file), FdFlags::empty())?;
                }
                if getppid() == Some(owner) { Ok(()) } else { Err(ErrorKind::Other.into()) }
            })
        };
        let ((started, outcome), (parent_thread, dropped)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new().name("precast-emulator".to_owned()).spawn(move || {
            let child = command.spawn();
            // It holds the other end of the socket, which must close when the emulator ends.
            drop(command);
            started.send(child).ok();
            dropped.recv().ok()
        })?;
        let child = outcome.recv().map_err(io::Error::other)??;
        Ok(Self { child: Some(child), socket, log, timeout, owner, _parent_thread: parent_thread })
    }

    /// Sends `words`, and returns the word that answers them, or else what became of the emulator.
    pub fn exchange(&mut self, words: &[u32]) -> Result<u32, String> {
        if self.child.is_none() {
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
        let status = self.stop().unwrap_or_default();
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

    /// Ends the emulator and whatever it has started, and says how it ended.
    fn stop(&mut self) -> Option<String> {
        let mut child = self.child.take().filter(|_| self.owner == getpid())?;
        // The child has not been waited for, so the group is still its own.
        kill_process_group(Pid::from_child(&child), Signal::KILL).ok();
        child.wait().ok().map(|status| status.to_string())
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        self.stop();
    }
}
