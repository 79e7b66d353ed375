//! Installs what the chores need: programs with the system's package manager, and the rest into
//! the user's cache folder.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, command};

pub fn cached(name: &str) -> Result<PathBuf> {
    let folder = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let folder = folder.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(folder.context("there is no cache folder; set XDG_CACHE_HOME")?.join(name))
}

/// Whether `--yes` was given.
pub static HAS_CONSENT: AtomicBool = AtomicBool::new(false);

/// Asks before an installation, if there is someone to ask who has not yet agreed.
pub fn consent(action: &str) -> Result<()> {
    if HAS_CONSENT.load(Ordering::Relaxed) || !io::stdin().is_terminal() {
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

/// The programs with which generated code is built for other machines, run there and read, and
/// with which the C library is used, each with its Debian package.
const PROGRAMS: &[(&str, &str)] = &[
    ("gcc", "gcc"),
    ("clang", "clang"),
    ("clang-22", "clang-22"),
    ("ld.lld-22", "lld-22"),
    ("qemu-hexagon", "qemu-user"),
    ("objdump", "binutils"),
    ("qemu-aarch64", "qemu-user"),
    ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross"),
    ("cmake", "cmake make"),
    ("pkg-config", "pkgconf"),
    ("arm-none-eabi-gcc", "gcc-arm-none-eabi libnewlib-arm-none-eabi"),
    ("qemu-system-arm", "qemu-system-arm"),
    ("qemu-system-riscv32", "qemu-system-misc"),
    ("g++", "g++"),
];

/// Installs the missing ones of those programs, and DLPack's header.
pub fn toolchains() -> Result<()> {
    let missing = PROGRAMS.iter().filter(|(program, _)| !exists(program));
    let dlpack = (!Path::new("/usr/include/dlpack/dlpack.h").exists()).then_some("libdlpack-dev");
    debian(&missing.map(|(_, packages)| *packages).chain(dlpack).collect::<Vec<_>>())
}

fn exists(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}

/// Installs Debian packages. It uses `sudo` only for someone who has agreed to that.
pub fn debian(packages: &[&str]) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let packages = packages.join(" ");
    ensure!(exists("apt-get"), "please install what Debian calls {packages}");
    let is_root = command("id", "-u").text()?.trim() == "0";
    ensure!(
        is_root || HAS_CONSENT.load(Ordering::Relaxed) || io::stdin().is_terminal(),
        "some packages are missing; install them as follows, or give --yes to have that done\n  \
         sudo apt-get update && sudo apt-get install --no-install-recommends {packages}"
    );
    consent(&format!("install {packages} with {}apt-get", if is_root { "" } else { "sudo " }))?;
    let apt = |arguments: &str| {
        let line = format!("DEBIAN_FRONTEND=noninteractive apt-get -qq {arguments}");
        command(if is_root { "env" } else { "sudo" }, &line).stdout(io::stderr()).run()
    };
    apt("update")?;
    apt(&format!("install --yes --no-install-recommends {packages}"))
}

/// A Python virtual environment with pinned packages.
pub struct Python {
    folder: PathBuf,
    pins: Vec<String>,
}

impl Python {
    /// ONNX, ONNX Runtime, TFLite Micro, LiteRT and the linters.
    pub fn for_tests() -> Result<Self> {
        Self::with("onnx-venv", "tools/requirements.txt", "1 GB")
    }

    /// The peers, and the libraries that export the benchmark's models.
    pub fn for_zoo() -> Result<Self> {
        Self::with("zoo-venv", "tools/requirements-zoo.txt", "7 GB, and 2 GB of models beside it")
    }

    /// Those, and Ray, and packages that are built on ONNX Runtime.
    pub fn for_ecosystem() -> Result<Self> {
        Self::with("zoo-venv", "tools/requirements-ecosystem.txt", "8 GB, and 2 GB of models beside it")
    }

    fn with(name: &str, requirements: &str, size: &str) -> Result<Self> {
        let pins = fs::read_to_string(requirements)?;
        let pins = pins.lines().filter(|line| line.contains("==")).map(str::to_owned).collect();
        let python = Self { folder: cached(name)?, pins };
        if !python.is_installed() {
            consent(&format!("install {requirements} (about {size}) into {}", python.folder.display()))?;
            let made = command("python3", "-m venv").arg(&python.folder).run();
            made.context("Python 3.11 or later is needed, with its venv module (Debian: python3-venv)")?;
            python
                .command("-m pip install --quiet --disable-pip-version-check -r")
                .arg(requirements)
                .run()?;
        }
        Ok(python)
    }

    fn is_installed(&self) -> bool {
        let Ok(installed) = self.command("-m pip freeze").text() else { return false };
        // A local version, as in `2.16.0+cpu`, meets a pin.
        let installed: Vec<_> = installed.lines().filter_map(|line| line.split('+').next()).collect();
        self.pins.iter().all(|pin| installed.contains(&pin.as_str()))
    }

    /// The interpreter.
    pub fn path(&self) -> PathBuf {
        self.folder.join("bin/python")
    }

    /// The interpreter with the words of `arguments`.
    pub fn command(&self, arguments: &str) -> Command {
        command(self.path(), arguments)
    }

    /// The folder of ONNX's own operator cases, as this environment's `onnx` defines them.
    pub fn onnx_cases(&self) -> Result<PathBuf> {
        let folder = cached("onnx-cases")?;
        if !fs::read_to_string(folder.join("version")).is_ok_and(|version| self.pins.contains(&version)) {
            self.command("tools/make_cases.py").arg(&folder).run()?;
        }
        Ok(folder)
    }
}
