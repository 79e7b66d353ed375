//! The commands that are given a model or an artifact, which a build without the compiler lacks.

use anyhow::Result;

use crate::{bench, compile, export, inspect, run, verify};

pub const EXAMPLES: &str = "\
Examples:
  precast compile model.onnx -o model.precast
  precast run model.precast -i image=cat.npy -o outputs.npz
  precast bench model.onnx --profile";

#[derive(clap::Subcommand)]
pub enum Command {
    Compile(compile::Args),
    Run(run::Args),
    Bench(bench::Args),
    Verify(verify::Args),
    Inspect(inspect::Args),
    ExportC(export::Args),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Compile(args) => compile::compile(args),
            Self::Run(args) => run::run(args),
            Self::Bench(args) => bench::bench(args),
            Self::Verify(args) => verify::verify(args),
            Self::Inspect(args) => inspect::inspect(args),
            Self::ExportC(args) => export::export(args),
        }
    }
}
