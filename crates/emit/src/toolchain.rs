//! Finds C compilers, and learns which kind each is.

mod zig;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs, iter};

use precast_artifact::Arch;
use precast_os::code::LOADS_ELF;
use precast_os::programs::{self, on_path};

use self::zig::is_zig;
use crate::Error;
use crate::c::Family;

/// See [`Toolchain::keep_in_reserve`].
static RESERVE: OnceLock<PathBuf> = OnceLock::new();

/// A compiler that is no longer than this is a script, or some other wrapper.
const MOST_SCRIPT_BYTES: u64 = 64 << 10;

/// The first that knows all the Hexagon targets.
const LEAST_HEXAGON_CLANG: u32 = 16;

/// The C compiler that builds kernels.
#[derive(Clone, Debug)]
pub struct Toolchain {
    compiler: Compiler,
    /// Whether the user chose it, so that no other may stand in for it.
    named: bool,
    /// The linker for Hexagon, in place of the usual one.
    pub linker: Option<PathBuf>,
    /// Who hears each command that links.
    pub listener: Option<Listener>,
}

/// Who is told lines of text.
#[derive(Clone)]
pub struct Listener(pub std::sync::Arc<dyn Fn(&str) + Send + Sync>);

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Listener")
    }
}

/// One compiler, ready to run.
#[derive(Clone, Debug)]
pub(crate) struct Compiler {
    pub program: PathBuf,
    pub family: Family,
    /// What makes the program compile C, if it does more than that.
    subcommand: Vec<OsString>,
    /// What makes it build for another architecture or system than its own.
    pub cross_flags: Vec<String>,
    /// The architecture that it builds ELF for, with no flag.
    arch: Option<Arch>,
    version: String,
    /// All that it predefines, which shows its release and many of its defaults.
    macros: String,
    major: u32,
}

impl Toolchain {
    /// The compiler `cc`, else the one that `PRECAST_CC` names, else the first usable one on the PATH.
    pub fn find(cc: Option<&Path>) -> Result<Self, Error> {
        let from_environment =
            || env::var_os("PRECAST_CC").filter(|name| !name.is_empty()).map(PathBuf::from);
        if let Some(program) = cc.map(Path::to_owned).or_else(from_environment) {
            return Ok(Self {
                compiler: Compiler::probe(&program)?,
                named: true,
                linker: None,
                listener: None,
            });
        }
        let mut first_error = None;
        let own = ["gcc", "cc"].into_iter().filter_map(on_path);
        // Elsewhere the system's own compiler seldom builds ELF, and on macOS it may only offer to install one.
        let programs: Box<dyn Iterator<Item = PathBuf>> = match LOADS_ELF {
            true => Box::new(own.chain(cross_compilers())),
            false => Box::new(cross_compilers().chain(own)),
        };
        for program in programs {
            match Compiler::probe(&program) {
                Ok(compiler) => return Ok(Self { compiler, named: false, linker: None, listener: None }),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or(Error::NoCompiler))
    }

    /// Names a compiler that was installed with precast, for the builds that none on the PATH can do.
    pub fn keep_in_reserve(program: PathBuf) {
        RESERVE.get_or_init(|| program);
    }

    /// The compiler's name and version, which the bytes of a library depend on.
    pub fn version(&self) -> &str {
        &self.compiler.version
    }

    /// What tells the compiler that would build for `arch` from any other, wherever it is installed.
    pub fn identity(&self, arch: Arch) -> Result<impl std::hash::Hash + use<>, Error> {
        let Compiler { program, cross_flags, macros, .. } = self.compiler_for(arch)?;
        let length = fs::metadata(&program).map_or(0, |file| file.len());
        // A script may add flags that no macro shows.
        let script = (length <= MOST_SCRIPT_BYTES).then(|| fs::read(&program).ok());
        Ok((macros, cross_flags, length, script))
    }

    /// This compiler if it can build for `arch`, and else a cross compiler from the PATH.
    pub(crate) fn compiler_for(&self, arch: Arch) -> Result<Compiler, Error> {
        if arch == Arch::Hexagon {
            return self.compiler_for_hexagon();
        }
        let name = arch_name(arch);
        let others = iter::once(format!("{name}-linux-gnu-gcc")).filter_map(on_path).chain(cross_compilers());
        let others = others.filter(|_| !self.named).filter_map(|program| Compiler::probe(&program).ok());
        [self.compiler.clone()]
            .into_iter()
            .chain(others)
            .find_map(|compiler| compiler.aimed_at(arch))
            .ok_or_else(|| Error::NoCrossCompiler { program: self.compiler.program.clone(), arch: name })
    }

    /// The newest clang, unless the user has named one.
    fn compiler_for_hexagon(&self) -> Result<Compiler, Error> {
        let others = newest("clang").chain(zigs()).filter(|_| !self.named);
        let mut all =
            others.filter_map(|program| Compiler::probe(&program).ok()).chain([self.compiler.clone()]);
        let clang = all.find(|compiler| {
            let is_apples = compiler.macros.contains("__apple_build_version__");
            compiler.family == Family::Clang && compiler.major >= LEAST_HEXAGON_CLANG && !is_apples
        });
        let clang = clang.ok_or_else(|| Error::NoHexagonCompiler {
            program: self.compiler.program.clone(),
            least: LEAST_HEXAGON_CLANG,
        })?;
        Ok(Compiler { cross_flags: vec!["--target=hexagon-unknown-linux-musl".into()], ..clang })
    }
}

impl Compiler {
    /// Asks a program for its predefined macros.
    fn probe(program: &Path) -> Result<Self, Error> {
        let unusable = |reason: String| Error::Unusable { program: program.to_owned(), reason };
        // Builds run in another folder, where a relative path would mean something else.
        let program = match program.components().count() {
            1 => on_path(program).ok_or_else(|| unusable("it is not on the PATH".into()))?,
            _ => std::path::absolute(programs::at(program).as_deref().unwrap_or(program))
                .map_err(|error| unusable(error.to_string()))?,
        };
        let subcommand = match is_zig(&program) {
            true => zig::clang_arguments(&program)
                .ok_or_else(|| unusable("`zig env` does not say where its headers are".into()))?,
            false => Vec::new(),
        };
        let output = programs::command(&program)
            .args(&subcommand)
            .args(["-dM", "-E", "-x", "c", "-"])
            .stdin(Stdio::null())
            .output()
            .map_err(|error| unusable(error.to_string()))?;
        let macros = String::from_utf8_lossy(&output.stdout);
        let defined = |name: &str| {
            macros
                .lines()
                .find_map(|line| line.strip_prefix("#define ")?.strip_prefix(name)?.strip_prefix(' '))
        };
        let major = |name| defined(name).and_then(|number| number.trim().parse::<u32>().ok());
        let (family, name, major) = match (major("__clang_major__"), major("__GNUC__")) {
            (Some(major @ 12..), _) => (Family::Clang, "clang", major),
            (Some(old), _) => return Err(unusable(format!("clang {old} is too old"))),
            (None, Some(major @ 11..)) => (Family::Gcc(major), "gcc", major),
            (None, Some(old)) => return Err(unusable(format!("gcc {old} is too old"))),
            (None, None) => return Err(unusable("it does not answer as gcc or clang does".into())),
        };
        let builds_elf = defined("__ELF__").is_some();
        if !builds_elf && family != Family::Clang {
            return Err(Error::NoElf { program, reason: "this gcc builds only for its own system" });
        } else if !builds_elf && !has_lld(&program) {
            return Err(Error::NoElf { program, reason: "this clang has no `ld.lld` to link that" });
        }
        // Zig is always told its target, so that it gives the same bytes on every system.
        let arch = [Arch::X86_64, Arch::Aarch64]
            .into_iter()
            .filter(|_| builds_elf && !is_zig(&program))
            .find(|&arch| defined(&format!("__{}__", arch_name(arch))).is_some());
        let version = format!("{name} {}", defined("__VERSION__").unwrap_or_default().trim_matches('"'));
        Ok(Self {
            program,
            family,
            subcommand,
            cross_flags: Vec::new(),
            arch,
            version,
            macros: macros.into_owned(),
            major,
        })
    }

