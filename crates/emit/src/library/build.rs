//! Runs the compiler: on each unit with the target's flags, and then to link them.

use std::cmp::Reverse;
use std::num::NonZero;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::{fs, io, thread};

use precast_artifact::{Arch, Feature, Target};

use super::extensions::EXTENSIONS;
use crate::Error;
use crate::c::{Dialect, Family, Unit};
use crate::scratch::Scratch;
use crate::toolchain::Compiler;

/// Code that follows IEEE 754 to the letter, wraps its integers, and calls on no library.
const LANGUAGE_FLAGS: &str = "-std=gnu11 -ffreestanding -ffp-contract=off -fno-math-errno -fno-trapping-math \
    -fwrapv -fno-strict-aliasing -fPIC -fvisibility=hidden -fno-stack-protector -fno-ident -Wno-psabi -pipe";

/// How much of a failed compiler's output an error shows.
const LOG_LINES: usize = 20;

/// What compilers say when there is no room for their files.
const DISK_FULL: [&str; 4] =
    ["No space left on device", "no space on device", "not enough space on the disk", "Disk quota exceeded"];

/// One build, in its temporary folder.
pub struct Build<'a> {
    pub compiler: Compiler,
    /// What it builds for, which for portable code is not the target's architecture.
    pub arch: Arch,
    pub dialect: Dialect<'a>,
    pub folder: &'a Path,
    pub listener: Option<crate::Listener>,
}

impl Build<'_> {
    pub fn compile_all(&self, units: &[Unit], mut finished: impl FnMut(&Unit)) -> Result<(), Error> {
        // The longest go first, so that no core is left with one at the end.
        let mut queue: Vec<_> = units.iter().collect();
        queue.sort_by_key(|unit| Reverse(unit.source.text.len()));
        let (queue, next) = (&queue, &AtomicUsize::new(0));
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        thread::scope(|scope| {
            let (sender, results) = mpsc::channel();
            for sender in vec![sender; cores.min(queue.len())] {
                scope.spawn(move || {
                    while let Some(&unit) = queue.get(next.fetch_add(1, Ordering::Relaxed)) {
                        if sender.send(self.compile(unit).map(|()| unit)).is_err() {
                            break;
                        }
                    }
                });
            }
            results.into_iter().try_for_each(|result| result.map(&mut finished))
        })
    }

    pub fn compile(&self, unit: &Unit) -> Result<(), Error> {
        let Dialect { target, options, family } = self.dialect;
        let mut command = self.compiler.compiling();
        command.args(LANGUAGE_FLAGS.split_whitespace());
        // Such kernels are for tests, where building them takes far longer than running them.
        let is_for_tests = unit.kernels > 0 && (options.portable || options.sanitise);
        command.arg(if is_for_tests { "-O0" } else { "-O2" });
        if !options.portable {
            command.args(machine_flags(target));
        }
        command.args(convention_flags(self.arch));
        // A static library may go into a program that allows indirect jumps only to marked instructions.
        command.args(target.is_cpu().then_some("-fno-jump-tables"));
        command.arg(match family {
            // Short copy loops would become calls.
            Family::Gcc(_) => "-fno-tree-loop-distribute-patterns",
            // Schedules have already unrolled what should be.
            Family::Clang | Family::Any => "-fno-unroll-loops",
        });
        // On Arm, gcc would move a tile's loads far ahead of their uses, and spill its sums to make room.
        if matches!(family, Family::Gcc(_)) && self.dialect.arch() == Some(Arch::Aarch64) {
            command.arg("-fno-schedule-insns");
        }
        if options.debug {
            command.args(["-g1", &format!("-fdebug-prefix-map={}=.", self.folder.display())]);
            command.args(matches!(family, Family::Gcc(_)).then_some("-gno-record-gcc-switches"));
        } else {
            command.args(["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]);
        }
        if options.sanitise {
            command.args(["-fsanitize=address,undefined", "-fsanitize-undefined-trap-on-error"]);
        }
        self.run(command.args(["-c", &unit.source.name, "-o", &object_name(unit)]))
    }

    pub fn link(&self, units: &[Unit]) -> Result<Vec<u8>, Error> {
        let options = self.dialect.options;
        let symbols = if options.debug { "--build-id=sha1" } else { "--build-id=none -s" };
        let flags =
            symbols.split(' ').chain(["-znoexecstack"]).chain((!options.sanitise).then_some("-zdefs"));
        // Code and data must not share a page, and Arm's have up to 64 KiB.
        let flags = flags.chain((self.arch == Arch::Aarch64).then_some("-zmax-page-size=65536"));
        let mut command = self.compiler.linking(flags);
        command.args(["-o", "kernels.so"]);
        let objects: Vec<_> = units.iter().map(object_name).collect();
        self.log_link(Command::new(command.get_program()).args(command.get_args()).args(&objects));
        // Windows limits the length of a command line.
        fs::write(self.folder.join("objects"), objects.join("\n")).map_err(folder_error)?;
        self.run(command.arg("@objects"))?;
        fs::read(self.folder.join("kernels.so")).map_err(folder_error)
    }

    pub fn log_link(&self, command: &Command) {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        if let Some(listener) = &self.listener {
            listener.0(&format!("linking: {}", words.join(" ")));
        }
    }

    /// Runs the compiler, with all of its own files in the folder and its messages in English.
    pub fn run(&self, command: &mut Command) -> Result<(), Error> {
        command.current_dir(self.folder).stdin(Stdio::null());
        command.envs(["PWD", "TMPDIR", "TMP", "TEMP"].map(|name| (name, self.folder))).env("LC_ALL", "C");
        let program = self.compiler.program.clone();
        let output = match command.output() {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => output,
            Err(error) => return Err(Error::Unusable { program, reason: error.to_string() }),
        };
        let log = String::from_utf8_lossy(&output.stderr);
        if DISK_FULL.iter().any(|phrase| log.contains(phrase)) {
            return Err(Error::DiskFull { folder: Scratch::parent() });
        }
        let log = log.lines().take(LOG_LINES).collect::<Vec<_>>().join("\n");
        Err(Error::Failed { program, status: output.status.to_string(), log })
    }
}

pub fn object_name(unit: &Unit) -> String {
    unit.source.name.replace(".c", ".o")
}

/// What lets one library run under every operating system.
fn convention_flags(arch: Arch) -> Option<&'static str> {
    match arch {
        // Windows may overwrite what lies below the stack pointer.
        Arch::X86_64 => Some("-mno-red-zone"),
        // macOS, Windows and Android each keep something of their own in this register.
        Arch::Aarch64 => Some("-ffixed-x18"),
        Arch::Hexagon | Arch::Gpu | Arch::Microcontroller => None,
    }
}

