//! The systems that have `fork`.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::{fs, io};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

pub fn generation() -> u32 {
    static GENERATION: AtomicU32 = AtomicU32::new(0);
    // Not a `Once`, which a child would wait on for ever if it was forked in the middle.
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    extern "C" fn forked() {
        GENERATION.fetch_add(1, Relaxed);
    }
    if !IS_WATCHED.load(Acquire) {
        // SAFETY: the handler only changes an atomic, which a child may do, and may do twice.
        unsafe { libc::pthread_atfork(None, None, Some(forked)) };
        IS_WATCHED.store(true, Release);
    }
    GENERATION.load(Relaxed)
}

pub struct Child(Pid);

pub unsafe fn fork() -> io::Result<Option<Child>> {
    // Forks are counted only from the first question on.
    generation();
    // SAFETY: the caller's promise.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            if cfg!(any(target_os = "linux", target_os = "android")) {
                fs::write("/proc/self/oom_score_adj", "1000").ok();
            }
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

    pub fn reap(&self) -> Option<ExitStatus> {
        match waitpid(Some(self.0), WaitOptions::NOHANG) {
            Ok(ended) => ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw())),
            // The system has reaped it, as it does where `SIGCHLD` is ignored.
            Err(_) => Some(ExitStatus::default()),
        }
    }
}

pub fn exit(status: i32) -> ! {
    // SAFETY: this call has no conditions.
    unsafe { libc::_exit(status) }
}
