//! What it takes to run a program under one of QEMU's user-mode emulators, which exist only for Linux.

#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "emulation/linux.rs")]
#[cfg_attr(not(any(target_os = "linux", target_os = "android")), path = "emulation/elsewhere.rs")]
mod system;

use std::fs::File;
use std::io;
use std::process::{Command, ExitStatus};

use crate::sockets::LocalStream;

/// Whether this system has such emulators. Where it does not, all else here fails.
pub const IS_SUPPORTED: bool = cfg!(any(target_os = "linux", target_os = "android"));

/// A file that is only in memory, and has no name.
pub fn memory_file() -> io::Result<File> {
    system::memory_file()
}

/// The number that `file` has in a process that inherits it.
pub fn descriptor(file: &File) -> io::Result<u32> {
    system::descriptor(file)
}

/// A process that cannot outlive this value or this process, and dumps no core.
pub struct Process(system::Process);

impl Process {
    /// Starts `emulator`, with a path to `program` as its last argument, `socket` as its input and output,
    /// and `shared` open in it.
    pub fn start(emulator: Command, program: &File, socket: LocalStream, shared: &File) -> io::Result<Self> {
        system::Process::start(emulator, program, socket, shared).map(Self)
    }

    /// Ends it and whatever it has started, and says how it ended.
    pub fn stop(mut self) -> Option<ExitStatus> {
        self.0.stop()
    }
}
