//! `precast verify` reports where a compiled model parts from its references.

use std::path::PathBuf;

use anyhow::{Result, bail};
use precast_driver::{
    Comparison, Difference, Files, KernelComparison, Source, verify_kernels, verify_outputs,
};
use precast_tensor::Tensor;
use precast_tensor::file::{Role, read_set};
use serde_json::{Value, json};

use crate::args::values::amount;
use crate::args::{Compiling, Running};
use crate::terminal;

/// Check each kernel against the reference interpreter, and name the first that differs
///
/// Each kernel is compared on the operands that it had in the compiled run, on the inputs given or on
/// random ones. The exit status is 1 if anything differs.
#[derive(clap::Args)]
#[command(mut_arg("artifact", |artifact| artifact.hide(true)))]
pub struct Args {
    /// An ONNX or TFLite model
    model: PathBuf,
    /// Also compare the outputs, and any intermediate tensors that SET names, with your own
    #[arg(long, value_name = "SET")]
    expected: Option<PathBuf>,
    /// The relative L2 distance allowed to f32 values. Narrower floats and quantised values may be one step off
    /// [default: 1e-4, or 2e-2 with --precision bf16 or f16]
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

impl Args {
    pub fn files(&self) -> Result<Files> {
        let is_output = |name: &str| Role::Output.position(name).is_some();
        let files = self.running.add_files(self.compiling.files(&self.model)?);
        Ok(files.reading_in(self.expected.as_deref(), is_output, "an expected result"))
    }
}

const LIMIT: &str = "the interpreter runs the model as precast imported and simplified it, so only --expected, \
                     with results from another engine, can catch a fault in the importer";

pub fn verify(Args { model, expected, tolerance, json, running, compiling }: Args) -> Result<()> {
    let source = Source::open(&model)?;
    source.check_is_model()?;
    let given = running.read_inputs()?;
    let expected = expected.map(|path| read_set(&path, Role::Output)).transpose()?;
    let loaded = running.load_source(&source, &given, &compiling)?;
    let tolerance = tolerance.unwrap_or(if compiling.wants_narrow_products() { 2e-2 } else { 1e-4 });
    let (interface, device) = (loaded.as_ref().interface(), loaded.as_ref().device());
    if expected.is_some() && !running.has_inputs() && !interface.inputs.is_empty() {
        bail!("--expected needs the inputs that those results came from; give them with --inputs or -i");
    }
    let inputs: Vec<Tensor> =
        running.given_or_seeded(given, interface, &compiling)?.into_iter().map(Into::into).collect();

    let mut options = compiling.options()?.as_ref().clone();
    options.targets = loaded.as_ref().variant().target.iter().cloned().collect();
    (options.emit, options.tuning, options.device) = (None, None, Some(device.clone()));
    let tensors =
        expected.map(|expected| verify_outputs(&source, &options, device, &inputs, &expected, tolerance));
    let tensors = tensors.transpose()?.unwrap_or_default();
    let kernels = verify_kernels(&source, &options, device, &inputs, tolerance)?;

    let mismatch = first_mismatch(&kernels, &tensors);
    if json {
        let kernels: Value =
            kernels.iter().map(|kernel| entry(&kernel.comparison, Some(&kernel.nodes))).collect();
        let expected: Value = tensors.iter().map(|tensor| entry(tensor, None)).collect();
        terminal::print_json(&json!({
            "ok": mismatch.is_none(), "first_mismatch": mismatch, "variant": loaded.variant(), "tolerance": tolerance,
            "kernels": kernels, "expected": expected, "note": LIMIT,
        }))?;
    } else {
        terminal::print(&text(&kernels, &tensors))?;
    }
    mismatch.map_or(Ok(()), |mismatch| bail!(mismatch))
}

fn describe(KernelComparison { comparison, nodes }: &KernelComparison) -> String {
    let nodes =
        if nodes.is_empty() { String::new() } else { format!(" (nodes {})", terminal::names(nodes, 8)) };
    format!("{}{nodes} is {}", comparison.name, comparison.difference)
}

fn first_mismatch(kernels: &[KernelComparison], tensors: &[Comparison]) -> Option<String> {
    if let Some(kernel) = kernels.iter().find(|kernel| !kernel.comparison.agrees) {
        return Some(format!(
            "the compiled model first parts from the interpreter where {}",
            describe(kernel)
        ));
    }
    let Comparison { name, difference, .. } = tensors.iter().find(|tensor| !tensor.agrees)?;
    Some(format!(
        "the compiled model first parts from --expected where {name:?} is {difference}\n\
         help: the kernels agree with the interpreter, which leaves the importer, the inputs or the reference; \
         intermediate tensors in --expected narrow it down"
    ))
}

fn text(kernels: &[KernelComparison], tensors: &[Comparison]) -> String {
    let differing: Vec<_> = kernels.iter().filter(|kernel| !kernel.comparison.agrees).collect();
    let distance = |kernel: &&KernelComparison| match kernel.comparison.difference {
        Difference::Relative(distance) => distance,
        _ => 0.0,
    };
    let furthest = kernels
        .iter()
        .max_by(|a, b| distance(a).total_cmp(&distance(b)))
        .filter(|kernel| distance(kernel) > 0.0);
    let mut text = format!(
        "{} of {} results agree with the interpreter\n",
        kernels.len() - differing.len(),
        kernels.len()
    );
    if let (Some(kernel), []) = (furthest, &differing[..]) {
        text += &format!("  the furthest: {}\n", describe(kernel));
    }
    text.extend(differing.iter().take(10).map(|kernel| format!("  {}\n", describe(kernel))));
    if tensors.is_empty() {
        return format!("{text}{LIMIT}");
    }
    let row = |Comparison { name, difference, agrees }: &Comparison| {
        vec![
            String::new(),
            if *agrees { "agrees" } else { "DIFFERS" }.into(),
            name.clone(),
            difference.to_string(),
        ]
    };
    let agreeing = tensors.iter().filter(|tensor| tensor.agrees).count();
    let rows = terminal::table("<<<<", tensors.iter().map(row));
    format!(
        "{text}{agreeing} of {} tensors agree with --expected, which checks the importer too\n{rows}",
        tensors.len()
    )
}

fn entry(Comparison { name, difference, agrees }: &Comparison, nodes: Option<&[String]>) -> Value {
    let mut entry = json!({ "name": name, "ok": agrees, "difference": difference.to_string() });
    match difference {
        Difference::Relative(distance) => entry["relative_l2"] = json!(distance),
        Difference::Steps(steps) => entry["steps"] = json!(u64::try_from(*steps).ok()),
        Difference::Type(_) => {}
    }
    if let Some(nodes) = nodes {
        entry["nodes"] = json!(nodes);
    }
    entry
}
