//! The operator table. Each submodule defines one family, and lists it in its `OPERATORS`.

mod activations;
mod arithmetic;
mod attention;
mod casts;
mod columns;
mod constants;
mod control;
mod convolution;
mod detection;
mod determinant;
mod einsum;
mod features;
mod forest;
mod fused;
mod fused_attention;
mod gguf;
mod images;
mod indexing;
mod linear;
mod linear_attention;
mod linear_models;
mod losses;
mod manual;
mod n_grams;
mod named_activations;
mod noise;
mod norms;
mod packed_weights;
mod packing;
mod padding;
mod pooling;
mod predictions;
mod quantisation;
mod quantised;
mod recurrent;
mod reductions;
mod reshape;
mod resize;
mod rotary;
mod sampling;
mod sequences;
mod shapes;
mod signal;
mod slicing;
mod support_vectors;
mod transposed_convolution;
mod trees;
mod unique;
mod windows;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

pub use manual::operator_manual;
use precast_graph::{Builder, Value, ensure};
use precast_tensor::DType;

use crate::error::Result;
use crate::node::{Item, Node};
use crate::proto::text;

/// Every family of operators.
const FAMILIES: &[&[Operator]] = &[
    activations::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    casts::OPERATORS,
    columns::OPERATORS,
    constants::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    detection::OPERATORS,
    determinant::OPERATORS,
    einsum::OPERATORS,
    features::OPERATORS,
    fused::OPERATORS,
    fused_attention::OPERATORS,
    gguf::OPERATORS,
    images::OPERATORS,
    indexing::OPERATORS,
    linear::OPERATORS,
    linear_attention::OPERATORS,
    linear_models::OPERATORS,
    losses::OPERATORS,
    n_grams::OPERATORS,
    noise::OPERATORS,
    norms::OPERATORS,
    packed_weights::OPERATORS,
    packing::OPERATORS,
    padding::OPERATORS,
    pooling::OPERATORS,
    predictions::OPERATORS,
    quantisation::OPERATORS,
    quantised::OPERATORS,
    recurrent::OPERATORS,
    reductions::OPERATORS,
    reshape::OPERATORS,
    resize::OPERATORS,
    rotary::OPERATORS,
    sampling::OPERATORS,
    sequences::OPERATORS,
    shapes::OPERATORS,
    signal::OPERATORS,
    slicing::OPERATORS,
    support_vectors::OPERATORS,
    transposed_convolution::OPERATORS,
    trees::OPERATORS,
    unique::OPERATORS,
];

/// The domain of the operators that ONNX Runtime adds.
const MICROSOFT: &str = "com.microsoft";

/// The domain of classical machine learning.
const CLASSICAL: &str = "ai.onnx.ml";

/// Each known domain, and the newest version of it whose meaning is known.
const DOMAINS: &[(&str, i64)] = &[("", 29), (CLASSICAL, 5), ("ai.onnx.preview", 1), (MICROSOFT, 1)];

