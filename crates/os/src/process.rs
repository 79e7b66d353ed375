//! What a program that owns its process sets up: its stack and its signals.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, panic, thread};

/// What Linux and macOS give a main thread. Windows gives 1 MiB.
const MAIN_STACK_BYTES: usize = 8 << 20;

static IS_ASKED_TO_STOP: AtomicBool = AtomicBool::new(false);

/// Does the `work` of a main thread with 8 MiB of stack. Only on Windows does that take another thread.
pub fn on_main_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    if !cfg!(windows) {
        return Ok(work());
    }
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(MAIN_STACK_BYTES).spawn_scoped(scope, work)?;
        Ok(thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}

/// Makes a write beyond `ulimit -f` fail as on a full disk, where it would kill the process.
pub fn survive_file_size_limit() {
    #[cfg(unix)]
    // SAFETY: ignoring a signal installs no handler.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN)
    };
}

/// Where there are signals, makes SIGTERM and SIGINT set [`is_asked_to_stop`], here and in forked children.
pub fn catch_requests_to_stop() {
    #[cfg(unix)]
    for signal in [libc::SIGTERM, libc::SIGINT] {
        extern "C" fn note(_: libc::c_int) {
            IS_ASKED_TO_STOP.store(true, Relaxed);
        }
        // SAFETY: the handler only sets an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

/// Whether one of those signals has come.
pub fn is_asked_to_stop() -> bool {
    IS_ASKED_TO_STOP.load(Relaxed)
}
