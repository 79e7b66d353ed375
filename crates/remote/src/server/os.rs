//! What the server asks of Linux: signals, processes and waiting on many sockets.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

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
    poll(files, libc::POLLIN, timeout)
}

/// Waits as [`readable`] does, but only for their other ends to stop sending.
pub fn hung_up<'a>(files: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: Duration) -> Ready {
    poll(files, libc::POLLRDHUP, timeout)
}

fn poll<'a>(files: impl IntoIterator<Item = BorrowedFd<'a>>, events: i16, timeout: Duration) -> Ready {
    let watch = |file: BorrowedFd| libc::pollfd { fd: file.as_raw_fd(), events, revents: 0 };
    let mut watched: Vec<_> = files.into_iter().map(watch).collect();
    let milliseconds = timeout.as_millis().try_into().unwrap_or(libc::c_int::MAX);
    // SAFETY: the array is as long as is said. A failure leaves nothing marked.
    unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as libc::nfds_t, milliseconds) };
    Ready(watched.iter().filter(|watch| watch.revents != 0).map(|watch| watch.fd).collect())
}

/// How many bytes have arrived on a socket and not been read.
pub fn unread_bytes(socket: &TcpStream) -> u64 {
    let mut count: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::FIONREAD, &mut count) };
    count as u64
}

/// A child of this process, whose number stays its own until it is [reaped](Self::reap).
pub struct Child(libc::pid_t);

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
        child => Ok(Some(Child(child))),
    }
}

impl Child {
    pub fn id(&self) -> i32 {
        self.0
    }

    pub fn kill(&self) {
        // SAFETY: this call has no conditions.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
    }

    /// How it ended, if it has. That is for whoever asks first.
    pub fn reap(&self) -> Option<ExitStatus> {
        let mut status = 0;
        // SAFETY: the status is written to a local.
        let reaped = unsafe { libc::waitpid(self.0, &mut status, libc::WNOHANG) };
        (reaped != 0).then(|| ExitStatus::from_raw(status))
    }
}

/// Ends a worker, without the handlers and buffers that belong to the server.
pub fn exit(status: i32) -> ! {
    // SAFETY: this call has no conditions.
    unsafe { libc::_exit(status) }
}
