//! `precast compile` writes a model's artifact.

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
    #[arg(short, value_name = "OUT", required_unless_present = "outputs")]
    output: Option<PathBuf>,
    #[command(flatten, next_help_heading = "The device to compile and tune for")]
    device: DeviceChoice,
    #[command(flatten)]
    compiling: Compiling,
}

pub fn compile(Args { model, output, device, mut compiling }: Args) -> Result<()> {
    let output = compiling.required_destination(output);
    let (options, start) = (compiling.options(None)?, Instant::now());
    let load = device.options().compile(options.clone());
    Files::new(&model, &load).writing(&output).check()?;
    let opened = load.open_device()?;
    let targets = Source::open(&model)?.compile(&output, &options.device(&opened))?;

    let names: Vec<_> = targets.iter().map(ToString::to_string).collect();
    let size = DecimalBytes(output.metadata().map_or(0, |file| file.len()));
    let elapsed = terminal::time(start.elapsed());
    terminal::status(&format!("wrote {} ({size}) for {} in {elapsed}", output.display(), names.join(", ")));
    let is_baseline = matches!(&*names[0], "x86-64" | "aarch64");
    if targets == [Target::host()] && !device.is_given() && !is_baseline {
        terminal::note("it needs a CPU with this one's instructions; `--target portable` serves any");
    }
    if output.is_file() && !load.is_artifact(&output) {
        terminal::note("its name does not end in .precast, so running it will need --artifact");
    }
    Ok(())
}
