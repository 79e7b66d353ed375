//! `precast verify` reports where a compiled model parts from its references.

use std::path::PathBuf;

use anyhow::{Result, bail};
use precast::{Source, TensorSet, VerifyOptions};

use crate::args::values::amount;
use crate::args::{Compiling, Job, Running};
use crate::terminal;

/// Check the compiled model against the reference interpreter, and say where it first differs
///
/// Each kernel is compared on the operands that it had in the compiled run, and the outputs with those of the
/// model as imported, element by element, on the inputs given or on random ones. The exit status is 1 if anything differs.
#[derive(clap::Args)]
#[command(mut_arg("artifact", |artifact| artifact.hide(true)))]
pub struct Args {
    /// An ONNX or TFLite model
    model: PathBuf,
    /// Also compare the outputs, and any intermediate tensors that SET names, with your own
    #[arg(long, value_name = "SET")]
    expected: Option<PathBuf>,
    /// The relative L2 distance allowed to f32 tensors, which also sets the limit for each element. Narrower floats
    /// and quantised values may be one step off
    /// [default: 1e-4, or 2e-2 with any --precision other than f32]
    #[arg(long, value_name = "E", value_parser = amount)]
    tolerance: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    compiling: Compiling,
}

pub fn verify(Args { model, expected, tolerance, json, running, compiling }: Args) -> Result<()> {
    let Job { inputs, load, mut files, .. } = running.job(&model, &compiling)?;
    let mut options = VerifyOptions::new().load(load);
    if let Some(inputs) = inputs {
        options = options.inputs(inputs);
    }
    if let Some(path) = &expected {
        (options, files) = (options.expected(TensorSet::read_outputs(path)?), files.expected(path));
    }
    if let Some(tolerance) = tolerance {
        options = options.tolerance(tolerance);
    }
    files.check()?;

    let verification = Source::open(model)?.verify(&options)?;
    match json {
        true => terminal::print_verbatim(&verification.to_json())?,
        false => terminal::print(&verification.to_string())?,
    }
    verification.first_mismatch().map_or(Ok(()), |mismatch| bail!(mismatch))
}
