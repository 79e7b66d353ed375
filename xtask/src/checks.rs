//! The tests and lints that a change must pass.

use std::{panic, thread};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup::{self, PUBLIC_MODELS};
use crate::{build, device, gpu_env, hosts, scripts};

/// Tests that need Python or ONNX's cases are marked `#[ignore]`, so that a plain `cargo test` needs
/// neither. `PRECAST_TEST_HARNESS` tells the compiler's tests to run their kernels again under the
/// sanitisers and on aarch64.
pub fn test(sh: &Shell) -> Result<()> {
    let install = || {
        let needs =
            [setup::TOOLCHAINS, gpu_env::DEBIAN, hosts::DEBIAN, &[device::OCLGRIND, scripts::NAMESPACES]];
        setup::debian(sh, &needs.concat())?;
        let installed = (setup::tests(sh)?, gpu_env::install_without_building(sh)?);
        hosts::install_for_test(sh).map(|()| installed)
    };
    // Beside the tests, the test drivers and the extension module have the same features, and share every crate.
    let build = |sh: &Shell| Ok(cmd!(sh, "cargo build --workspace --lib --tests").run()?);
    let (python, drivers) = install_and(sh, install, build)?;

    let runnable = setup::runnable_tests(sh);
    let rust = cmd!(sh, "cargo test --workspace --no-fail-fast -- {runnable...}");
    let rust = rust.envs(drivers.clone()).env("PRECAST_TEST_HARNESS", "1").run();
    let package = || {
        let pytest = |marks| scripts::pytest(sh, &python, &build::folder("debug")?, marks, &[]);
        let on_the_cpu = pytest("not ecosystem and not cuda");
        let _drivers: Vec<_> = drivers.iter().map(|(name, value)| sh.push_env(name, value)).collect();
        on_the_cpu.and(pytest("cuda and not card"))
    };
    let devices = |sh: &Shell| device::check_gpu_races(sh).and(device::check_quickly(sh, &drivers));
    // Each of those keeps about one core busy.
    let (package, devices) = side_by_side(sh, package, devices);
    let (aarch64, windows) = side_by_side(sh, || hosts::test_aarch64(sh), hosts::test_windows);
    if !setup::has_public_models(sh) {
        eprintln!("PRECAST_TEST_TFLITE_MODELS is not set, so these tests were skipped:");
        cmd!(sh, "cargo test --workspace --test cli --test tflite {PUBLIC_MODELS}").run()?;
    }
    package.and(rust.map_err(Into::into)).and(devices).and(aarch64).and(windows)
}

pub fn lint(sh: &Shell) -> Result<()> {
    let install = || hosts::install_for_lint(sh).and_then(|()| setup::TESTS.python(sh));
    let python = install_and(sh, install, lint_rust)?;
    hosts::lint(sh)?;
    let actionlint =
        setup::conda(sh, "cross-rust", &["actionlint=1.7.12"], &["--no-deps"])?.join("bin/actionlint");
    cmd!(sh, "{actionlint} .github/workflows/release.yml").run()?;
    cmd!(sh, "{python} -m ruff format --check --quiet").run()?;
    cmd!(sh, "{python} -m ruff check --quiet").run()?;
    Ok(cmd!(sh, "{python} -m mypy").run()?)
}

fn lint_rust(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --workspace --all-targets -- --deny warnings").run()?;
    cmd!(sh, "cargo clippy -p precast --no-default-features -- --deny warnings").run()?;
    Ok(cmd!(sh, "cargo clippy -p precast-cli -p precast-capi --no-default-features -- --deny warnings")
        .run()?)
}

/// Installing uses one core at most, so `work` goes on meanwhile, unless its output could hide a question.
fn install_and<T>(
    sh: &Shell,
    install: impl FnOnce() -> Result<T>,
    work: impl FnOnce(&Shell) -> Result<()> + Send,
) -> Result<T> {
    if setup::asks_first() {
        return install().and_then(|installed| work(sh).map(|()| installed));
    }
    let (installed, worked) = side_by_side(sh, install, work);
    installed.and_then(|installed| worked.map(|()| installed))
}

/// Runs both at once. The second has a thread of its own, and a copy of the shell.
fn side_by_side<A, B: Send>(
    sh: &Shell,
    first: impl FnOnce() -> A,
    second: impl FnOnce(&Shell) -> B + Send,
) -> (A, B) {
    let copy = sh.clone();
    thread::scope(|scope| {
        let second = scope.spawn(move || second(&copy));
        (first(), second.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}
