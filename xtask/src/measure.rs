//! Measurements of a release build. The scripts in `tools/` take them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::gpu_env::GpuEnv;
use crate::package;
use crate::setup::{self, Python};
use crate::shell::{Run, cargo, target_folder};

/// Builds the programs that are measured, and gives their folder.
pub fn release(packages: &str) -> Result<PathBuf> {
    cargo(&format!("build --release {packages}")).run()?;
    Ok(target_folder()?.join("release"))
}

pub fn bench(arguments: &[String]) -> Result<()> {
    let python = Python::for_zoo()?;
    let programs = release("--package precast-cli --package bench-worker")?;
    let mut bench = python.command("-m bench --programs");
    bench.arg(programs).args(arguments).env("PYTHONPATH", "tools");
    let wants =
        |group| arguments.iter().any(|word| [group, "all"].contains(&word.trim_start_matches("--group=")));
    if wants("microcontrollers") {
        setup::toolchains()?;
    }
    if wants("tflite") {
        bench.env("PRECAST_TEST_PYTHON", Python::for_tests()?.path());
    }
    if wants("python") {
        package::provide(&release("--package precast-python")?, &mut bench)?;
    }
    if ["gpu-products", "gpu-kernels", "gpu-models"].into_iter().any(wants) {
        let has_clblast = Path::new("/usr/share/doc/libclblast1").exists();
        setup::debian(if has_clblast { &[] } else { &["libclblast1"] })?;
        if !arguments.iter().any(|word| word.starts_with("--device")) {
            GpuEnv::install()?.apply(&mut bench)?;
        }
    }
    // NumPy's own threads would spin beside the engines.
    bench.env("OPENBLAS_NUM_THREADS", "1").run()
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
