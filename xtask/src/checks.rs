//! The tests and lints that a change must pass.

use anyhow::Result;

use crate::gpu_env::GpuEnv;
use crate::setup::{self, Python};
use crate::shell::{Run, cargo};
use crate::{device, package};

/// Tests that need Python or ONNX's cases are marked `#[ignore]`, so that a plain `cargo test`
/// needs neither. They find both through the environment, which also tells the compiler's tests to
/// run their kernels again under the sanitisers and on aarch64.
pub fn test() -> Result<()> {
    let python = Python::for_tests()?;
    setup::toolchains()?;
    let drivers = GpuEnv::install()?;
    let rust = drivers
        .apply(&mut cargo("test --workspace --no-fail-fast -- --include-ignored"))?
        .env("PRECAST_TEST_HARNESS", "1")
        .env("PRECAST_TEST_PYTHON", python.path())
        .env("PRECAST_TEST_CASES", python.onnx_cases()?)
        .run();
    let gpus = device::check_gpus_quickly(&python, &drivers).and(device::check_gpu_races());
    let hexagon = device::check_hexagon_quickly(&python);
    package::test(&python).and(rust).and(gpus).and(hexagon)
}

pub fn lint() -> Result<()> {
    let python = Python::for_tests()?;
    cargo("fmt --all --check").run()?;
    cargo("clippy --workspace --all-targets -- --deny warnings").run()?;
    cargo("clippy --package precast --no-default-features -- --deny warnings").run()?;
    cargo("clippy --package precast-cli --package precast-capi --no-default-features -- --deny warnings")
        .run()?;
    python.command("-m ruff format --check --quiet").run()?;
    python.command("-m ruff check --quiet").run()?;
    python.command("-m mypy").run()
}
