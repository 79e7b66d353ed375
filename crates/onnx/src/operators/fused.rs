//! The operators into which ONNX Runtime's optimisers fuse a few others, taken apart again.

use precast_graph::{Builder, Combine, Value};
use precast_tensor::DType;

use super::activations::swish;
use super::convolution::conv;
use super::linear::{gemm, scaled, transposed_if};
use super::named_activations::Activation;
use super::norms::{Standardised, affine, rms_norm, scaled_rms_norm, standardise};
use super::quantisation::Grid;
use super::{MICROSOFT, Operator, many, one};
use crate::error::Result;
use crate::node::{Node, axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("BiasGelu", 1, |node, g| biased_gelu(node, g, false)).domain(MICROSOFT),
    many("EmbedLayerNormalization", 1, embed_layer_norm).domain(MICROSOFT).exact(),
    one("FastGelu", 1, |node, g| biased_gelu(node, g, true)).domain(MICROSOFT),
    one("FusedConv", 1, fused_conv).domain(MICROSOFT),
    one("FusedGemm", 1, fused_gemm).domain(MICROSOFT),
    one("FusedMatMul", 1, fused_matmul).domain(MICROSOFT),
    one("GatedAdd", 1, gated_add).domain(MICROSOFT).note("`gate_weight` is not supported."),
    one("Gelu", 1, |node, g| g.gelu(node.input(0)?, false)).domain(MICROSOFT),
    many("QEmbedLayerNormalization", 1, quantised_embed_layer_norm).domain(MICROSOFT).exact(),
    one("QuickGelu", 1, |node, g| swish(g, node.input(0)?, node.float("alpha", 1.702)?)).domain(MICROSOFT),
    SIMPLIFIED_LAYER_NORM,
    SIMPLIFIED_LAYER_NORM.domain(MICROSOFT),
    one("TransposeMatMul", 1, fused_matmul).domain(MICROSOFT),
    many("SkipLayerNormalization", 1, |node, g| skip_norm(node, g, true)).domain(MICROSOFT).exact(),
    many("SkipSimplifiedLayerNormalization", 1, |node, g| skip_norm(node, g, false))
        .domain(MICROSOFT)
        .exact(),
];

/// ONNX Runtime writes it in the default domain, where ONNX does not define it.
const SIMPLIFIED_LAYER_NORM: Operator =
    many("SimplifiedLayerNormalization", 1, simplified_layer_norm).exact();

fn plus_optional(g: &mut Builder, x: Value, addend: Option<Value>) -> Result<Value> {
    addend.map_or(Ok(x), |addend| g.plus(x, addend))
}

fn biased_gelu(node: &Node, g: &mut Builder, approximate: bool) -> Result<Value> {
    let x = plus_optional(g, node.input(0)?, node.optional(1))?;
    g.gelu(x, approximate)
}

fn gated_add(node: &Node, g: &mut Builder) -> Result<Value> {
    node.refuse_inputs(3, &["gate_weight"])?;
    g.mul_add(node.input(1)?, node.input(2)?, node.input(0)?)
}

fn activated(node: &Node, g: &mut Builder, x: Value, parameters: &[Option<f32>]) -> Result<Value> {
    let Some(name) = node.string("activation")? else { return Ok(x) };
    Activation::named(&name, |n| parameters.get(n).copied().flatten())?.apply(g, x)
}

fn fused_conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let y = conv(node, g)?;
    let y = plus_optional(g, y, node.optional(3))?;
    let parameters: Vec<_> = node.floats("activation_params")?.into_iter().flatten().map(Some).collect();
    activated(node, g, y, &parameters)
}

fn fused_gemm(node: &Node, g: &mut Builder) -> Result<Value> {
    let second = node.optional_float("activation_beta")?.or(node.optional_float("activation_gamma")?);
    let y = gemm(node, g)?;
    activated(node, g, y, &[node.optional_float("activation_alpha")?, second])
}

fn fused_matmul(node: &Node, g: &mut Builder) -> Result<Value> {
    let operand = |g: &mut Builder, number, batch_flag, flag| {
        let x = node.input(number)?;
        let x = if node.flag(batch_flag, false)? { g.move_axis(x, 0, axis(-2, g.rank(x))?)? } else { x };
        transposed_if(g, x, node.flag(flag, false)?)
    };
    let (a, b) = (operand(g, 0, "transBatchA", "transA")?, operand(g, 1, "transBatchB", "transB")?);
    let product = g.matmul(a, b)?;
    scaled(g, product, node.float("alpha", 1.0)?)
}

