//! The `precast` command. It is a library only so that the Python package can hold it, and show its progress bar.
#![cfg_attr(not(feature = "compiler"), allow(dead_code))]

#[cfg(feature = "compiler")]
mod args;
#[cfg(feature = "compiler")]
mod bench;
#[cfg(feature = "compiler")]
mod compile;
mod completions;
mod devices;
#[cfg(feature = "compiler")]
mod export;
#[cfg(feature = "compiler")]
mod inspect;
mod keys;
#[cfg(feature = "compiler")]
mod on_models;
#[cfg(feature = "compiler")]
mod run;
mod serve;
mod terminal;
#[cfg(feature = "compiler")]
mod verify;

use std::ffi::OsString;
use std::panic;

use clap::Parser;
use precast_os::process;
pub use terminal::progress_after;

/// Compiles a trained model ahead of time into one file, and runs it.
#[derive(Parser)]
#[command(name = "precast", version, max_term_width = 110)]
#[cfg_attr(feature = "compiler", command(after_help = on_models::EXAMPLES))]
enum Command {
    #[cfg(feature = "compiler")]
    #[command(flatten)]
    OnModel(Box<on_models::Command>),
    Devices(devices::Args),
    Keys(keys::Args),
    Serve(serve::Args),
    Completions(completions::Args),
}

/// Takes over the process to run a command line, and gives its exit status.
///
/// # Safety
/// `serve` forks, so for that command no other thread may be at work, and no device may have been opened.
#[allow(unsafe_code)]
pub unsafe fn main(arguments: Vec<OsString>) -> u8 {
    process::survive_file_size_limit();
    // A panic is reported below as any other failure is; a backtrace is for those who ask for one.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        panic::set_hook(Box::new(|panic| terminal::note(&panic.to_string().replace("panicked", "stopped"))));
    }
    let run = || match Command::parse_from(arguments) {
        #[cfg(feature = "compiler")]
        Command::OnModel(command) => command.run(),
        Command::Devices(args) => devices::devices(args),
        Command::Keys(args) => keys::keys(args),
        // SAFETY: the caller's promise.
        Command::Serve(args) => unsafe { serve::serve(args) },
        Command::Completions(args) => completions::completions(args),
    };
    let outcome = panic::catch_unwind(|| process::on_main_stack(run)?);
    match outcome {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) => terminal::error(&format!("{error:#}")),
        Err(_) => terminal::error("this is a fault in precast; please report it, with the model if you can"),
    }
    1
}
