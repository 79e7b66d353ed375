//! Many more seeded graphs than the tests have time for.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{gpu_env, setup};

#[derive(clap::Args)]
pub struct Args {
    /// The seed of the first graph
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many graphs to check
    #[arg(long, default_value_t = 100_000)]
    count: u64,
    /// A copy of the compiler's test binary to run, so that the sources can change meanwhile
    #[arg(long)]
    binary: Option<PathBuf>,
}

/// How each 10,000 seeds are divided: a target, its number of seeds, and whether its kernels are
/// optimised as users' are. That takes seven times as long, and a GPU's driver always does it.
const SLICES: [(&str, u64, bool); 24] = [
    ("x86-64-v4+vnni", 1400, false),
    ("x86-64-v4", 500, false),
    ("x86-64-v3+avxvnni", 300, false),
    ("x86-64-v3", 1400, false),
    ("x86-64", 1200, false),
    ("aarch64", 200, false),
    ("aarch64+dotprod", 250, false),
    ("aarch64+dotprod+i8mm+bf16", 250, false),
    ("c99", 1400, false),
    ("cortex-m4", 700, false),
    ("cortex-m55", 800, false),
    ("portable-hexagon-v68", 1000, false),
    ("x86-64-v4+vnni", 40, true),
    ("x86-64-v3", 40, true),
    ("x86-64", 20, true),
    ("aarch64+dotprod", 10, true),
    ("aarch64+dotprod+i8mm+bf16", 10, true),
    ("spirv", 60, true),
    ("opencl", 40, true),
    ("opencl+units=132", 40, true),
    ("cuda-sm75", 75, true),
    ("cuda-sm80", 75, true),
    ("cuda-sm90", 150, true),
    ("hexagon-v66", 40, true),
];

/// Runs each slice in a process of its own, and goes on after one has failed or crashed.
pub fn check(sh: &Shell, Args { first, count, binary }: Args) -> Result<()> {
    setup::debian(sh, setup::TOOLCHAINS)?;
    let drivers = gpu_env::install(sh)?;
    let (mut next, end, mut failed) = (0, first.saturating_add(count), Vec::new());
    for &(target, length, is_optimised) in SLICES.iter().cycle() {
        let seeds = next.max(first)..end.min(next + length);
        next += length;
        if seeds.start >= end {
            break;
        } else if seeds.is_empty() {
            continue;
        }
        let tests = match &binary {
            Some(binary) => sh.cmd(binary),
            // A debug build, for its checks of overflow.
            None => cmd!(
                sh,
                "cargo test --config profile.test.opt-level=2 -p precast-compiler --test compiler --"
            ),
        };
        let tests = (tests.args(["graphs::on_a_chosen_machine", "--nocapture"]).envs(drivers.clone()))
            .envs([("PRECAST_TEST_TARGET", target), ("PRECAST_TEST_SEEDS", &format!("{seeds:?}"))])
            .envs((!is_optimised).then(|| ("PRECAST_CC", sh.current_dir().join("tools/unoptimised-cc"))));
        eprintln!("seeds {seeds:?} on {target}");
        if tests.run().is_err() {
            failed.push(format!("PRECAST_TEST_TARGET={target} PRECAST_TEST_SEEDS={seeds:?}"));
        }
    }
    ensure!(failed.is_empty(), "these slices failed:\n{}", failed.join("\n"));
    Ok(())
}
