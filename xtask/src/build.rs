//! Builds what the chores run.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// The folder of a profile. This program is `debug/xtask` beside it, wherever cargo builds.
pub fn folder(profile: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("cannot find the target folder")?.join(profile))
}

/// Builds packages as they are released, and gives the folder of their programs.
pub fn release(sh: &Shell, packages: &[&str]) -> Result<PathBuf> {
    let packages = packages.iter().map(|name| format!("--package={name}"));
    cmd!(sh, "cargo build --release {packages...}").run()?;
    folder("release")
}

/// Puts the extension module that was built in `folder` beside the Python package's sources, and lets
/// later commands import that package and the tools.
pub fn provide_python_package(sh: &Shell, folder: &Path) -> Result<()> {
    let [sources, tools] = ["crates/python/python", "tools"].map(|path| sh.current_dir().join(path));
    let module = sources.join("precast/_native.abi3.so");
    // A process may have the old file mapped.
    sh.remove_path(&module)?;
    sh.copy_file(folder.join("lib_native.so"), module)?;
    sh.set_var("PYTHONPATH", env::join_paths([sources, tools])?);
    Ok(())
}
