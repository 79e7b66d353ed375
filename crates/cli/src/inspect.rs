//! `precast inspect` describes a model or an artifact. It only reads: no code from the file is loaded.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use precast_artifact::{ArtifactFile, Declaration, Extent, Interface, VariantSummary};
use precast_driver::{Files, Source, seeded_shapes};
use precast_onnx::{Declared, Dimension, OperatorUse, Summary};
use precast_runtime::{choose_variant, devices};
use precast_tensor::{DType, Quantisation};
use serde_json::{Value, json};

use crate::args::Compiling;
use crate::page::{Page, symbols_for};
use crate::terminal::{self, bytes, table};

/// Show the inputs, outputs and metadata of a model or an artifact, without running anything in it
///
/// A model is compiled only for --html or an option for compiling, and is then shown as its artifact.
#[derive(clap::Args)]
pub struct Args {
    /// An artifact or an ONNX or TFLite model
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a web page with the memory plan and the kernels, at the sizes that --dim and --shape say
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    compiling: Compiling,
}

impl Args {
    pub fn files(&self) -> Result<Files> {
        Ok(self.compiling.files(&self.file)?.writing(&self.html))
    }
}

pub fn inspect(Args { file, json, html, compiling }: Args) -> Result<()> {
    let source = Source::open(&file)?;
    compiling.check_use_on(&file, source.is_artifact(), html.is_some())?;
    let artifact = match source.is_artifact() {
        true => Some(source.bytes().clone()),
        false if compiling == Compiling::default() && html.is_none() => None,
        false => Some(precast_driver::compile_cached(&source, compiling.options()?.as_ref())?),
    };
    let named = || file.display().to_string();
    let artifact = artifact.map(ArtifactFile::parse).transpose().with_context(named)?;
    let description = match &artifact {
        Some(artifact) => Description::of_artifact(artifact).with_context(named)?,
        None => Description::of_model(source.summary()?),
    };
    if let (Some(out), Some(artifact)) = (html, &artifact) {
        let shown =
            description.shown().context("this release of precast knows none of the artifact's targets")?;
        let program = artifact.variant(shown, 1)?.program;
        if source.is_artifact() {
            compiling.note_idle_sizes(artifact.interface());
        }
        let symbols =
            symbols_for(&program, &seeded_shapes(artifact.interface(), compiling.options()?.as_ref()).0);
        Page { name: &file, file: artifact, variant: (shown, &program), symbols: &symbols, measured: None }
            .write(&out)?;
    }
    if json { terminal::print_json(&description.json()) } else { terminal::print(&description.text()) }
}

#[derive(Default)]
struct Description {
    inputs: Vec<Port>,
    constant_inputs: Vec<String>,
    outputs: Vec<Port>,
    metadata: BTreeMap<String, String>,
    operators: Vec<OperatorUse>,
    variants: Vec<Variant>,
}

/// A model, unlike an artifact, may leave a type or a shape unsaid.
struct Port {
    name: String,
    dtype: Option<DType>,
    shape: Option<Vec<Extent>>,
    quantisation: Option<Quantisation>,
}

impl From<&Declaration> for Port {
    fn from(Declaration { name, dtype, shape, quantisation }: &Declaration) -> Self {
        Self {
            name: name.clone(),
            dtype: Some(*dtype),
            shape: Some(shape.clone()),
            quantisation: *quantisation,
        }
    }
}

impl From<&Declared> for Port {
    fn from(Declared { name, dtype, shape, quantisation }: &Declared) -> Self {
        let extent = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => Extent::Fixed(*size),
            Dimension::Named(name) => Extent::Named(name.clone()),
            Dimension::Open => Extent::Named("?".into()),
        };
        Self {
            name: name.clone(),
            dtype: *dtype,
            shape: shape.as_ref().map(|shape| shape.iter().map(extent).collect()),
            quantisation: *quantisation,
        }
    }
}

fn ports<'a, T>(declared: &'a [T]) -> Vec<Port>
where
    Port: From<&'a T>,
{
    declared.iter().map(Port::from).collect()
}

struct Variant {
    summary: VariantSummary,
    kernels: usize,
    /// Unknown where sizes are symbolic.
    arena_bytes: Option<usize>,
    is_chosen: bool,
}

impl Description {
    fn of_model(Summary { inputs, outputs, metadata, operators, .. }: Summary) -> Self {
        let metadata = metadata.into_iter().collect();
        Self { inputs: ports(&inputs), outputs: ports(&outputs), metadata, operators, ..Self::default() }
    }

