//! A running `precast serve`, with its keys and its log in a sandbox.

use std::fs;
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::Arc;

use precast_device::{Buffer, Device, DeviceError, Driver, OpenOptions, Scope, StreamMode};
use precast_remote::RemoteDriver;

use crate::sandbox::{Sandbox, eventually};

pub struct Server {
    pub sandbox: Sandbox,
    pub process: Process,
    /// `HOST:PORT`.
    pub address: String,
}

/// A child that does not outlive its test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub fn signal(process: u32, signal: i32) {
    // SAFETY: this call has no conditions.
    assert_eq!(unsafe { libc::kill(process as i32, signal) }, 0);
}

/// Sends bytes to a device and has them back.
pub fn echo(device: &dyn Device, bytes: &[u8]) -> Result<Vec<u8>, DeviceError> {
    let (buffer, mut back) = (device.allocate(bytes.len(), 64, Scope::Device)?, vec![0; bytes.len()]);
    let mut stream = device.stream(StreamMode::Eager)?;
    // SAFETY: the three are of one length, and the borrows outlast the wait.
    unsafe {
        stream.copy(&Buffer::borrowed(bytes), &buffer);
        stream.copy(&buffer, &Buffer::borrowed_mut(&mut back));
    }
    stream.wait().map(|()| back)
}

impl Server {
    pub fn start(options: &str) -> Self {
        Self::start_with("", options)
    }

    /// `prefix` is what `env` is given before the command: variables, or an emulator.
    pub fn start_with(prefix: &str, options: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.ok("precast keys keys");
        Self::start_in(sandbox, prefix, options)
    }

    /// `sandbox` has the keys already.
    pub fn start_in(sandbox: Sandbox, prefix: &str, options: &str) -> Self {
        let line =
            format!("exec env {prefix} precast serve --keys keys --listen 127.0.0.1:0 {options} 2>log");
        let mut process = Process(sandbox.shell(&line).stdout(Stdio::piped()).spawn().unwrap());
        let announcement = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { sandbox, process, address: announcement.strip_prefix("listening on ").unwrap().to_owned() }
    }

    /// The options that run a command on its CPU.
    pub fn flags(&self) -> String {
        format!("--device remote://{}/cpu --keys keys", self.address)
    }

    /// A new connection to a device at `address`, which is its own or a relay's.
    pub fn open_at(&self, address: &str, device: &str, keys: &str) -> Result<Arc<dyn Device>, DeviceError> {
        let options = OpenOptions { threads: NonZeroUsize::new(2), keys: Some(self.sandbox.path(keys)) };
        RemoteDriver.open(&format!("remote://{address}/{device}"), &options)
    }

    pub fn cpu(&self) -> Arc<dyn Device> {
        self.open_at(&self.address, "cpu", "keys").unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8(self.sandbox.read("log")).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, phrase: &str) {
        eventually(|| self.log().contains(phrase), || format!("no {phrase:?} in the log:\n{}", self.log()));
    }

    /// The processes that it has started and that are still there, if only to be reaped.
    pub fn workers(&self) -> Vec<u32> {
        let log = self.log();
        let started =
            log.lines().filter_map(|line| line.split_once("connected, to process ")?.1.parse().ok());
        started.filter(|process| Path::new(&format!("/proc/{process}")).exists()).collect()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.process.0.id())).unwrap().count()
    }

    /// The files in its cache of code and weights.
    pub fn stored(&self) -> Vec<std::path::PathBuf> {
        let entries = fs::read_dir(self.sandbox.path("cache/served")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    /// Checks that nothing is left of the clients so far, and that a new one is served.
    #[track_caller]
    pub fn assert_carries_on(&self) {
        eventually(|| self.workers().is_empty(), || format!("a worker is left:\n{}", self.log()));
        assert_eq!(echo(&*self.cpu(), b"still there").unwrap(), b"still there");
    }
}
