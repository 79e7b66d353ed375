//! Windows has no `fork`, and so no such children.

use std::io;
use std::process::ExitStatus;
pub use std::process::exit;

pub fn generation() -> u32 {
    0
}

pub enum Child {}

pub unsafe fn fork() -> io::Result<Option<Child>> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "Windows has no fork"))
}

impl Child {
    pub fn id(&self) -> i32 {
        match *self {}
    }

    pub fn kill(&self) {
        match *self {}
    }

    pub fn reap(&self) -> Option<ExitStatus> {
        match *self {}
    }
}
