//! Starts the server, and talks to it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use precast_artifact::{Arch, KERNEL_ABI_HEADER, Target};
use tempfile::TempDir;

/// What the server can be asked, in the order in which it numbers them.
enum Request {
    Allocate,
    Write,
    Read,
    Dispatch,
}

/// The last buffer that the server has, which no program reaches.
const SCRATCH: usize = (1 << 16) - 1;

/// A process that has loaded one library.
pub struct Harness {
    server: Child,
    folder: TempDir,
}

/// One run of a kernel over a grid.
pub struct Call<'a> {
    /// The kernel's name.
    pub entry_point: &'a str,
    /// The numbers of its buffers.
    pub bindings: &'a [usize],
    /// Its scalars.
    pub scalars: &'a [i64],
    /// The number of workgroups in x, y and z.
    pub grid: [i64; 3],
    /// The scratch memory of a workgroup.
    pub scratch_bytes: usize,
}

impl Harness {
    /// Loads a library of code for `arch`, under QEMU if that is not this machine's.
    pub fn start(library: &[u8], arch: Arch, sanitised: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("kernels.so", library),
            ("server.c", include_bytes!("server.c")),
            ("precast_kernel.h", KERNEL_ABI_HEADER.as_bytes()),
        ];
        files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        let (cc, emulator) = match arch {
            _ if arch == Target::host().arch => ("cc", ""),
            Arch::Aarch64 => ("aarch64-linux-gnu-gcc", "qemu-aarch64 -L /usr/aarch64-linux-gnu"),
            Arch::X86_64 => ("x86_64-linux-gnu-gcc", "qemu-x86_64 -L /usr/x86_64-linux-gnu"),
            other => panic!("the harness does not emulate {other}"),
        };
        let start = |line: String| {
            let words: Vec<_> = line.split_whitespace().collect();
            let mut command = Command::new(words[0]);
            command
                .args(&words[1..])
                .current_dir(&folder)
                .env("ASAN_OPTIONS", "detect_leaks=0:handle_sigill=1");
            let log = File::create(folder.path().join("log")).unwrap();
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().expect(&line)
        };
        let sanitiser = if sanitised { "-fsanitize=address" } else { "" };
        let built = start(format!("{cc} {sanitiser} server.c -o server -ldl")).wait().unwrap();
        assert!(built.success(), "{}", fs::read_to_string(folder.path().join("log")).unwrap());
        Self { server: start(format!("{emulator} ./server")), folder }
    }

    /// Gives a buffer new memory, with every bit set.
    pub fn allocate(&mut self, buffer: usize, bytes: usize) {
        self.exchange("an allocation", &[Request::Allocate as usize, buffer, 0, bytes], &[], 0);
    }

    /// Changes part of a buffer.
    pub fn write(&mut self, buffer: usize, offset: usize, data: &[u8]) {
        self.exchange("a write", &[Request::Write as usize, buffer, offset, data.len()], data, 0);
    }

    /// Part of a buffer.
    pub fn read(&mut self, buffer: usize, offset: usize, bytes: usize) -> Vec<u8> {
        self.exchange("a read", &[Request::Read as usize, buffer, offset, bytes], &[], bytes)
    }

    /// Runs a kernel, and says whether it recorded a fault.
    pub fn dispatch(&mut self, call: &Call) -> bool {
        self.allocate(SCRATCH, call.scratch_bytes.next_multiple_of(64));
        let name = call.entry_point;
        let head = [Request::Dispatch as usize, name.len(), call.scalars.len(), call.bindings.len(), SCRATCH];
        let numbers: Vec<_> = call.grid.iter().chain(call.scalars).map(|&number| number as usize).collect();
        self.exchange(name, &[&head, &numbers[..], call.bindings].concat(), name.as_bytes(), 1) != [0]
    }

    fn exchange(&mut self, what: &str, words: &[usize], data: &[u8], answer_bytes: usize) -> Vec<u8> {
        let words: Vec<_> = words.iter().flat_map(|&word| (word as u64).to_le_bytes()).collect();
        let mut answer = vec![0; answer_bytes];
        let sent = self.server.stdin.as_mut().unwrap().write_all(&[&words, data].concat());
        if sent.and_then(|()| self.server.stdout.as_mut().unwrap().read_exact(&mut answer)).is_err() {
            let status = self.server.wait().unwrap();
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
            panic!("the harness ended ({status}) during {what}\n{log}");
        }
        answer
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        // Waiting closes the server's input, at which it ends.
        let _ = self.server.wait();
    }
}
