//! The project's own chores, as `cargo xtask CHORE`.

mod build;
mod checks;
mod device;
mod gpu_env;
mod graphs;
mod hosts;
mod scripts;
mod setup;

use std::path::Path;
use std::sync::atomic::Ordering;

use clap::Parser;
use xshell::Shell;

/// The project's own chores. On a terminal they ask before they install what is missing.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Args {
    /// Install what is missing without asking, with `sudo apt-get` if need be
    #[arg(short, long, global = true)]
    yes: bool,
    #[command(subcommand)]
    chore: Chore,
}

#[derive(clap::Subcommand)]
enum Chore {
    /// Run every test
    Test,
    /// Check the format, lints and types of all Rust and Python
    Lint,
    /// Measure precast beside its peers, building the models that are missing
    Bench(Script),
    /// Run the zoo, the public models or a folder of yours, and compare the outputs with a peer's
    Models(Script),
    /// Run ONNX's cases, the TFLite cases, the schedules' tests and the zoo on a device
    Device(device::Args),
    /// Run the suites on an NVIDIA card and measure it beside PyTorch, or pack all that for another machine
    Card(Script),
    /// Check many seeded graphs, spread over every target
    Graphs(graphs::Args),
    /// Run on aarch64 Linux under QEMU and on Windows under Wine, and type-check for macOS and phones
    Hosts(hosts::Args),
    /// Test the Python package with Ray, PyTorch, packages built on ONNX Runtime, and large models
    Ecosystem(Script),
    /// Build the packages of a release for this system, and install and try each one
    Dist(Script),
    /// Install CPU drivers for the GPU devices, and print the `export` lines that bring them into use
    GpuEnv,
}

// The arguments of a chore that is written in Python, and answers `--help` itself.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Script {
    #[arg(allow_hyphen_values = true)]
    words: Vec<String>,
}

fn main() -> anyhow::Result<()> {
    let (Args { yes, chore }, sh) = (Args::parse(), &Shell::new()?);
    setup::HAS_CONSENT.store(yes, Ordering::Relaxed);
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the repository"));
    match chore {
        Chore::Test => checks::test(sh),
        Chore::Lint => checks::lint(sh),
        Chore::Bench(Script { words }) => scripts::bench(sh, &words),
        Chore::Models(Script { words }) => Ok(scripts::models(sh, &words)?.run()?),
        Chore::Device(args) => device::check(sh, args),
        Chore::Card(Script { words }) => scripts::card(sh, &words),
        Chore::Graphs(args) => graphs::check(sh, args),
        Chore::Hosts(args) => hosts::check(sh, args),
        Chore::Ecosystem(Script { words }) => scripts::ecosystem(sh, &words),
        Chore::Dist(Script { words }) => scripts::dist(sh, &words),
        Chore::GpuEnv => gpu_env::print(sh),
    }
}
