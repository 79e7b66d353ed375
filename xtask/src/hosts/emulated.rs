//! The systems whose programs run here: aarch64 Linux under QEMU, and Windows under Wine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::rust::{PRODUCTS, Rust};
use crate::build;
use crate::setup::{self, Need};

/// The crates whose tests need no compiler but C's.
const RUNTIME_SIDE: [&str; 8] = [
    "precast-os",
    "precast-access",
    "precast-tensor",
    "precast-artifact",
    "precast-cache",
    "precast-device",
    "precast-cpu",
    "precast-runtime",
];

/// The real models that the whole chore runs.
const ZOO: [&str; 5] = ["resnet18", "mobilenetv2", "mobilenetv2-int8", "minilm", "minilm-int8"];

/// Python and its packages. Later ones call functions that Wine 8 lacks.
const PYTHON: (&str, [&str; 2]) = ("3.11", ["numpy==1.26.4", "ml_dtypes==0.5.1"]);

#[derive(Clone, Copy, PartialEq)]
pub enum Extent<'a> {
    /// The runtime's tests but for the slow ones, and a C program that runs an artifact.
    Runtime,
    /// All the runtime's tests, and all of `tools/hosts`.
    Everything,
    /// Some of `tools/hosts`.
    Matching(&'a str),
}

pub struct Emulator {
    target: &'static str,
    pub debian: &'static [Need],
    /// What runs the target's programs.
    runner: &'static str,
    /// What builds them from C.
    gcc: &'static str,
    /// Installs what is its own, and sets its variables in the shell.
    prepare: fn(&Shell) -> Result<()>,
    /// Starts what must stay up while its programs run.
    start: fn(&Shell) -> Result<Option<WineServer<'_>>>,
    /// Its name on conda-forge and on PyPI.
    platform: (&'static str, &'static str),
    /// Tests that the emulator itself cannot run.
    unsupported: &'static [&'static str],
    /// Tests that take it long, which only the whole chore runs.
    slow: &'static [&'static str],
    /// A setting of the emulator's, under which the runtime's tests run. The whole chore runs them without it too.
    stricter: Option<(&'static str, &'static str)>,
}

pub const QEMU: Emulator = Emulator {
    target: "aarch64-unknown-linux-gnu",
    debian: &[setup::QEMU_AARCH64, setup::GCC_AARCH64],
    runner: setup::QEMU_AARCH64.0,
    gcc: setup::GCC_AARCH64.0,
    prepare: prepare_qemu,
    start: |_| Ok(None),
    platform: ("linux-aarch64", "manylinux2014_aarch64"),
    // QEMU 7.2 aborts when the child of a fork starts a thread.
    unsupported: &["the_child_of_a_fork_has_workers_of_its_own"],
    slow: &[
        "the_cpu_conforms",
        "simplifying_and_printing",
        "no_buffer_is_overwritten",
        "never_panics",
        "a_changed_byte",
        "nonsense_under",
    ],
    // As Apple's machines and recent Android phones have.
    stricter: Some(("QEMU_PAGESIZE", "16384")),
};

pub const WINE: Emulator = Emulator {
    target: "x86_64-pc-windows-gnu",
    debian: &[("/usr/bin/wine", "wine wine64"), setup::MINGW],
    runner: "wine",
    gcc: setup::MINGW.0,
    prepare: prepare_wine,
    start: |sh| WineServer::start(sh).map(Some),
    platform: ("win-64", "win_amd64"),
    // loom unwinds stacks of its own making, which fails under Wine.
    unsupported: &["interleavings"],
    slow: &["simplifying_and_printing"],
    stricter: None,
};

impl Emulator {
    /// Installs what [`Extent::Runtime`] needs, and sets the shell's variables for the target.
    pub fn install(&self, sh: &Shell) -> Result<Rust> {
        setup::debian(sh, self.debian)?;
        (self.prepare)(sh)?;
        let rust = Rust::install(sh, self.target)?;
        sh.set_var(rust.setting("RUNNER"), self.runner);
        sh.set_var(rust.setting("LINKER"), self.gcc);
        Ok(rust)
    }

    pub fn check(&self, sh: &Shell, extent: Extent) -> Result<()> {
        let sh = &sh.clone();
        let rust = &self.install(sh)?;
        let _server = (self.start)(sh)?;
        self.run(sh, rust, extent)
    }

    fn run(&self, sh: &Shell, rust: &Rust, extent: Extent) -> Result<()> {
        match extent {
            Extent::Runtime => {
                let _setting = self.stricter.map(|(name, value)| sh.push_env(name, value));
                self.test_runtime(sh, rust, self.slow)?;
                self.pytest(sh, rust, "example_in_c")
            }
            Extent::Everything => {
                let stricter = self.stricter.map_or(Ok(()), |_| self.run(sh, rust, Extent::Runtime));
                stricter.and(self.test_runtime(sh, rust, &[])).and(self.run(sh, rust, Extent::Matching("")))
            }
            Extent::Matching(keywords) => {
                let zoo_python = setup::ZOO.python(sh)?;
                cmd!(sh, "{zoo_python} tools/make_zoo.py {ZOO...}").run()?;
                sh.set_var("PRECAST_TEST_THEIR_PYTHON", self.install_python(sh)?);
                rust.cargo(sh, "build")?.args(PRODUCTS).run()?;
                self.pytest(sh, rust, keywords)
            }
        }
    }