/// An input that may be left out, in a type that has arithmetic.
fn widened(node: &Node, g: &mut Builder, number: usize) -> Result<Option<Value>> {
    node.optional(number).map(|value| g.cast(value, g.dtype(value).arithmetic())).transpose()
}

fn simplified_layer_norm(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (y, inverse) = scaled_rms_norm(node, g)?;
    Ok(vec![y, g.cast(inverse, node.dtype("stash_type")?.unwrap_or(DType::F32))?])
}

fn epsilon(node: &Node) -> Result<f32> {
    node.float("epsilon", 1e-12)
}

/// A norm of the sum of the first two inputs and a bias. Only one that `centres` has a `beta`.
fn skip_norm(node: &Node, g: &mut Builder, centres: bool) -> Result<Vec<Value>> {
    let (dtype, axes) = (g.dtype(node.input(0)?), [axis(-1, g.rank(node.input(0)?))?]);
    let [x, skip, gamma] = [0, 1, 2].map(|number| g.cast(node.input(number)?, dtype.arithmetic()));
    let (beta, bias) =
        if centres { (widened(node, g, 3)?, widened(node, g, 4)?) } else { (None, widened(node, g, 3)?) };
    let x = plus_optional(g, x?, bias)?;
    let sum = g.plus(x, skip?)?;
    let Standardised { value, mean, inverse } = if centres {
        standardise(g, sum, &axes, epsilon(node)?)?
    } else {
        let (value, inverse) = rms_norm(g, sum, &axes, epsilon(node)?)?;
        Standardised { value, mean: g.full(DType::F32, &g.shape(inverse), 0)?, inverse }
    };
    let y = affine(g, value, gamma?, beta)?;
    [(y, dtype), (mean, DType::F32), (inverse, DType::F32), (sum, dtype)]
        .map(|(result, dtype)| g.cast(result, dtype))
        .into_iter()
        .collect()
}

/// The normalised sum of embeddings, each sequence's length, and the sum itself. `real` gives the
/// `f32` values of elements of the input of some number.
fn embed(
    node: &Node,
    g: &mut Builder,
    positions: Option<Value>,
    real: impl Fn(&mut Builder, usize, Value) -> Result<Value>,
) -> Result<[Value; 3]> {
    let rows = |g: &mut Builder, table, indices| {
        let indices = g.natural_indices(indices)?;
        let rows = g.take(node.input(table)?, 0, indices)?;
        real(g, table, rows)
    };
    let tokens = node.input(0)?;
    let positions = positions.map_or_else(|| g.iota(g.axis_size(tokens, 1)?), Ok)?;
    let (words, places) = (rows(g, 2, tokens)?, rows(g, 3, positions)?);
    let segments = node.optional(1).map(|segments| rows(g, 4, segments)).transpose()?;
    let sum = g.plus(words, places)?;
    let sum = plus_optional(g, sum, segments)?;
    let (gamma, beta) = (real(g, 5, node.input(5)?)?, real(g, 6, node.input(6)?)?);
    let y = standardise(g, sum, &[2], epsilon(node)?)?.value;

    let mask = node.optional(7).map_or_else(|| g.full(DType::I32, &g.shape(tokens), 0), Ok)?;
    let is_token = g.equal(mask, 1)?;
    let ones = g.cast(is_token, DType::I32)?;
    let lengths = g.reduce(Combine::Sum, ones, &[1])?;
    Ok([g.mul_add(y, gamma, beta)?, g.squeeze(lengths, 1)?, sum])
}

fn embed_layer_norm(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let [y, lengths, sum] = embed(node, g, node.optional(8), |g, _, x| g.cast(x, DType::F32))?;
    let dtype = g.dtype(node.input(2)?);
    Ok(vec![g.cast(y, dtype)?, lengths, g.cast(sum, dtype)?])
}

fn quantised_embed_layer_norm(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let real = |g: &mut Builder, number: usize, codes| {
        Grid { scale: node.input(number + 6)?, zero: node.optional(number + 11) }.dequantise(g, codes)
    };
    Ok(embed(node, g, None, real)?[..2].to_vec())
}
