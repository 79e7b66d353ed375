//! Measurements of a release build. The scripts in `tools/` take them.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::setup::Python;
use crate::shell::{Run, cargo};

/// Builds the programs that are measured, and gives their folder.
fn release(packages: &str) -> Result<PathBuf> {
    cargo(&format!("build --release {packages}")).run()?;
    // This program is `debug/xtask` in the target folder, wherever that is.
    let program = std::env::current_exe()?;
    Ok(program.ancestors().nth(2).context("cannot find the target folder")?.join("release"))
}

pub fn bench(arguments: &[String]) -> Result<()> {
    let python = Python::for_zoo()?;
    let programs = release("--package precast-cli --package bench-worker")?;
    python
        .command("-m bench --programs")
        .arg(programs)
        .args(arguments)
        .env("PYTHONPATH", "tools")
        // NumPy's own threads would spin beside the engines.
        .env("OPENBLAS_NUM_THREADS", "1")
        .run()
}

pub fn models(names: &[String]) -> Result<()> {
    let python = Python::for_zoo()?;
    let precast = release("--package precast-cli")?.join("precast");
    python.command("tools/public_models.py").arg(precast).args(names).run()
}

pub fn scale() -> Result<()> {
    let python = Python::for_tests()?;
    python.command("tools/scale.py").arg(release("--package precast-cli")?.join("precast")).run()
}