/// Operators that are left out on purpose, by the reason.
const REFUSED: &[(&str, &[&str])] = &[
    (
        "tokenisers and regular expressions are not supported: prepare the text first, and export the rest",
        &["RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "Tokenizer"],
    ),
    (
        "maps are not supported as inputs: export the model for rows of numbers",
        &["CastMap", "DictVectorizer"],
    ),
    ("decode the image first, and pass its pixels", &["ImageDecoder"]),
    (
        "export the network alone, and generate tokens in a loop around it",
        &["BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"],
    ),
];

type Definition<T> = fn(&Node, &mut Builder) -> Result<T>;

#[derive(Clone, Copy)]
enum Outputs {
    One(Definition<Value>),
    Many(Definition<Vec<Value>>),
    Items(Definition<Vec<Item>>),
}

/// One row of the table.
///
/// Unless it is [`exact`](Self::exact), a definition never meets a storage-only type such as `f16`.
/// Those inputs are widened for it, and results of the type that the first input was widened to are
/// rounded back. Every reader of a tensor must see the same value, so that rounding is left out only
/// for a result that one node reads, and only if that is not [`stepwise`](Self::stepwise).
#[derive(Clone, Copy)]
pub(crate) struct Operator {
    domain: &'static str,
    name: &'static str,
    /// The oldest version of the domain in which the definition is right.
    since: i64,
    definition: Outputs,
    widens: bool,
    is_stepwise: bool,
    unwraps: bool,
    /// How many leading results may be rounded back.
    narrowed: usize,
    /// What a user should know, for the manual.
    note: &'static str,
}

/// An operator with one result.
const fn one(name: &'static str, since: i64, definition: Definition<Value>) -> Operator {
    Operator::new(name, since, Outputs::One(definition))
}

/// An operator with several results. It may leave out the last ones where they are not wanted.
const fn many(name: &'static str, since: i64, definition: Definition<Vec<Value>>) -> Operator {
    Operator::new(name, since, Outputs::Many(definition))
}

/// An operator whose results need not be tensors.
const fn items(name: &'static str, since: i64, definition: Definition<Vec<Item>>) -> Operator {
    Operator::new(name, since, Outputs::Items(definition)).exact()
}

impl Operator {
    const fn new(name: &'static str, since: i64, definition: Outputs) -> Self {
        Self {
            domain: "",
            name,
            since,
            definition,
            widens: true,
            is_stepwise: false,
            unwraps: true,
            narrowed: usize::MAX,
            note: "",
        }
    }

    /// Puts it in a domain other than the default one.
    const fn domain(self, domain: &'static str) -> Self {
        Self { domain, ..self }
    }

    /// Takes inputs in the types that they have, as an operator that only moves elements can.
    const fn exact(self) -> Self {
        Self { widens: false, ..self }
    }

    /// Takes optionals and strings as they are. Any other definition is given what an optional holds, and the
    /// [codes](crate::strings) of strings.
    const fn wrapped(self) -> Self {
        Self { unwraps: false, ..self }
    }

    /// Says that it compares or rounds its inputs, so that their last digit can change all of a result.
    const fn stepwise(self) -> Self {
        Self { is_stepwise: true, ..self }
    }

    /// Rounds back only the first `count` results.
    const fn narrowing(self, count: usize) -> Self {
        Self { narrowed: count, ..self }
    }

    const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    pub fn import(&self, mut node: Node, g: &mut Builder) -> Result<Vec<Item>> {
        if self.unwraps {
            node.items = node.items.into_iter().map(|item| item.present(g)).collect::<Result<_>>()?;
            node.has_strings = node.items.iter().any(|item| matches!(item, Item::Strings(_)));
        }
        if !node.has_strings || !crate::strings::unwrap(self.name, &mut node.items)? {
            return self.apply(node, g);
        }
        ensure!(node.string("reduction")?.is_none_or(|how| how == "none"), "strings cannot be combined");
        Ok(self.apply(node, g)?.into_iter().map(|codes| codes.of_type(DType::String)).collect())
    }

    fn apply(&self, mut node: Node, g: &mut Builder) -> Result<Vec<Item>> {
        let stored = node.optional(0).map(|first| g.dtype(first)).filter(|_| self.widens);
        for (item, name) in node.items.iter_mut().zip(&node.proto.input).filter(|_| self.widens) {
            if let Item::Tensor(value) = item {
                let unrounded = node.scope.unrounded(name).filter(|_| !self.is_stepwise);
                *value = g.cast(unrounded.unwrap_or(*value), g.dtype(*value).arithmetic())?;
            }
        }
        let mut results = match self.definition {
            Outputs::One(definition) => vec![definition(&node, g)?],
            Outputs::Many(definition) => definition(&node, g)?,
            Outputs::Items(definition) => return definition(&node, g),
        };
        for (result, name) in results.iter_mut().zip(&node.proto.output).take(self.narrowed) {
            if let Some(stored) = stored.filter(|stored| stored.arithmetic() == g.dtype(*result)) {
                let wide = std::mem::replace(result, g.cast(*result, stored)?);
                // What follows from sizes is folded where they are fixed, and must not differ where they are not.
                if stored.is_float() && g.node(*result).inputs == [wide] && g.depends_on_data(wide) {
                    node.scope.offer_unrounded(name, wide);
                }
            }
        }
        Ok(results.into_iter().map(Item::Tensor).collect())
    }
}

/// Whether the operator of this name is one whose speed depends on how its sizes are spelt.
pub(crate) fn is_costly(name: &str) -> bool {
    let kinds = ["Attention", "Conv", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN", "Resize", "Upsample"];
    kinds.iter().any(|kind| name.contains(kind))
}

/// A domain's name, with the default one always as the empty string.
pub(crate) fn domain_name(domain: &[u8]) -> Cow<'_, str> {
    if domain == b"ai.onnx" { "".into() } else { text(domain) }
}

/// The row for an operator in this version of its domain, or why there is none.
pub(crate) fn find(domain: &str, name: &str, version: Option<i64>) -> Result<&'static Operator, String> {
    static TABLE: LazyLock<HashMap<(&str, &str), &Operator>> = LazyLock::new(|| {
        FAMILIES.iter().copied().flatten().map(|row| ((row.domain, row.name), row)).collect()
    });

    let Some(&(_, newest)) = DOMAINS.iter().find(|(known, _)| *known == domain) else {
        let reason = match domain {
            "com.microsoft.nchwc" | "com.ms.internal.nhwc" => {
                "ONNX Runtime laid it out for one machine: use the model from before it was optimised"
            }
            _ if domain.ends_with("training") => "training is not supported",
            _ => "unknown domain",
        };
        return Err(reason.into());
    };
    let Some(&operator) = TABLE.get(&(domain, name)) else {
        let refused = REFUSED.iter().find(|(_, names)| names.contains(&name));
        return Err(refused.map_or("unknown operator", |(reason, _)| reason).into());
    };
    match version {
        None if domain.is_empty() => Err("the model does not say which opset it uses".into()),
        Some(version) if version > newest => Err(format!("the newest known opset is {newest}")),
        Some(version) if version < operator.since => Err(format!(
            "it is known from opset {} on: convert the model with onnx.version_converter",
            operator.since
        )),
        _ => Ok(operator),
    }
}
