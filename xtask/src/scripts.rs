//! The chores that are written in Python. Each gets what it needs built and installed here.

use std::env;
use std::path::Path;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::setup::{self, Need};
use crate::{build, gpu_env};

/// What the benchmark's groups need, beyond Python's packages.
const GROUP_NEEDS: &[(&str, &[Need])] = &[
    ("arm", setup::TOOLCHAINS),
    ("arm", &[("llvm-mca-22", "llvm-22")]),
    ("compiling", &[("time", "time")]),
    ("gpu-kernels", &[CLBLAST]),
    ("gpu-products", &[CLBLAST]),
    ("hexagon", setup::TOOLCHAINS),
    ("language", &[("g++", "g++")]),
    ("microcontrollers", setup::TOOLCHAINS),
    ("perplexity", &[("g++", "g++")]),
    ("remote", &[("ps", "procps")]),
];
const CLBLAST: Need = ("/usr/share/doc/libclblast1", "libclblast1");

/// The Python package's tests make network namespaces.
pub const NAMESPACES: Need = ("ip", "iproute2");

fn has_option(words: &[String], option: &str) -> bool {
    words.iter().any(|word| word.starts_with(option))
}

pub fn bench(sh: &Shell, words: &[String]) -> Result<()> {
    let wants =
        |group| words.iter().any(|word| [group, "all"].contains(&word.trim_start_matches("--group=")));
    let (python, programs) = (setup::ZOO.python(sh)?, build::release(sh, &["precast-cli", "bench-worker"])?);
    for (_, needs) in GROUP_NEEDS.iter().filter(|(group, _)| wants(group)) {
        setup::debian(sh, needs)?;
    }
    sh.set_var("PYTHONPATH", "tools");
    if ["python", "language", "perplexity"].into_iter().any(wants) {
        build::provide_python_package(sh, &build::release(sh, &["precast-python"])?)?;
    }
    if wants("tflite") {
        sh.set_var("PRECAST_TEST_PYTHON", setup::TESTS.python(sh)?);
    }
    if wants("ptxas") {
        sh.set_var("PRECAST_TEST_CUDA_BIN", gpu_env::cuda_toolkit(sh)?.join("bin"));
    }
    let uses_gpus = ["gpu-products", "gpu-kernels", "gpu-models", "ocloc"].into_iter().any(wants);
    let drivers =
        if uses_gpus && !has_option(words, "--device") { gpu_env::install(sh)? } else { Vec::new() };
    let bench = cmd!(sh, "{python} -m bench --programs {programs} {words...}").envs(drivers);
    // NumPy's own threads would spin beside the engines.
    Ok(bench.env("OPENBLAS_NUM_THREADS", "1").run()?)
}

pub fn card(sh: &Shell, words: &[String]) -> Result<()> {
    setup::tests(sh)?;
    setup::debian(sh, &[("zstd", "zstd")])?;
    if words.iter().any(|word| word.starts_with("ptxas")) {
        sh.set_var("PRECAST_TEST_CUDA_BIN", gpu_env::cuda_toolkit(sh)?.join("bin"));
    }
    let (python, folder, from) = (setup::ZOO.python(sh)?, build::folder("card")?, env::current_dir()?);
    let card = cmd!(sh, "{python} -m card --kit {folder} --build --from {from} {words...}");
    Ok(card.env("PYTHONPATH", sh.current_dir().join("tools")).run()?)
}

pub fn models<'a>(sh: &'a Shell, words: &[String]) -> Result<Cmd<'a>> {
    let python = if has_option(words, "--folder") { setup::TESTS } else { setup::ZOO }.python(sh)?;
    let (precast, from) = (build::release(sh, &["precast-cli"])?.join("precast"), env::current_dir()?);
    Ok(cmd!(sh, "{python} tools/check_models.py --precast {precast} --from {from} {words...}"))
}

/// Runs the Python package's tests that have these marks, with the module that was built in `folder`.
pub fn pytest(sh: &Shell, python: &Path, folder: &Path, marks: &str, words: &[String]) -> Result<()> {
    setup::debian(sh, &[NAMESPACES])?;
    build::provide_python_package(sh, folder)?;
    Ok(cmd!(sh, "{python} -m pytest --quiet -m {marks} {words...}").run()?)
}

pub fn ecosystem(sh: &Shell, words: &[String]) -> Result<()> {
    pytest(sh, &setup::ECOSYSTEM.python(sh)?, &build::release(sh, &["precast-python"])?, "ecosystem", words)
}

pub fn dist(sh: &Shell, words: &[String]) -> Result<()> {
    setup::debian(sh, if cfg!(windows) { &[setup::CMAKE] } else { &[setup::CMAKE, setup::PKG_CONFIG] })?;
    let python = setup::DIST.python(sh)?;
    Ok(cmd!(sh, "{python} -m packages {words...}").env("PYTHONPATH", sh.current_dir().join("tools")).run()?)
}
