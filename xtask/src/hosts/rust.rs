//! A Rust toolchain for other targets, apart from the user's own.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::{build, setup};

const VERSION: &str = "1.93.1";

/// conda-forge has no standard library for these, so cargo builds one.
const WITHOUT_STD: [&str; 2] = ["x86_64-pc-windows-gnu", "aarch64-pc-windows-msvc"];

/// The command, the C library and the extension module.
pub const PRODUCTS: [&str; 3] =
    ["--package=precast-cli", "--package=precast-capi", "--package=precast-python"];

/// The toolchain, set to one target.
pub struct Rust {
    pub target: &'static str,
    prefix: PathBuf,
}

impl Rust {
    pub fn install(sh: &Shell, target: &'static str) -> Result<Self> {
        let library =
            if WITHOUT_STD.contains(&target) { "rust-src".into() } else { format!("rust-std-{target}") };
        let packages = ["rust", "rust-std-x86_64-unknown-linux-gnu", &library];
        let packages = packages.map(|name| format!("{name}={VERSION}"));
        // Its dependencies are a second gcc.
        Ok(Self { target, prefix: setup::conda(sh, "cross-rust", &packages, &["--no-deps"])? })
    }

    pub fn cargo<'a>(&self, sh: &'a Shell, verb: &str) -> Result<Cmd<'a>> {
        let (bin, target, path) =
            (self.prefix.join("bin"), self.target, sh.var_os("PATH").unwrap_or_default());
        let build_std = WITHOUT_STD.contains(&target).then_some("-Zbuild-std");
        Ok(cmd!(sh, "{bin}/cargo {verb} {build_std...} --target {target}")
            .env("PATH", env::join_paths([bin].into_iter().chain(env::split_paths(&path)))?)
            .env("CARGO_TARGET_DIR", build::folder("hosts")?)
            // Only `-Zbuild-std` needs this, but the macros that all targets share are rebuilt when it changes.
            .env("RUSTC_BOOTSTRAP", "1"))
    }

    /// The name of cargo's variable for one of this target's settings.
    pub fn setting(&self, name: &str) -> String {
        format!("CARGO_TARGET_{}_{name}", self.target.to_uppercase().replace('-', "_"))
    }

    /// The folder of the programs and libraries that it builds.
    pub fn built(&self) -> Result<PathBuf> {
        Ok(build::folder("hosts")?.join(self.target).join("debug"))
    }
}
