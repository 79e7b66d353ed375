//! The tests and lints that a change must pass.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup::{self, PUBLIC_MODELS};
use crate::{build, device, gpu_env, scripts};

/// Tests that need Python or ONNX's cases are marked `#[ignore]`, so that a plain `cargo test` needs
/// neither. `PRECAST_TEST_HARNESS` tells the compiler's tests to run their kernels again under the
/// sanitisers and on aarch64.
pub fn test(sh: &Shell) -> Result<()> {
    let (python, drivers, runnable) = (setup::tests(sh)?, gpu_env::install(sh)?, setup::runnable_tests(sh));
    let rust = cmd!(sh, "cargo test --workspace --no-fail-fast -- {runnable...}");
    let rust = rust.envs(drivers.clone()).env("PRECAST_TEST_HARNESS", "1").run();
    let devices = device::check_quickly(sh, &drivers).and(device::check_gpu_races(sh));
    // With these targets the crates have the features that they were just tested with, and are not built again.
    cmd!(sh, "cargo build --workspace --lib --tests").run()?;
    let package = scripts::pytest(sh, &python, &build::folder("debug")?, "not ecosystem and not cuda", &[]);
    let package = package.and({
        let _drivers: Vec<_> = drivers.iter().map(|(name, value)| sh.push_env(name, value)).collect();
        scripts::pytest(sh, &python, &build::folder("debug")?, "cuda and not card", &[])
    });
    if !setup::has_public_models(sh) {
        eprintln!("PRECAST_TEST_TFLITE_MODELS is not set, so these tests were skipped:");
        cmd!(sh, "cargo test --workspace --test cli --test tflite {PUBLIC_MODELS}").run()?;
    }
    package.and(rust.map_err(Into::into)).and(devices)
}

pub fn lint(sh: &Shell) -> Result<()> {
    let python = setup::TESTS.python(sh)?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --workspace --all-targets -- --deny warnings").run()?;
    cmd!(sh, "cargo clippy -p precast --no-default-features -- --deny warnings").run()?;
    cmd!(sh, "cargo clippy -p precast-cli -p precast-capi --no-default-features -- --deny warnings").run()?;
    cmd!(sh, "{python} -m ruff format --check --quiet").run()?;
    cmd!(sh, "{python} -m ruff check --quiet").run()?;
    Ok(cmd!(sh, "{python} -m mypy").run()?)
}
