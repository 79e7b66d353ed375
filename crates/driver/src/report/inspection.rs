//! Describes a model or an artifact. It only reads: no code from the file is loaded.

use std::collections::BTreeMap;

use precast_artifact::{ArtifactFile, CodeFormat, Declaration, Extent, Interface, VariantSummary};
use precast_onnx::{Declared, Dimension, OperatorUse, Summary};
use precast_quantise::Report;
use precast_runtime::{LoadError, choose_variant, devices};
use precast_tensor::{Container, DType, Quantisation, listed};
use serde_json::{Value, json};

use super::text::{bytes, count, shortened, table};
use crate::quantise::REPORT_KEY;
use crate::{Error, Source};

/// What a model or an artifact declares.
#[derive(Debug, Default)]
pub struct Inspection {
    inputs: Vec<Port>,
    constant_inputs: Vec<String>,
    initialisers: Vec<String>,
    outputs: Vec<Port>,
    metadata: BTreeMap<String, String>,
    quantisation: Option<Report>,
    operators: Vec<OperatorUse>,
    variants: Vec<Variant>,
}

/// A model, unlike an artifact, may leave a type or a shape unsaid.
#[derive(Debug)]
struct Port {
    name: String,
    alias: Option<String>,
    dtype: Option<DType>,
    shape: Option<Vec<Extent>>,
    quantisation: Option<Quantisation>,
    container: Container,
}

impl From<&Declaration> for Port {
    fn from(Declaration { name, alias, dtype, shape, quantisation, container }: &Declaration) -> Self {
        Self {
            name: name.clone(),
            alias: alias.clone(),
            dtype: Some(*dtype),
            shape: Some(shape.clone()),
            quantisation: *quantisation,
            container: *container,
        }
    }
}

impl From<&Declared> for Port {
    fn from(Declared { name, alias, dtype, shape, quantisation, container }: &Declared) -> Self {
        let extent = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => Extent::Fixed(*size),
            Dimension::Named(name) => Extent::Named(name.clone()),
            Dimension::Open => Extent::Named("?".into()),
        };
        Self {
            name: name.clone(),
            alias: alias.clone(),
            dtype: *dtype,
            shape: shape.as_ref().map(|shape| shape.iter().map(extent).collect()),
            quantisation: *quantisation,
            container: *container,
        }
    }
}

fn ports<'a, T>(declared: &'a [T]) -> Vec<Port>
where
    Port: From<&'a T>,
{
    declared.iter().map(Port::from).collect()
}

#[derive(Debug)]
struct Variant {
    summary: VariantSummary,
    kernels: usize,
    /// Unknown where sizes are symbolic.
    arena_bytes: Option<usize>,
    is_chosen: bool,
}

impl Inspection {
    /// Reads `source`, and checks every checksum of an artifact.
    pub fn of(source: &Source) -> Result<Self, Error> {
        match source.is_artifact() {
            true => {
                Ok(Self::of_artifact(&ArtifactFile::parse(source.bytes().clone()).map_err(LoadError::from)?)?)
            }
            false => source.summary(&Default::default()).map(Self::of_model),
        }
    }

    fn of_model(Summary { inputs, initialisers, outputs, metadata, operators, .. }: Summary) -> Self {
        let metadata = metadata.into_iter().collect();
        let initialisers = initialisers.into_iter().map(|input| input.name).collect();
        Self {
            inputs: ports(&inputs),
            initialisers,
            outputs: ports(&outputs),
            metadata,
            operators,
            ..Self::default()
        }
    }

    fn of_artifact(file: &ArtifactFile) -> Result<Self, LoadError> {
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
        let variants = summaries.into_iter().enumerate().map(describe).collect::<Result<_, LoadError>>()?;
        let Interface { inputs, outputs, metadata, fixed, initialisers, .. } = file.interface();
        let mut metadata: BTreeMap<_, _> = metadata.iter().cloned().collect();
        let quantisation = metadata.remove(REPORT_KEY).and_then(|json| serde_json::from_str(&json).ok());
        Ok(Self {
            inputs: ports(inputs),
            constant_inputs: fixed.iter().map(|input| input.name.clone()).collect(),
            initialisers: initialisers.clone(),
            outputs: ports(outputs),
            metadata,
            quantisation,
            operators: Vec::new(),
            variants,
        })
    }

