//! The Python package: building it in place, and its tests.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::measure::release;
use crate::setup::{self, Python};
use crate::shell::{Run, cargo, root, target_folder};

const SOURCES: &str = "crates/python/python";

/// Puts the extension module that was built in `folder` beside the package's sources, and lets
/// `command` import that package and the tools.
pub fn provide<'a>(folder: &Path, command: &'a mut Command) -> Result<&'a mut Command> {
    let module = Path::new(SOURCES).join("precast/_native.abi3.so");
    // A process may have the old file mapped.
    fs::remove_file(&module).ok();
    fs::copy(folder.join("lib_native.so"), module).context("cannot copy the extension module")?;
    Ok(command.env("PYTHONPATH", env::join_paths([SOURCES, "tools"].map(|path| root().join(path)))?))
}

fn pytest(python: &Python, folder: &Path, marks: &str, arguments: &[String]) -> Result<()> {
    // The tests make network namespaces.
    setup::debian(if Command::new("ip").arg("-V").output().is_ok() { &[] } else { &["iproute2"] })?;
    provide(folder, &mut python.command("-m pytest --quiet -m"))?.arg(marks).args(arguments).run()
}

/// Runs the package's part of `cargo xtask test`.
pub fn test(python: &Python) -> Result<()> {
    // With these targets the crates have the features that they were just tested with, and are not built again.
    cargo("build --workspace --lib --tests").run()?;
    pytest(python, &target_folder()?.join("debug"), "not ecosystem", &[])
}

/// Runs the tests that are too large for `cargo xtask test`, on a release build.
pub fn ecosystem(arguments: &[String]) -> Result<()> {
    pytest(&Python::for_ecosystem()?, &release("--package precast-python")?, "ecosystem", arguments)
}

pub fn installs(ways: &[String]) -> Result<()> {
    Python::for_tests()?.command("tools/installs.py").args(ways).run()
}