fn machine_flags(target: &Target) -> Vec<String> {
    let extensions = EXTENSIONS.iter().filter(|extension| extension.is_in(target));
    let extensions: String = extensions.map(|extension| extension.flag).collect();
    let level = match target.arch {
        Arch::X86_64 if target.has(Feature::V4) => "-march=x86-64-v4 -mprefer-vector-width=512",
        Arch::X86_64 if target.has(Feature::V3) => "-march=x86-64-v3",
        Arch::X86_64 => "-march=x86-64",
        Arch::Aarch64 if extensions.is_empty() => "-march=armv8-a",
        Arch::Aarch64 => "-march=armv8.2-a",
        Arch::Hexagon => return hexagon_flags(target),
        Arch::Gpu | Arch::Microcontroller => return Vec::new(),
    };
    format!("{level}{extensions}").split(' ').map(String::from).collect()
}

/// The architecture, as compilers and the SDK spell it.
pub fn hexagon_version(target: &Target) -> &'static str {
    let levels = [(Feature::V73, "v73"), (Feature::V69, "v69"), (Feature::V68, "v68")];
    levels.into_iter().find(|&(feature, _)| target.has(feature)).map_or("v66", |(_, name)| name)
}

/// Schedules use no later HVX instruction than v66's, and the emulator has none.
pub fn hexagon_flags(target: &Target) -> Vec<String> {
    let vectors = ["-mhvx=v66", "-mhvx-length=128b", "-G0"];
    // That pass spends more packets on aligning vectors than unaligned loads cost.
    let passes = ["-mllvm", "-hexagon-vector-combine=false"];
    vectors
        .into_iter()
        .chain(passes)
        .map(String::from)
        .chain([format!("-m{}", hexagon_version(target))])
        .collect()
}

pub fn folder_error(cause: io::Error) -> Error {
    let folder = Scratch::parent();
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::DiskFull { folder },
        _ => Error::TemporaryFolder { folder, cause },
    }
}
