//! The `precast` command. It is a library only so that the Python package can hold it too.
#![cfg_attr(not(feature = "compiler"), allow(dead_code))]

#[cfg(feature = "compiler")]
mod args;
#[cfg(feature = "compiler")]
mod bench;
#[cfg(feature = "compiler")]
mod compile;
mod completions;
#[cfg(feature = "compiler")]
mod counters;
mod devices;
#[cfg(feature = "compiler")]
mod export;
#[cfg(feature = "compiler")]
mod inspect;
mod keys;
mod os;
#[cfg(feature = "compiler")]
mod page;
#[cfg(feature = "compiler")]
mod profile;
#[cfg(feature = "compiler")]
mod run;
mod serve;
#[cfg(feature = "compiler")]
mod summary;
mod terminal;
#[cfg(feature = "compiler")]
mod verify;

use std::ffi::OsString;
use std::panic;

use clap::Parser;

/// Compiles a trained model ahead of time into one file, and runs it.
#[derive(Parser)]
#[command(name = "precast", version, max_term_width = 110, after_help = EXAMPLES)]
enum Command {
    #[cfg(feature = "compiler")]
    Compile(compile::Args),
    #[cfg(feature = "compiler")]
    Run(run::Args),
    #[cfg(feature = "compiler")]
    Bench(bench::Args),
    #[cfg(feature = "compiler")]
    Verify(verify::Args),
    #[cfg(feature = "compiler")]
    Inspect(inspect::Args),
    #[cfg(feature = "compiler")]
    ExportC(export::Args),
    Devices(devices::Args),
    Keys(keys::Args),
    Serve(serve::Args),
    Completions(completions::Args),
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
        #[cfg(feature = "compiler")]
        Command::Compile(args) => compile::compile(args),
        #[cfg(feature = "compiler")]
        Command::Run(args) => run::run(args),
        #[cfg(feature = "compiler")]
        Command::Bench(args) => bench::bench(args),
        #[cfg(feature = "compiler")]
        Command::Verify(args) => verify::verify(args),
        #[cfg(feature = "compiler")]
        Command::Inspect(args) => inspect::inspect(args),
        #[cfg(feature = "compiler")]
        Command::ExportC(args) => export::export(args),
        Command::Devices(args) => devices::devices(args),
        Command::Keys(args) => keys::keys(args),
        Command::Serve(args) => serve::serve(args),
        Command::Completions(args) => completions::completions(args),
    });
    match outcome {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) => terminal::error(&format!("{error:#}")),
        Err(_) => terminal::error("this is a fault in precast; please report it, with the model if you can"),
    }
    1
}
