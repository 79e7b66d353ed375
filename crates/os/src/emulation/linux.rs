//! Linux: files in memory, and children that end with their parent.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Sender};
use std::thread;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getpid, getppid, kill_process_group, set_parent_process_death_signal,
    setrlimit,
};

pub fn memory_file() -> io::Result<File> {
    Ok(memfd_create(c"precast-hexagon", MemfdFlags::CLOEXEC)?.into())
}

pub fn descriptor(file: &File) -> io::Result<u32> {
    Ok(file.as_raw_fd() as u32)
}

pub struct Process {
    /// Until it has been stopped.
    child: Option<Child>,
    /// The process that started it, which after a `fork` is not this one.
    owner: Pid,
    /// Linux kills it when the thread that started it ends, which that does when this is dropped.
    _parent_thread: Sender<()>,
}

impl Process {
    pub fn start(
        mut command: Command,
        program: &File,
        socket: UnixStream,
        shared: &File,
    ) -> io::Result<Self> {
        command.arg(format!("/proc/self/fd/{}", program.as_raw_fd()));
        command.stdin(OwnedFd::from(socket.try_clone()?)).stdout(OwnedFd::from(socket));
        let (inherited, owner) = ([program.as_raw_fd(), shared.as_raw_fd()], getpid());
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
        Ok(Self { child: Some(child), owner, _parent_thread: parent_thread })
    }

    pub fn stop(&mut self) -> Option<ExitStatus> {
        let mut child = self.child.take().filter(|_| self.owner == getpid())?;
        // The child has not been waited for, so the group is still its own.
        kill_process_group(Pid::from_child(&child), Signal::KILL).ok();
        child.wait().ok()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
