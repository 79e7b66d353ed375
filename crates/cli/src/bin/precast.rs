//! The `precast` command as a program.

use std::process::ExitCode;

fn main() -> ExitCode {
    precast_cli::main(std::env::args_os().collect()).into()
}