    /// The start of a command that compiles C.
    pub fn compiling(&self) -> Command {
        let mut command = programs::command(&self.program);
        command.args(&self.subcommand).args(&self.cross_flags);
        command
    }

    /// The start of a command that links a shared library and no other, with the linker's own `flags`.
    pub fn linking<'a>(&self, flags: impl Iterator<Item = &'a str>) -> Command {
        let mut command = programs::command(&self.program);
        match is_zig(&self.program) {
            true => command.arg("ld.lld").args(flags),
            false => command.args(&self.cross_flags).args(flags.map(|flag| format!("-Wl,{flag}"))),
        };
        command.args(["-shared", "-nostdlib"]);
        command
    }

    /// The start of a command that runs the lld inside it, if it has one.
    pub fn own_lld(&self) -> Option<Command> {
        let mut command = programs::command(&self.program);
        command.arg("ld.lld");
        is_zig(&self.program).then_some(command)
    }

    /// This compiler set up to build for `arch`, if it can. One gcc has one architecture.
    fn aimed_at(mut self, arch: Arch) -> Option<Self> {
        if self.arch == Some(arch) {
            return Some(self);
        }
        (self.family == Family::Clang).then_some(())?;
        let triple = format!("{}-linux-gnu", arch_name(arch));
        self.cross_flags.push(format!("--target={triple}"));
        if !is_zig(&self.program) && on_path(format!("{triple}-ld")).is_none() {
            has_lld(&self.program).then_some(())?;
            self.cross_flags.push("-fuse-ld=lld".into());
        }
        Some(self)
    }
}

/// The compilers at hand that may build for any architecture, in the order in which to try them.
fn cross_compilers() -> impl Iterator<Item = PathBuf> {
    let clangs = iter::once("clang").filter_map(on_path).chain(newest("clang"));
    let (first, last) = if LOADS_ELF { (None, Some(zigs())) } else { (Some(zigs()), None) };
    first.into_iter().flatten().chain(clangs).chain(last.into_iter().flatten())
}

/// Zig from the PATH, and then the compiler in reserve, which in the Python package is Zig too.
fn zigs() -> impl Iterator<Item = PathBuf> {
    iter::once("zig").filter_map(on_path).chain(RESERVE.get().cloned())
}

/// Whether a clang can link with lld. It gives the path of a program that it finds, and else only its name.
fn has_lld(clang: &Path) -> bool {
    let ask = || programs::command(clang).arg("-print-prog-name=ld.lld").stdin(Stdio::null()).output();
    is_zig(clang)
        || ask().is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_absolute())
}

fn arch_name(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "x86_64",
        Arch::Aarch64 => "aarch64",
        Arch::Gpu => "spir64",
        Arch::Hexagon => "hexagon",
        Arch::Microcontroller => "arm",
    }
}

/// Each `name-N` on the PATH from the newest, as Debian installs LLVM's programs, and then `name`.
pub fn newest(name: &str) -> impl Iterator<Item = PathBuf> {
    let numbered = (LEAST_HEXAGON_CLANG..=40).rev().map(move |major| format!("{name}-{major}"));
    numbered.chain([name.to_owned()]).filter_map(on_path)
}
