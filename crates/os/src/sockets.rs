//! Waiting on many sockets, and sockets between a process and its child.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

/// One end of a [`pair`].
#[cfg(unix)]
pub type LocalStream = std::os::unix::net::UnixStream;
/// One end of a [`pair`].
#[cfg(windows)]
pub type LocalStream = TcpStream;

/// Two sockets that are joined, and that no other process can reach. Windows has none.
pub fn pair() -> io::Result<(LocalStream, LocalStream)> {
    #[cfg(unix)]
    return LocalStream::pair();
    #[cfg(windows)]
    Err(io::ErrorKind::Unsupported.into())
}

/// A socket of any kind, to be waited on.
#[derive(Clone, Copy)]
pub struct Socket<'a>(BorrowedFd<'a>);

impl<'a> Socket<'a> {
    /// That of a stream or a listener.
    pub fn of(socket: &'a impl AsFd) -> Self {
        Self(socket.as_fd())
    }
}

/// The sockets that something has happened to.
pub struct Ready(Vec<RawFd>);

impl Ready {
    /// Whether this is one.
    pub fn has(&self, socket: &impl AsFd) -> bool {
        self.0.contains(&socket.as_fd().as_raw_fd())
    }
}

/// Waits until some of `sockets` can be read or have been closed, or for a signal or the time-out.
pub fn readable<'a>(sockets: impl IntoIterator<Item = Socket<'a>>, timeout: Duration) -> Ready {
    poll(sockets, PollFlags::IN, timeout)
}

/// Waits as [`readable`] does, but only for their other ends to stop sending.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub fn hung_up(sockets: &[Socket<'_>], timeout: Duration) -> Ready {
    poll(sockets.iter().copied(), PollFlags::RDHUP, timeout)
}

/// Waits as [`readable`] does, but only for their other ends to stop sending.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub fn hung_up(sockets: &[Socket<'_>], timeout: Duration) -> Ready {
    // Once there is something to read, Apple's `poll` no longer watches a socket for this.
    const PERIOD: Duration = Duration::from_millis(50);
    let start = std::time::Instant::now();
    loop {
        let ready = poll(sockets.iter().copied(), PollFlags::HUP, Duration::ZERO);
        match timeout.checked_sub(start.elapsed()) {
            Some(left) if ready.0.is_empty() => std::thread::sleep(left.min(PERIOD)),
            _ => return ready,
        }
    }
}

fn poll<'a>(sockets: impl IntoIterator<Item = Socket<'a>>, events: PollFlags, timeout: Duration) -> Ready {
    let mut watched: Vec<_> =
        sockets.into_iter().map(|socket| PollFd::from_borrowed_fd(socket.0, events)).collect();
    // A failure leaves nothing marked.
    rustix::event::poll(&mut watched, timeout.try_into().ok().as_ref()).ok();
    let ready = watched.iter().filter(|watch| !watch.revents().is_empty());
    Ready(ready.map(|watch| watch.as_fd().as_raw_fd()).collect())
}

/// How many bytes have arrived on a socket and not been read.
pub fn unread_bytes(socket: &TcpStream) -> u64 {
    rustix::io::ioctl_fionread(socket).unwrap_or(0)
}
