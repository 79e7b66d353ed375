//! The project's own chores, as `cargo xtask CHORE`.

mod checks;
mod setup;
mod shell;

use std::process::ExitCode;

use clap::Parser;

/// The project's own chores. What they need beyond Rust and a C compiler goes into ~/.cache.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Run every test
    Test,
    /// Check the format, lints and types of all Rust and Python
    Lint,
}

fn main() -> ExitCode {
    match run(Chore::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(chore: Chore) -> anyhow::Result<()> {
    std::env::set_current_dir(shell::root())?;
    match chore {
        Chore::Test => checks::test(),
        Chore::Lint => checks::lint(),
    }
}