    /// Also builds the C library for the CPU alone, which beside the tests shares every crate with them.
    fn test_runtime(&self, sh: &Shell, rust: &Rust, skipped: &[&str]) -> Result<()> {
        let cargo = |verb| -> Result<_> {
            let packages = RUNTIME_SIDE.map(|name| format!("--package={name}"));
            Ok(rust.cargo(sh, verb)?.args(packages).args(["--no-default-features", "--lib"]))
        };
        // Naming any test gives the dependencies the features that they have in the tests.
        cargo("build")?.args(["--package=precast-capi", "--test=cpu"]).run()?;
        let skips = self.unsupported.iter().chain(skipped).flat_map(|name| ["--skip", name]);
        Ok(cargo("test")?.args(["--tests", "--quiet", "--no-fail-fast", "--"]).args(skips).run()?)
    }

    fn pytest(&self, sh: &Shell, rust: &Rust, keywords: &str) -> Result<()> {
        // Wine has no sticky bit, so under it precast does not trust what is in /tmp.
        let (temporary, python) = (rust.built()?.with_file_name("pytest"), setup::TESTS.python(sh)?);
        let pytest =
            cmd!(sh, "{python} -m pytest --quiet -rP tools/hosts -k {keywords} --basetemp {temporary}");
        Ok(pytest
            .envs([("PRECAST_TEST_RUNNER", self.runner), ("PRECAST_TEST_THEIR_GCC", self.gcc)])
            .env("PRECAST_TEST_THEIR_BUILD", rust.built()?)
            .env("PRECAST_TEST_ZOO", ZOO.join(" "))
            .env("PRECAST_TEST_OUR_BUILD", build::folder("debug")?)
            .run()?)
    }

    /// The prefix of a CPython for the target, with the package's dependencies in its folder `wheels`.
    fn install_python(&self, sh: &Shell) -> Result<PathBuf> {
        let ((conda, pypi), (version, pins)) = (self.platform, PYTHON);
        let packages = [format!("python={version}")];
        let prefix = setup::conda(sh, &format!("cross-python-{conda}"), &packages, &["--platform", conda])?;
        unpack_wheels(sh, &prefix.join("wheels"), pypi, &pins)?;
        Ok(prefix)
    }
}

fn prepare_qemu(sh: &Shell) -> Result<()> {
    sh.set_var("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu");
    // With larger pages than its host's, QEMU 7.2 crashes any Rust program that prints a backtrace.
    sh.set_var("RUST_BACKTRACE", "0");
    sh.set_var("PRECAST_TEST_CC", QEMU.gcc);
    sh.set_var("PRECAST_TEST_LD", "aarch64-linux-gnu-ld");
    Ok(())
}

/// Makes a Windows whose only C compiler is Zig.
fn prepare_wine(sh: &Shell) -> Result<()> {
    let prefix = setup::cached("cross-wine")?;
    sh.set_var("WINEPREFIX", &prefix);
    sh.set_var("WINEDEBUG", "-all");
    // It is not to download .NET or a browser, add to the desktop's menus, or wait in a debugger after a crash.
    sh.set_var("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=");
    let (library, gcc) = (prefix.join("drive_c/windows/system32/bcryptprimitives.dll"), WINE.gcc);
    if !library.exists() {
        setup::consent(&format!("make a Wine prefix (about 700 MB) in {}", prefix.display()))?;
        cmd!(sh, "wine wineboot --init").run()?;
    }
    // A later Wine has its own.
    if !library.exists() {
        cmd!(sh, "{gcc} -shared tools/hosts/bcryptprimitives.c -o {library}").run()?;
    }

    let pins = sh.read_file("tools/requirements.txt")?;
    let pin = pins.lines().find(|pin| pin.starts_with("ziglang==")).context("ziglang is not pinned")?;
    unpack_wheels(sh, &prefix.join("drive_c/zig"), WINE.platform.1, &[pin])?;
    sh.set_var("WINEPATH", r"C:\zig\ziglang");
    // `zig cc` locks its cache in a way that Wine 8 lacks.
    sh.set_var("PRECAST_TEST_CC", r"zig clang --target=x86_64-linux -isystem C:\zig\ziglang\lib\include");
    sh.set_var("PRECAST_TEST_LD", "zig ld.lld");
    Ok(())
}

/// Left to itself, Wine's server stops after each program, and one that starts just then fails.
struct WineServer<'a>(&'a Shell);

impl<'a> WineServer<'a> {
    fn start(sh: &'a Shell) -> Result<Self> {
        drop(Self(sh));
        // Wine's services outlive the program that starts them, and would hold a test's pipes open.
        // If this process is killed, the server stops after half an hour.
        for command in [cmd!(sh, "wineserver --persistent=1800"), cmd!(sh, "wine wineboot")] {
            command.ignore_stdout().ignore_stderr().run()?;
        }
        Ok(Self(sh))
    }
}

impl Drop for WineServer<'_> {
    fn drop(&mut self) {
        for action in ["--kill", "--wait"] {
            cmd!(self.0, "wineserver {action}").quiet().run().ok();
        }
    }
}

/// Puts another platform's wheels from PyPI into a folder, unless it has them.
fn unpack_wheels(sh: &Shell, folder: &Path, platform: &str, pins: &[&str]) -> Result<()> {
    if pins.iter().all(|pin| folder.join(pin.replace("==", "-") + ".dist-info").exists()) {
        return Ok(());
    }
    setup::consent(&format!("install {} for {platform} into {}", pins.join(" "), folder.display()))?;
    sh.remove_path(folder)?;
    let (python, version) = (setup::TESTS.python(sh)?, PYTHON.0);
    let pip =
        cmd!(sh, "{python} -m pip install --quiet --disable-pip-version-check --target {folder} {pins...}");
    Ok(pip.args(["--no-deps", "--no-compile", "--platform", platform, "--python-version", version]).run()?)
}
