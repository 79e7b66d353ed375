//! What the server asks of Linux: signals, processes and waiting on many sockets.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

static IS_ASKED_TO_STOP: AtomicBool = AtomicBool::new(false);

/// Workers inherit this, since Ctrl-C and service managers signal them along with the server.
pub fn catch_requests_to_stop() {
    extern "C" fn note(_: libc::c_int) {
        IS_ASKED_TO_STOP.store(true, Relaxed);
    }
    for signal in [libc::SIGTERM, libc::SIGINT] {
        // SAFETY: the handler only sets an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

pub fn is_asked_to_stop() -> bool {
    IS_ASKED_TO_STOP.load(Relaxed)
}

/// The descriptors that something has happened to.
pub struct Ready(Vec<RawFd>);

impl Ready {
    pub fn has(&self, file: &impl AsRawFd) -> bool {
        self.0.contains(&file.as_raw_fd())
    }
}

/// Waits until some of `files` can be read or have been closed, or for a signal or the time-out.
pub fn readable<'a>(files: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: Duration) -> Ready {
    poll(files, PollFlags::IN, timeout)
}

/// Waits as [`readable`] does, but only for their other ends to stop sending.
pub fn hung_up<'a>(files: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: Duration) -> Ready {
    poll(files, PollFlags::RDHUP, timeout)
}

fn poll<'a>(files: impl IntoIterator<Item = BorrowedFd<'a>>, events: PollFlags, timeout: Duration) -> Ready {
    let mut watched: Vec<_> = files.into_iter().map(|file| PollFd::from_borrowed_fd(file, events)).collect();
    // A failure leaves nothing marked.
    rustix::event::poll(&mut watched, timeout.try_into().ok().as_ref()).ok();
    let ready = watched.iter().filter(|watch| !watch.revents().is_empty());
    Ready(ready.map(|watch| watch.as_fd().as_raw_fd()).collect())
}

/// How many bytes have arrived on a socket and not been read.
pub fn unread_bytes(socket: &TcpStream) -> u64 {
    rustix::io::ioctl_fionread(socket).unwrap_or(0)
}

/// A child of this process, whose number stays its own until it is [reaped](Self::reap).
pub struct Child(Pid);

/// Gives the child in the parent, and none in the child.
///
/// # Safety
/// No other thread may hold a lock, or be changing anything, that the child will use.
pub unsafe fn fork() -> io::Result<Option<Child>> {
    // SAFETY: the caller's promise.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            // When memory runs out, the system is to end a worker before anything else.
            std::fs::write("/proc/self/oom_score_adj", "1000").ok();
            Ok(None)
        }
        child => Ok(Pid::from_raw(child).map(Child)),
    }
}

impl Child {
    pub fn id(&self) -> i32 {
        self.0.as_raw_pid()
    }

    pub fn kill(&self) {
        kill_process(self.0, Signal::KILL).ok();
    }

    /// How it ended, if it has. That is for whoever asks first.
    pub fn reap(&self) -> Option<ExitStatus> {
        match waitpid(Some(self.0), WaitOptions::NOHANG) {
            Ok(ended) => ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw())),
            // The system has reaped it, as it does where `SIGCHLD` is ignored.
            Err(_) => Some(ExitStatus::default()),
        }
    }
}

/// Ends a worker, without the handlers and buffers that belong to the server.
pub fn exit(status: i32) -> ! {
    // SAFETY: this call has no conditions.
    unsafe { libc::_exit(status) }
}
