//! Checks precast for other operating systems and architectures, from x86-64 Linux.

mod emulated;
mod rust;
mod type_checked;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use self::emulated::{Extent, QEMU, WINE};
use self::rust::Rust;
use self::type_checked::Part;
use crate::setup::Need;

#[derive(clap::Args)]
pub struct Args {
    /// The systems to check; by default, all
    systems: Vec<System>,
    /// Check only the share that `test` and `lint` do
    #[arg(long)]
    quick: bool,
    /// Of the tests that run under an emulator, run only those of tools/hosts that match
    #[arg(short, value_name = "WORDS", conflicts_with = "quick")]
    keywords: Option<String>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum System {
    /// Run on aarch64 Linux, under QEMU
    Aarch64,
    /// Run on Windows, under Wine
    Windows,
    /// Type-check for Windows with MSVC
    Msvc,
    /// Type-check for macOS, and link for its Arm machines
    Macos,
    /// Type-check the runtime for Android
    Android,
    /// Type-check the runtime for iOS
    Ios,
}

impl System {
    fn check_quickly(self, sh: &Shell) -> Result<()> {
        match self {
            Self::Aarch64 => QEMU.check(sh, Extent::Runtime),
            Self::Windows => WINE.check(sh, Extent::Runtime),
            Self::Macos => type_checked::clippy(sh, "aarch64-apple-darwin", Part::Runtime),
            Self::Android => type_checked::clippy(sh, "aarch64-linux-android", Part::Runtime),
            Self::Msvc | Self::Ios => Ok(()),
        }
    }

    fn check(self, sh: &Shell, keywords: Option<&str>) -> Result<()> {
        let extent = keywords.map_or(Extent::Everything, Extent::Matching);
        let phone = |target| {
            [Part::Runtime, Part::Accelerators]
                .into_iter()
                .try_for_each(|part| type_checked::clippy(sh, target, part))
        };
        match self {
            Self::Aarch64 => QEMU.check(sh, extent),
            Self::Windows => WINE.check(sh, extent),
            Self::Msvc => {
                type_checked::clippy(sh, "x86_64-pc-windows-msvc", Part::Products)?;
                type_checked::clippy(sh, "aarch64-pc-windows-msvc", Part::Runtime)
            }
            Self::Macos => {
                type_checked::clippy(sh, "x86_64-apple-darwin", Part::Products)?;
                type_checked::clippy(sh, "aarch64-apple-darwin", Part::Products)?;
                type_checked::link_for_macos(sh, "aarch64-apple-darwin")
            }
            Self::Android => phone("aarch64-linux-android"),
            Self::Ios => phone("aarch64-apple-ios"),
        }
    }
}

/// The whole chore. One system's failure does not keep the others from being checked.
pub fn check(sh: &Shell, Args { systems, quick, keywords }: Args) -> Result<()> {
    let systems = if systems.is_empty() { System::value_variants() } else { &systems };
    if systems.iter().any(|system| matches!(system, System::Aarch64 | System::Windows)) {
        cmd!(sh, "cargo build --package precast-cli").run()?;
    }
    check_each(systems, |system| match quick {
        true => system.check_quickly(sh),
        false => system.check(sh, keywords.as_deref()),
    })
}

/// Half of the share of `cargo xtask test`, which has built the command for this machine.
pub fn test_aarch64(sh: &Shell) -> Result<()> {
    System::Aarch64.check_quickly(sh)
}

/// The other half.
pub fn test_windows(sh: &Shell) -> Result<()> {
    System::Windows.check_quickly(sh)
}

/// The share of `cargo xtask lint`.
pub fn lint(sh: &Shell) -> Result<()> {
    check_each(&[System::Macos, System::Android], |system| system.check_quickly(sh))
}

/// What `cargo xtask test` needs of Debian.
pub const DEBIAN: &[Need] = WINE.debian;

/// Installs the rest of what it needs, for a caller that has something else to do meanwhile.
pub fn install_for_test(sh: &Shell) -> Result<()> {
    [QEMU, WINE].iter().try_for_each(|emulator| emulator.install(&sh.clone()).map(drop))
}

/// The same for [`lint`].
pub fn install_for_lint(sh: &Shell) -> Result<()> {
    ["aarch64-apple-darwin", "aarch64-linux-android"]
        .into_iter()
        .try_for_each(|target| Rust::install(sh, target).map(drop))
}

fn check_each(systems: &[System], check: impl Fn(System) -> Result<()>) -> Result<()> {
    let failures: Vec<_> = systems
        .iter()
        .filter_map(|&system| check(system).err().map(|error| format!("{system:?}: {error:#}")))
        .collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
