//! `precast compile` writes a model's artifact.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use precast_driver::Files;

use crate::args::{Compiling, DeviceChoice};
use crate::terminal;

/// Compile a model into an artifact, which runs with no compiler and no other file
#[derive(clap::Args)]
pub struct Args {
    /// An ONNX or TFLite model
    model: PathBuf,
    /// The artifact to write, which runs as it is if it is named NAME.precast
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten, next_help_heading = "The device to compile and tune for")]
    device: DeviceChoice,
    #[command(flatten)]
    compiling: Compiling,
}

impl Args {
    pub fn files(&self) -> Result<Files> {
        Ok(self.device.add_files(self.compiling.files(&self.model)?).writing([&self.output]))
    }
}

pub fn compile(Args { model, output, device, compiling }: Args) -> Result<()> {
    let (mut options, start) = (compiling.options()?, Instant::now());
    let (how, opened) = (options.as_mut(), device.options().open_device()?);
    if how.targets.is_empty() {
        how.targets.push(opened.attributes().target.clone());
    }
    how.device = Some(opened);
    precast::compile(&model, &output, &options)?;

    let targets = options.as_ref().distinct_targets();
    let names: Vec<_> = targets.iter().map(ToString::to_string).collect();
    let size = terminal::bytes(output.metadata().map_or(0, |file| file.len()));
    let elapsed = terminal::time(start.elapsed());
    terminal::status(&format!("wrote {} ({size}) for {} in {elapsed}", output.display(), names.join(", ")));
    if compiling.is_for_host() && !device.is_given() && !targets[0].features.is_empty() {
        terminal::note("it needs a CPU with this one's instructions; `--target portable` serves any");
    }
    if output.is_file() && !precast_artifact::is_artifact_name(&output) {
        terminal::note("its name does not end in .precast, so running it will need --artifact");
    }
    compiling.note_unmet_precision(&targets);
    Ok(())
}
