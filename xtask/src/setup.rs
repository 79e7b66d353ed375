//! Installs what the chores need: programs with the system's package manager, and the rest into
//! the user's cache folder.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use xshell::{Shell, cmd};

pub fn cached(name: &str) -> Result<PathBuf> {
    Ok(etcetera::base_strategy::Xdg::new()?.cache_dir().join(name))
}

/// Whether `--yes` was given.
pub static HAS_CONSENT: AtomicBool = AtomicBool::new(false);

/// Whether there is someone to ask who has not yet agreed.
pub fn asks_first() -> bool {
    !HAS_CONSENT.load(Ordering::Relaxed) && io::stdin().is_terminal()
}

/// Asks before an installation, if there is someone to ask.
pub fn consent(action: &str) -> Result<()> {
    if !asks_first() {
        eprintln!("Going to {action}.");
        return Ok(());
    }
    eprint!("May I {action}? [Y/n] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let agreed = !answer.is_empty() && ["", "y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    ensure!(agreed, "nothing was installed");
    Ok(())
}

/// A program or an absolute path, and the Debian packages that bring it.
pub type Need = (&'static str, &'static str);

pub const CMAKE: Need = ("cmake", "cmake make");
pub const PKG_CONFIG: Need = ("pkg-config", "pkgconf");

/// What generated code is built with for other machines, run with there and read with, and what the C
/// library is used with.
pub const TOOLCHAINS: &[Need] = &[
    ("gcc", "gcc"),
    ("clang", "clang"),
    ("clang-22", "clang-22"),
    ("ld.lld-22", "lld-22"),
    ("qemu-hexagon", "qemu-user"),
    ("gdb", "gdb"),
    ("objdump", "binutils"),
    QEMU_AARCH64,
    GCC_AARCH64,
    CMAKE,
    PKG_CONFIG,
    ("arm-none-eabi-gcc", "gcc-arm-none-eabi libnewlib-arm-none-eabi"),
    ("qemu-system-arm", "qemu-system-arm"),
    ("qemu-system-riscv32", "qemu-system-misc"),
    ("tcc", "tcc"),
    ("arduino-builder", "arduino-builder"),
    ("g++", "g++"),
    ("/usr/include/dlpack/dlpack.h", "libdlpack-dev"),
];

pub const QEMU_AARCH64: Need = ("qemu-aarch64", "qemu-user");
pub const GCC_AARCH64: Need = ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross");
pub const MINGW: Need = ("x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64-win32");

fn exists(sh: &Shell, name: &str) -> bool {
    match Path::new(name).is_absolute() {
        true => sh.path_exists(name),
        false => cmd!(sh, "{name} --version").ignore_status().output().is_ok(),
    }
}

/// Installs what is missing of `needs`. It uses `sudo` only for someone who has agreed to that.
pub fn debian(sh: &Shell, needs: &[Need]) -> Result<()> {
    let missing = needs.iter().filter(|(name, _)| !exists(sh, name));
    let packages: Vec<_> = missing.flat_map(|(_, packages)| packages.split(' ')).collect();
    if packages.is_empty() {
        return Ok(());
    }
    let names = packages.join(" ");
    ensure!(exists(sh, "apt-get"), "please install what Debian calls {names}");
    let is_root = cmd!(sh, "id -u").read()? == "0";
    ensure!(
        is_root || HAS_CONSENT.load(Ordering::Relaxed) || io::stdin().is_terminal(),
        "some packages are missing; install them as follows, or give --yes to have that done\n  \
         sudo apt-get update && sudo apt-get install --no-install-recommends {names}"
    );
    consent(&format!("install {names} with {}apt-get", if is_root { "" } else { "sudo " }))?;
    let as_root = if is_root { "env" } else { "sudo" };
    // The standard output of `gpu-env` is for a shell to read.
    let apt = || cmd!(sh, "{as_root} DEBIAN_FRONTEND=noninteractive apt-get -qq").ignore_stdout();
    apt().arg("update").run()?;
    Ok(apt().args(["install", "--yes", "--no-install-recommends"]).args(packages).run()?)
}

/// Installs what the prefix called `name` lacks of conda-forge's `packages`, each `NAME=VERSION`, and gives it.
pub fn conda(sh: &Shell, name: &str, packages: &[impl AsRef<str>], flags: &[&str]) -> Result<PathBuf> {
    let prefix = cached(name)?;
    let records = sh.read_dir(prefix.join("conda-meta")).unwrap_or_default();
    let is_installed = |package: &str| {
        let start = package.replace('=', "-");
        records.iter().filter_map(|record| record.file_name()?.to_str()).any(|name| name.starts_with(&start))
    };
    let missing: Vec<_> =
        packages.iter().map(AsRef::as_ref).filter(|package| !is_installed(package)).collect();
    if !missing.is_empty() {
        consent(&format!("install {} from conda-forge into {}", missing.join(" "), prefix.display()))?;
        let verb = if records.is_empty() { "create" } else { "install" };
        let install = cmd!(sh, "micromamba {verb} --yes --quiet --channel conda-forge --prefix {prefix}");
        let installed = install.args(flags).args(missing).ignore_stdout().run();
        installed.context("conda-forge's packages are installed with micromamba")?;
    }
    Ok(prefix)
}

/// A Python virtual environment with pinned packages.
pub struct Environment {
    name: &'static str,
    requirements: &'static str,
    size: &'static str,
}

/// ONNX, ONNX Runtime, TFLite Micro, LiteRT and the linters.
pub const TESTS: Environment =
    Environment { name: "onnx-venv", requirements: "tools/requirements.txt", size: "1 GB" };

/// NVIDIA's compilers and headers, which need no card.
pub const CUDA: Environment =
    Environment { name: "cuda-venv", requirements: "tools/requirements-cuda.txt", size: "300 MB" };

/// What builds and checks the packages of a release.
pub const DIST: Environment =
    Environment { name: "dist-venv", requirements: "tools/requirements-dist.txt", size: "500 MB" };

/// The peers, and the libraries that export the benchmark's models.
pub const ZOO: Environment = Environment {
    name: "zoo-venv",
    requirements: "tools/requirements-zoo.txt",
    size: "7 GB, and 2 GB of models beside it",
};

/// Those, and Ray, and packages that are built on ONNX Runtime.
pub const ECOSYSTEM: Environment = Environment {
    requirements: "tools/requirements-ecosystem.txt",
    size: "8 GB, and 2 GB of models beside it",
    ..ZOO
};

impl Environment {
    /// Its interpreter, once every package is installed.
    pub fn python(self, sh: &Shell) -> Result<PathBuf> {
        let (Self { requirements, size, .. }, folder) = (&self, cached(self.name)?);
        let (system_python, python) = match cfg!(windows) {
            true => ("python", folder.join("Scripts/python.exe")),
            false => ("python3", folder.join("bin/python")),
        };
        let installed = cmd!(sh, "{python} -m pip freeze --all").read().unwrap_or_default();
        // A local version, as in `2.16.0+cpu`, meets a pin.
        let is_met = |pin| installed.lines().any(|line| line.split('+').next() == Some(pin));
        if !sh.read_file(requirements)?.lines().filter(|line| line.contains("==")).all(is_met) {
            consent(&format!("install {requirements} (about {size}) into {}", folder.display()))?;
            let made = cmd!(sh, "{system_python} -m venv {folder}").run();
            made.context("Python 3.11 or later is needed, with its venv module (Debian: python3-venv)")?;
            cmd!(sh, "{python} -m pip install --quiet --disable-pip-version-check -r {requirements}")
                .run()?;
        }
        Ok(python)
    }
}

/// Installs what the ignored tests need, and tells later commands where it is. Gives the tests' Python.
pub fn tests(sh: &Shell) -> Result<PathBuf> {
    let (python, cases, pins) = (TESTS.python(sh)?, cached("onnx-cases")?, sh.read_file(TESTS.requirements)?);
    debian(sh, TOOLCHAINS)?;
    let is_pinned =
        sh.read_file(cases.join("version")).is_ok_and(|version| pins.lines().any(|pin| pin == version));
    if !is_pinned || sh.read_file(cases.join("script")).ok() != Some(sh.read_file("tools/make_cases.py")?) {
        cmd!(sh, "{python} tools/make_cases.py {cases}").run()?;
    }
    sh.set_var("PRECAST_TEST_PYTHON", &python);
    sh.set_var("PRECAST_TEST_CASES", cases);
    Ok(python)
}

/// The tests with this in their names read the public TFLite models, which the user provides.
pub const PUBLIC_MODELS: &str = "public_models";

/// The test runner's options for all the tests that can run.
pub fn runnable_tests(sh: &Shell) -> &'static [&'static str] {
    if has_public_models(sh) {
        &["--include-ignored"]
    } else {
        &["--include-ignored", "--skip", PUBLIC_MODELS]
    }
}

pub fn has_public_models(sh: &Shell) -> bool {
    sh.var_os("PRECAST_TEST_TFLITE_MODELS").is_some()
}