    /// The position of the variant that stands for the artifact.
    pub(super) fn shown(&self) -> Option<usize> {
        let first = |wanted: fn(&Variant) -> bool| self.variants.iter().position(wanted);
        first(|variant| variant.is_chosen).or(first(|variant| variant.summary.target.is_some()))
    }

    /// As `precast inspect --json` prints it.
    pub fn json(&self) -> Value {
        let variant = |Variant { summary, kernels, arena_bytes, is_chosen }: &Variant| {
            json!({
                "target": summary.name, "os": summary.os, "chosen": is_chosen, "debug": summary.debug, "kernels": kernels,
                "format": summary.format.map(CodeFormat::key),
                "code_bytes": summary.code_bytes, "weight_bytes": summary.constant_bytes, "arena_bytes": arena_bytes,
            })
        };
        let port = |Port { name, alias, dtype, shape, quantisation, container }: &Port| {
            let mut port = json!({ "name": name, "type": dtype, "shape": shape });
            if let Some(alias) = alias {
                port["alias"] = json!(alias);
            }
            if let Some(quantisation) = quantisation {
                port["quantisation"] = json!(quantisation);
            }
            if !container.is_none() {
                port["container"] = json!(container);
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
            "initialisers": self.initialisers,
            "outputs": self.outputs.iter().map(port).collect::<Value>(),
            "metadata": self.metadata,
            "quantisation": self.quantisation,
            "operators": self.operators.iter().map(operator).collect::<Value>(),
            "variants": self.variants.iter().map(variant).collect::<Value>(),
            "arena_bytes": self.shown().and_then(|n| self.variants[n].arena_bytes),
        })
    }

    /// As `precast inspect` prints it.
    pub fn text(&self) -> String {
        let port = |Port { name, alias, dtype, shape, quantisation, container }: &Port| {
            let meaning = quantisation.map_or(String::new(), |quantisation| format!(", {quantisation}"));
            let sizes = shape
                .as_ref()
                .map(|shape| shape.iter().map(Extent::to_string).collect::<Vec<_>>().join(", "));
            [
                alias.as_ref().map_or(name.clone(), |alias| format!("{name} or {alias}")),
                format!(
                    "{container}{}[{}]{meaning}",
                    dtype.map_or("?", DType::name),
                    sizes.as_deref().unwrap_or("...")
                ),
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
            let code =
                if summary.format == Some(CodeFormat::Linked) { "a static library".into() } else { code };
            let arena = arena_bytes.map_or("sized by the inputs".into(), |count| bytes(count as u64));
            let kernels = count(*kernels, "kernel");
            let debug = if summary.debug { " with debug information" } else { "" };
            let chosen = if *is_chosen { " (used on this CPU)" } else { "" };
            let sizes = match summary.target {
                Some(_) => {
                    format!("{kernels} in {code}{debug}, weights {weights}, arena {arena}{chosen}")
                }
                None => "for a later release of precast".into(),
            };
            let system = summary.required_os().map_or(String::new(), |os| format!(" for {os}"));
            [format!("{}{system}", summary.name), sizes]
        };
        let initialisers = listed(self.initialisers.clone(), 6, ", ");
        let initialisers = (!initialisers.is_empty()).then(|| [initialisers, String::new()]);
        [
            section("inputs", self.inputs.iter().map(port)),
            section(
                "inputs made constant",
                self.constant_inputs.iter().map(|name| [name.clone(), String::new()]),
            ),
            section("inputs with an initialiser", initialisers.into_iter()),
            section("outputs", self.outputs.iter().map(port)),
            section("metadata", self.metadata.iter().map(|(key, value)| [key.clone(), shortened(value)])),
            section("operators", self.operators.iter().map(operator)),
            section("variants", self.variants.iter().map(variant)),
            self.quantisation.as_ref().map_or(String::new(), |report| format!("{report}\n")),
        ]
        .concat()
    }
}

fn section(title: &str, rows: impl Iterator<Item = [String; 2]>) -> String {
    let rows = table("<<<", rows.map(|[name, text]| vec![String::new(), name, text]));
    if rows.is_empty() { rows } else { format!("{title}\n{rows}") }
}
