//! The systems that have no user-mode emulators.

use std::fs::File;
use std::io::{self, ErrorKind::Unsupported};
use std::process::{Command, ExitStatus};

use crate::sockets::LocalStream;

pub fn memory_file() -> io::Result<File> {
    Err(Unsupported.into())
}

pub fn descriptor(_: &File) -> io::Result<u32> {
    Err(Unsupported.into())
}

pub enum Process {}

impl Process {
    pub fn start(_: Command, _: &File, _: LocalStream, _: &File) -> io::Result<Self> {
        Err(Unsupported.into())
    }

    pub fn stop(&mut self) -> Option<ExitStatus> {
        match *self {}
    }
}
