//! Says where a compiled model parts from its references.

use serde_json::{Value, json};

use super::text::{names, table};
use crate::{Comparison, Difference, Verification, WrongElements};

const LIMIT: &str = "the interpreter runs the model as precast imported it, so only --expected, \
                     with results from another engine, can catch a fault in the importer";

/// All that verifying a model has found.
#[derive(Debug)]
pub struct Verdict {
    /// The comparisons with the interpreter.
    pub verification: Verification,
    /// Those with the user's own results.
    pub expected: Vec<Comparison>,
    /// The variant that ran.
    pub variant: String,
    /// The relative distance that was allowed.
    pub tolerance: f64,
}

impl Verdict {
    /// Where the first difference is, and whose fault it may be.
    pub fn first_mismatch(&self) -> Option<String> {
        first_mismatch(&self.verification, &self.expected)
    }

    /// As `precast verify` prints it.
    pub fn text(&self) -> String {
        text(&self.verification, &self.expected)
    }

    /// As `precast verify --json` prints it.
    pub fn json(&self) -> Value {
        let (Verification { kernels, imported, pass }, mismatch) =
            (&self.verification, self.first_mismatch());
        let list = |comparisons: &[Comparison], has_nodes| -> Value {
            comparisons.iter().map(|comparison| entry(comparison, has_nodes)).collect()
        };
        json!({
            "ok": mismatch.is_none(), "first_mismatch": mismatch, "variant": self.variant, "tolerance": self.tolerance,
            "kernels": list(kernels, true), "imported": list(imported, true), "pass": pass,
            "expected": list(&self.expected, false), "note": LIMIT,
        })
    }
}

fn difference(Comparison { difference, wrong, .. }: &Comparison) -> String {
    wrong.as_ref().map_or_else(|| difference.to_string(), |wrong| format!("{difference}; {wrong}"))
}

fn describe_kernel(kernel: &Comparison) -> String {
    let nodes = match kernel.nodes.is_empty() {
        true => String::new(),
        false => format!(" (nodes {})", names(&kernel.nodes, 8)),
    };
    format!("{}{nodes} is {}", kernel.name, difference(kernel))
}

fn describe_output(output: &Comparison) -> String {
    let origin = match output.nodes.is_empty() {
        true => String::new(),
        false => format!("; that begins at nodes {}", names(&output.nodes, 8)),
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
    text + &table("<<<<", tensors.iter().map(row))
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
