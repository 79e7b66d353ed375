//! The project's own chores, as `cargo xtask CHORE`.

mod checks;
mod device;
mod gpu_env;
mod graphs;
mod measure;
mod package;
mod setup;
mod shell;

use std::process::ExitCode;
use std::sync::atomic::Ordering;

use clap::Parser;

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
    /// Measure precast beside ONNX Runtime and OpenVINO, building the models that are missing
    #[command(disable_help_flag = true)]
    Bench {
        /// Models and options, which --help lists
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check public models of many kinds against ONNX Runtime, building those that are missing
    Models {
        /// The models to check, or else all
        names: Vec<String>,
    },
    /// Measure how compile time and memory grow with a model's nodes, weights and like parts
    Scale,
    /// Test the Python package with Ray, PyTorch, packages built on ONNX Runtime, and large models
    Ecosystem {
        /// Options for pytest, such as `-k ray`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Install the last commit with cargo and with pip, as users do, and package its crates
    Installs {
        /// Some of cargo-git, pip-git, wheel, sdist and crates, or else all; --debug builds sooner
        #[arg(allow_hyphen_values = true)]
        ways: Vec<String>,
    },
    /// Install CPU drivers for the GPU devices, and print the `export` lines that bring them into use
    GpuEnv,
    /// Run ONNX's cases, the TFLite cases, the schedules' tests and the zoo on a device
    Device(device::Args),
    /// Check many seeded graphs, spread over every target
    Graphs(graphs::Args),
    /// Validate the zoo's SPIR-V, and build it with Intel's GPU compiler to look for spills
    Ocloc {
        /// The models to build, or else all
        names: Vec<String>,
    },
    /// Build the zoo's kernels for wide GPUs with clang and NVIDIA's assembler, to look for spills
    Ptxas {
        /// The models to build, or else all
        names: Vec<String>,
    },
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Args { yes, chore }: Args) -> anyhow::Result<()> {
    setup::HAS_CONSENT.store(yes, Ordering::Relaxed);
    std::env::set_current_dir(shell::root())?;
    match chore {
        Chore::Test => checks::test(),
        Chore::Lint => checks::lint(),
        Chore::Bench { arguments } => measure::bench(&arguments),
        Chore::Models { names } => measure::models(&names),
        Chore::Scale => measure::scale(),
        Chore::Ecosystem { arguments } => package::ecosystem(&arguments),
        Chore::Installs { ways } => package::installs(&ways),
        Chore::GpuEnv => gpu_env::GpuEnv::install().map(|drivers| drivers.print()),
        Chore::Device(args) => device::check(args),
        Chore::Graphs(args) => graphs::check(args),
        Chore::Ocloc { names } => device::ocloc(&names),
        Chore::Ptxas { names } => device::ptxas(&names),
    }
}
