//! `precast compile` writes a model's artifact, or a static library.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use indicatif::DecimalBytes;
use precast::{Files, Source, Target};

use crate::args::{Compiling, DeviceChoice};
use crate::terminal;

/// Compile a model into an artifact, which runs with no compiler and no other file
#[derive(clap::Args)]
pub struct Args {
    /// An ONNX or TFLite model
    model: PathBuf,
    /// The artifact to write. Name it NAME.precast, or running it will need --artifact
    #[arg(short, value_name = "OUT", required_unless_present_any = ["outputs", "static_library"])]
    output: Option<PathBuf>,
    /// Write a folder to link into a program instead, which then needs no executable memory, as on iOS
    #[arg(long, value_name = "DIR", conflicts_with = "output")]
    static_library: Option<PathBuf>,
    /// The C identifier that the static library's files and symbols begin with [default: model]
    #[arg(
        id = "library_name",
        long = "name",
        value_name = "NAME",
        requires = "static_library",
        conflicts_with = "output"
    )]
    name: Option<String>,
    #[command(flatten, next_help_heading = "The device to compile and tune for")]
    device: DeviceChoice,
    #[command(flatten)]
    compiling: Compiling,
}

pub fn compile(Args { model, output, static_library, name, device, mut compiling }: Args) -> Result<()> {
    let is_static = static_library.is_some();
    let output = static_library.unwrap_or_else(|| compiling.required_destination(output));
    let (options, start) = (compiling.options(None)?, Instant::now());
    let load = device.options().compile(options.clone());
    let files = Files::new(&model, &load);
    if is_static { files } else { files.writing(&output) }.check()?;
    let (options, source) = (options.device(&load.open_device()?), Source::open(&model)?);
    let (targets, file) = if is_static {
        let name = name.as_deref().unwrap_or("model");
        (source.compile_static_library(&output, name, &options)?, output.join(format!("{name}.c.precast")))
    } else {
        (source.compile(&output, &options)?, output.clone())
    };

    let names: Vec<_> = targets.iter().map(ToString::to_string).collect();
    let size = DecimalBytes(file.metadata().map_or(0, |file| file.len()));
    let size = if is_static { format!("{size} of data") } else { size.to_string() };
    let elapsed = terminal::time(start.elapsed());
    terminal::status(&format!("wrote {} ({size}) for {} in {elapsed}", output.display(), names.join(", ")));
    let is_baseline = matches!(&*names[0], "x86-64" | "aarch64");
    if targets == [Target::host()] && !device.is_given() && !is_baseline {
        terminal::note("it needs a CPU like this one; for other CPUs too, add `--target portable`");
    }
    if output.is_file() && !load.is_artifact(&output) {
        terminal::note("its name does not end in .precast, so running it will need --artifact");
    }
    Ok(())
}
