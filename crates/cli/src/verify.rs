//! `precast verify` reports where a compiled model parts from its references.

use std::path::PathBuf;

use anyhow::{Result, bail};
use precast_driver::{Comparison, Difference, Files, Source, Verification, WrongElements, verify_outputs};
use precast_tensor::Tensor;
use precast_tensor::file::{Role, read_set};
use serde_json::{Value, json};

use crate::args::values::amount;
use crate::args::{Compiling, Running};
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

const LIMIT: &str = "the interpreter runs the model as precast imported it, so only --expected, \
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
    options.seed = running.seed.unwrap_or(0);
    let tensors =
        expected.map(|expected| verify_outputs(&source, &options, device, &inputs, &expected, tolerance));
    let tensors = tensors.transpose()?.unwrap_or_default();
    let verification = precast_driver::verify(&source, &options, device, &inputs, tolerance)?;

    let mismatch = first_mismatch(&verification, &tensors);
    if json {
        let Verification { kernels, imported, pass } = &verification;
        let list = |comparisons: &[Comparison], has_nodes| -> Value {
            comparisons.iter().map(|comparison| entry(comparison, has_nodes)).collect()
        };
        terminal::print_json(&json!({
            "ok": mismatch.is_none(), "first_mismatch": mismatch, "variant": loaded.variant(), "tolerance": tolerance,
            "kernels": list(kernels, true), "imported": list(imported, true), "pass": pass,
            "expected": list(&tensors, false), "note": LIMIT,
        }))?;
    } else {
        terminal::print(&text(&verification, &tensors))?;
    }
    mismatch.map_or(Ok(()), |mismatch| bail!(mismatch))
}

fn difference(Comparison { difference, wrong, .. }: &Comparison) -> String {
    wrong.as_ref().map_or_else(|| difference.to_string(), |wrong| format!("{difference}; {wrong}"))
}

fn describe_kernel(kernel: &Comparison) -> String {
    let nodes = match kernel.nodes.is_empty() {
        true => String::new(),
        false => format!(" (nodes {})", terminal::names(&kernel.nodes, 8)),
    };
    format!("{}{nodes} is {}", kernel.name, difference(kernel))
}

fn describe_output(output: &Comparison) -> String {
    let origin = match output.nodes.is_empty() {
        true => String::new(),
        false => format!("; that begins at nodes {}", terminal::names(&output.nodes, 8)),
    };
    format!("output {:?} is {}{origin}", output.name, difference(output))
}

fn differing(comparisons: &[Comparison]) -> impl Iterator<Item = &Comparison> {
    comparisons.iter().filter(|comparison| !comparison.agrees)
}

fn first_mismatch(
    Verification { kernels, imported, pass }: &Verification,
    tensors: &[Comparison],
) -> Option<String> {
    if let Some(kernel) = differing(kernels).next() {
        return Some(format!(
            "the compiled model first parts from the interpreter where {}",
            describe_kernel(kernel)
        ));
    }
    if let Some(output) = differing(imported).next() {
        let culprit = match pass.as_deref() {
            Some("import") => "importing it with symbolic sizes".into(),
            Some(pass) => format!("the pass {pass}"),
            None => "a rewrite".into(),
        };
        return Some(format!(
            "the compiled model first parts from the model as imported where {}\n\
             help: the kernels are right, and {culprit} changed the result; please report it, with the model if you can",
            describe_output(output)
        ));
    }
    let tensor = differing(tensors).next()?;
    Some(format!(
        "the compiled model first parts from --expected where {:?} is {}\n\
         help: it agrees with the interpreter, which leaves the importer, the inputs or the reference; \
         intermediate tensors in --expected narrow it down",
        tensor.name,
        difference(tensor)
    ))
}

fn tally(comparisons: &[Comparison], what: &str) -> String {
    format!("{} of {} {what}\n", comparisons.len() - differing(comparisons).count(), comparisons.len())
}

fn text(Verification { kernels, imported, .. }: &Verification, tensors: &[Comparison]) -> String {
    let distance = |kernel: &&Comparison| match kernel.difference {
        Difference::Relative(distance) => distance,
        _ => 0.0,
    };
    let furthest = kernels
        .iter()
        .max_by(|a, b| distance(a).total_cmp(&distance(b)))
        .filter(|kernel| distance(kernel) > 0.0);
    let mut text = tally(kernels, "results agree with the interpreter");
    if let (Some(kernel), None) = (furthest, differing(kernels).next()) {
        text += &format!("  the furthest: {}\n", describe_kernel(kernel));
    }
    text.extend(differing(kernels).take(10).map(|kernel| format!("  {}\n", describe_kernel(kernel))));
    text += &tally(imported, "outputs agree with the model as imported");
    text.extend(differing(imported).take(10).map(|output| format!("  {}\n", describe_output(output))));
    if tensors.is_empty() {
        return format!("{text}{LIMIT}");
    }
    let row = |tensor: &Comparison| {
        vec![
            String::new(),
            if tensor.agrees { "agrees" } else { "DIFFERS" }.into(),
            tensor.name.clone(),
            difference(tensor),
        ]
    };
    text += &tally(tensors, "tensors agree with --expected, which checks the importer too");
    text + &terminal::table("<<<<", tensors.iter().map(row))
}

fn entry(comparison: &Comparison, has_nodes: bool) -> Value {
    let Comparison { name, nodes, wrong, agrees, .. } = comparison;
    let mut entry = json!({ "name": name, "ok": agrees, "difference": comparison.difference.to_string() });
    match comparison.difference {
        Difference::Relative(distance) => entry["relative_l2"] = json!(distance),
        Difference::Steps(steps) => entry["steps"] = json!(u64::try_from(steps).ok()),
        Difference::Type(_) => {}
    }
    entry["wrong_elements"] = json!(wrong.as_ref().map_or(0, |wrong| wrong.count));
    if let Some(WrongElements { index, found, expected, .. }) = wrong {
        // JSON has no NaN or infinity.
        let number = |x: f64| if x.is_finite() { json!(x) } else { json!(x.to_string()) };
        entry["worst_element"] =
            json!({ "index": index, "found": number(*found), "expected": number(*expected) });
    }
    if has_nodes {
        entry["nodes"] = json!(nodes);
    }
    entry
}