    fn of_artifact(file: &ArtifactFile) -> Result<Self> {
        let summaries = file.variants();
        let chosen =
            choose_variant(&summaries, devices().open("cpu", &Default::default())?.attributes(), None).ok();
        let describe = |(n, summary): (usize, VariantSummary)| {
            // Reading a whole variant checks its code and weights, so that damage shows here too.
            let program =
                if summary.target.is_some() { file.variant(n, 1)?.program } else { Default::default() };
            let arena_bytes = summary.target.as_ref().and(program.plan(&[])).map(|plan| plan.arena_bytes);
            Ok(Variant {
                summary,
                kernels: program.entry_points.len(),
                arena_bytes,
                is_chosen: chosen == Some(n),
            })
        };
        let variants = summaries.into_iter().enumerate().map(describe).collect::<Result<_>>()?;
        let Interface { inputs, outputs, metadata, fixed } = file.interface();
        Ok(Self {
            inputs: ports(inputs),
            constant_inputs: fixed.iter().map(|input| input.name.clone()).collect(),
            outputs: ports(outputs),
            metadata: metadata.iter().cloned().collect(),
            operators: Vec::new(),
            variants,
        })
    }

    /// The position of the variant that stands for the artifact.
    fn shown(&self) -> Option<usize> {
        let first = |wanted: fn(&Variant) -> bool| self.variants.iter().position(wanted);
        first(|variant| variant.is_chosen).or(first(|variant| variant.summary.target.is_some()))
    }

    fn json(&self) -> Value {
        let variant = |Variant { summary, kernels, arena_bytes, is_chosen }: &Variant| {
            json!({
                "target": summary.name, "os": summary.os, "chosen": is_chosen, "debug": summary.debug, "kernels": kernels,
                "code_bytes": summary.code_bytes, "weight_bytes": summary.constant_bytes, "arena_bytes": arena_bytes,
            })
        };
        let port = |Port { name, dtype, shape, quantisation }: &Port| {
            let mut port = json!({ "name": name, "type": dtype, "shape": shape });
            if let Some(quantisation) = quantisation {
                port["quantisation"] = json!(quantisation);
            }
            port
        };
        let operator = |used: &OperatorUse| {
            let OperatorUse { name, opset, count, refusal, .. } = used;
            json!({ "name": name, "opset": opset, "count": count, "refusal": refusal })
        };
        json!({
            "inputs": self.inputs.iter().map(port).collect::<Value>(),
            "constant_inputs": self.constant_inputs,
            "outputs": self.outputs.iter().map(port).collect::<Value>(),
            "metadata": self.metadata,
            "operators": self.operators.iter().map(operator).collect::<Value>(),
            "variants": self.variants.iter().map(variant).collect::<Value>(),
            "arena_bytes": self.shown().and_then(|n| self.variants[n].arena_bytes),
        })
    }

    fn text(&self) -> String {
        let port = |Port { name, dtype, shape, quantisation }: &Port| {
            let meaning = quantisation.map_or(String::new(), |quantisation| format!(", {quantisation}"));
            let sizes = shape
                .as_ref()
                .map(|shape| shape.iter().map(Extent::to_string).collect::<Vec<_>>().join(", "));
            [
                name.clone(),
                format!("{}[{}]{meaning}", dtype.map_or("?", DType::name), sizes.as_deref().unwrap_or("...")),
            ]
        };
        let operator = |OperatorUse { name, count, refusal, .. }: &OperatorUse| {
            [
                name.clone(),
                refusal.as_ref().map_or(count.to_string(), |why| format!("{count}, refused: {why}")),
            ]
        };
        let variant = |Variant { summary, kernels, arena_bytes, is_chosen }: &Variant| {
            let [code, weights] =
                [summary.code_bytes, summary.constant_bytes].map(|count| bytes(count as u64));
            let arena = arena_bytes.map_or("sized by the inputs".into(), |count| bytes(count as u64));
            let kernels = terminal::count(*kernels, "kernel");
            let debug = if summary.debug { " with debug information" } else { "" };
            let chosen = if *is_chosen { " (used on this CPU)" } else { "" };
            let sizes = match summary.target {
                Some(_) => {
                    format!("{kernels} in {code}{debug}, weights {weights}, arena {arena}{chosen}")
                }
                None => "for a later release of precast".into(),
            };
            [format!("{} {}", summary.name, summary.os), sizes]
        };
        [
            section("inputs", self.inputs.iter().map(port)),
            section(
                "inputs made constant",
                self.constant_inputs.iter().map(|name| [name.clone(), String::new()]),
            ),
            section("outputs", self.outputs.iter().map(port)),
            section("metadata", self.metadata.iter().map(|(key, value)| [key.clone(), shortened(value)])),
            section("operators", self.operators.iter().map(operator)),
            section("variants", self.variants.iter().map(variant)),
        ]
        .concat()
    }
}

fn section(title: &str, rows: impl Iterator<Item = [String; 2]>) -> String {
    let rows = table("<<<", rows.map(|[name, text]| vec![String::new(), name, text]));
    if rows.is_empty() { rows } else { format!("{title}\n{rows}") }
}

/// Metadata may be a whole vocabulary, which `--json` gives in full.
pub fn shortened(value: &str) -> String {
    value.char_indices().nth(100).map_or(value.into(), |(end, _)| format!("{} ...", &value[..end]))
}
