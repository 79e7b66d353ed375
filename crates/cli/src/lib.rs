//! The `precast` command. It is a library only so that the Python package can hold it too.

mod args;
mod bench;
mod compile;
mod devices;
mod inspect;
mod os;
mod profile;
mod run;
mod summary;
mod terminal;
mod verify;

use std::ffi::OsString;
use std::panic;

use clap::Parser;

/// Compiles a trained model ahead of time into one file, and runs it.
#[derive(Parser)]
#[command(name = "precast", version, max_term_width = 110, after_help = EXAMPLES)]
enum Command {
    Compile(compile::Args),
    Run(run::Args),
    Bench(bench::Args),
    Verify(verify::Args),
    Inspect(inspect::Args),
    Devices(devices::Args),
}

const EXAMPLES: &str = "\
Examples:
  precast compile model.onnx -o model.precast
  precast run model.precast -i image=cat.npy -o outputs.npz
  precast bench model.onnx --profile";

/// Takes over the process to run a command line, and gives its exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    os::survive_file_size_limit();
    // A panic is reported below as any other failure is; a backtrace is for those who ask for one.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        panic::set_hook(Box::new(|panic| terminal::note(&panic.to_string().replace("panicked", "stopped"))));
    }
    let outcome = panic::catch_unwind(|| match Command::parse_from(arguments) {
        Command::Compile(args) => compile::compile(args),
        Command::Run(args) => run::run(args),
        Command::Bench(args) => bench::bench(args),
        Command::Verify(args) => verify::verify(args),
        Command::Inspect(args) => inspect::inspect(args),
        Command::Devices(args) => devices::devices(args),
    });
    match outcome {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) => terminal::error(&format!("{error:#}")),
        Err(_) => terminal::error("this is a fault in precast; please report it, with the model if you can"),
    }
    1
}
