//! The `precast` command as a program.

use std::process::ExitCode;

#[allow(unsafe_code)]
fn main() -> ExitCode {
    // SAFETY: the process has only just begun.
    unsafe { precast_cli::main(std::env::args_os().collect()) }.into()
}
