//! The attention operators of ONNX Runtime, with their masks and caches.

use precast_graph::{Builder, Combine, Coordinate, Unary, Value, bail, ensure};
use precast_tensor::{DType, Size};

use super::activations::softmax;
use super::attention::{Mask, appended, as_stored, capped, merge_heads, mix, scores, split_heads};
use super::constants::positions;
use super::quantisation::Grid;
use super::quantised::rescaled_product;
use super::rotary::{Angles, counting_from};
use super::slicing::split_into;
use super::{MICROSOFT, Operator, many};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    many("Attention", 1, self_attention).domain(MICROSOFT).note(SELF_ATTENTION_LIMITS),
    many("GroupQueryAttention", 1, group_query_attention).domain(MICROSOFT).note(
        "Quantised and sliding caches, `query_seqlens`, the norm weights and `qk_output` are not supported.",
    ),
    many("MultiHeadAttention", 1, multi_head_attention)
        .domain(MICROSOFT)
        .note("Packed inputs and the output `qk` are not supported."),
    many("QAttention", 1, quantised_self_attention).domain(MICROSOFT).note(SELF_ATTENTION_LIMITS),
];

const SELF_ATTENTION_LIMITS: &str =
    "`do_rotary`, a 4-D mask and a shared buffer for the KV cache are not supported.";

/// The bias of a hidden key. It is finite, so that a query that is only padding gives no NaN.
const HIDDEN: f64 = f32::MIN as f64;

/// In this domain a scale of 0 asks for the default.
fn scale(node: &Node) -> Result<Option<f32>> {
    Ok(node.optional_float("scale")?.filter(|&scale| scale != 0.0))
}

/// Which keys are not padding, from a mask of flags, of ends, or of ends and then starts.
fn unpadded(g: &mut Builder, scores: Value, mask: Value) -> Result<Value> {
    let mask = g.cast(mask, DType::I64)?;
    match g.shape(mask)[..] {
        [ref count] => {
            let (batch, keys) = (g.axis_size(scores, 0)?, positions(g, scores, 3)?);
            let ends = g.slice_axis(mask, 0, 0, &batch)?;
            let has_starts = count.equal_to(&batch * 2);
            let starts = g.stride_axis(mask, 0, &batch * &has_starts, 1, batch)?;
            let starts = g.times(starts, has_starts)?;
            let (starts, ends) = (g.along(starts, 0, 4)?, g.along(ends, 0, 4)?);
            let (begun, not_ended) = (g.at_most(starts, keys)?, g.less(keys, ends)?);
            g.and(begun, not_ended)
        }
        [_, _] | [_, _, _] => {
            let flags = g.less(0, mask)?;
            g.reshape_axes(flags, 1..1, &vec![1.into(); 4 - g.rank(mask)])
        }
        _ => bail!("a mask of type {} is not supported", g.ty(mask)),
    }
}

/// What restricts an attention of the BERT kind.
struct Masks {
    padding: Option<Value>,
    bias: Option<Value>,
    /// How many keys come from a cache, and so before the first query.
    past: Size,
}

/// The attention of queries, keys and values in heads, with its heads merged.
fn attend(node: &Node, g: &mut Builder, [queries, keys, values]: [Value; 3], masks: Masks) -> Result<Value> {
    let scores = scores(g, queries, keys, scale(node)?)?;
    let mut mask = Mask::new(scores, masks.bias, HIDDEN);
    if let Some(padding) = masks.padding {
        let (visible, zero) = (unpadded(g, scores, padding)?, g.scalar(g.dtype(scores), 0)?);
        let penalty = g.select(visible, zero, node.float("mask_filter_value", -10000.0)?)?;
        mask.bias = Some(masks.bias.map_or(Ok(penalty), |bias| g.plus(bias, penalty))?);
    }
    if node.flag("unidirectional", false)? {
        // A lone query sees every key, even those of another sequence.
        let offset = g.size_value(masks.past + g.axis_size(scores, 2)?.equal_to(1) * g.axis_size(scores, 3)?);
        mask.keep_near(g, offset, None, Some(0))?;
    }
    let logits = mask.logits(g)?;
    let weights = softmax(g, logits, &[3])?;
    let y = mix(g, weights, values)?;
    merge_heads(g, y)
}

/// Attention of `projected`, which holds queries, keys and values side by side, and the new cache. Like `past`, that
/// has the keys stacked on the values.
fn attend_to_self(
    node: &Node,
    g: &mut Builder,
    projected: Value,
    [padding, past, bias]: [Option<Value>; 3],
) -> Result<Vec<Value>> {
    node.refuse_flags(&["do_rotary", "past_present_share_buffer"])?;
    let widths = match node.ints("qkv_hidden_sizes")?.unwrap_or_default()[..] {
        [] => vec![g.axis_size(projected, 2)?.floor_div(3); 3],
        [queries, keys, values] => vec![queries.into(), keys.into(), values.into()],
        _ => bail!("its attribute \"qkv_hidden_sizes\" must have three values"),
    };
    let (mut parts, heads) = (split_into(g, projected, 2, widths)?, node.required("num_heads", Node::count)?);
    for part in &mut parts {
        *part = split_heads(g, *part, heads)?;
    }
    let mut present = (past.is_some() || node.wants(1)).then(|| g.stack(&parts[1..], 0)).transpose()?;
    if let (Some(_), Some(present)) = (past, &mut present) {
        *present = appended(g, past, *present)?;
        for half in 0..2 {
            let stored = g.at(as_stored(g, *present), 0, half)?;
            parts[1 + half] = g.cast(stored, g.dtype(projected))?;
        }
    }
    let masks = Masks { padding, bias, past: past.map_or(Ok(0.into()), |past| g.axis_size(past, 3))? };
    Ok([attend(node, g, [parts[0], parts[1], parts[2]], masks)?].into_iter().chain(present).collect())
}

fn self_attention(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let projected = g.matmul(node.input(0)?, node.input(1)?)?;
    let projected = node.optional(2).map_or(Ok(projected), |bias| g.plus(projected, bias))?;
    attend_to_self(node, g, projected, [3, 4, 5].map(|input| node.optional(input)))
}

fn quantised_self_attention(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let x = (node.input(0)?, Grid { scale: node.input(3)?, zero: node.optional(6) });
    let weights = (node.input(1)?, Grid { scale: node.input(4)?, zero: node.optional(7) });
    let projected = rescaled_product(g, x, weights, node.optional(2))?;
    attend_to_self(node, g, projected, [node.optional(5), node.optional(8), None])
}

fn multi_head_attention(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    ensure!(node.optional(2).is_some(), "packed queries, keys and values are not supported");
    ensure!(!node.wants(3), "its output \"qk\" is not supported");
    let mut parts = [node.input(0)?, node.input(1)?, node.input(2)?];
    let mut start = Size::from(0);
    // Keys and values that come in heads are an earlier step's, and have had their bias.
    for part in parts.iter_mut() {
        if g.rank(*part) == 4 {
            continue;
        }
        if let Some(bias) = node.optional(3) {
            let width = g.axis_size(*part, 2)?;
            let bias = g.slice_axis(bias, 0, &start, &width)?;
            (*part, start) = (g.plus(*part, bias)?, start + width);
        }
        *part = split_heads(g, *part, node.required("num_heads", Node::count)?)?;
    }
    if node.optional(6).is_some() && node.optional(8).is_some() {
        return attend_within_buffers(node, g, parts);
    }
    let (keys, values) = (appended(g, node.optional(6), parts[1])?, appended(g, node.optional(7), parts[2])?);
    let masks = Masks {
        padding: node.optional(4),
        bias: node.optional(5),
        past: g.axis_size(keys, 2)? - g.axis_size(parts[1], 2)?,
    };
    let y = attend(node, g, [parts[0], keys, values], masks)?;
    Ok(vec![y, keys, values])
}

/// The attention of a node whose caches keep their size. Their first `past_sequence_length` tokens count, and the
/// new ones are written after those.
fn attend_within_buffers(
    node: &Node,
    g: &mut Builder,
    [queries, keys, values]: [Value; 3],
) -> Result<Vec<Value>> {
    let (held, tokens) = (g.extent_from(node.input(8)?)?, g.axis_size(keys, 2)?);
    let end = &held + &tokens;
    let first = g.size_value(&held);
    let mut cache = |buffer: Value, new: Value| -> Result<[Value; 2]> {
        g.require_at_most(&end, g.axis_size(buffer, 2)?, "{left} tokens do not fit a cache of {right}")?;
        let present = written(g, as_stored(g, buffer), new, first)?;
        let Some(sources) = node.optional(9) else {
            return Ok([first_tokens(g, present, &end, new)?, present]);
        };
        let past = first_tokens(g, present, &held, new)?;
        let past = from_beams(g, past, sources, &tokens)?;
        Ok([g.concat(&[past, new], 2)?, present])
    };
    let ([keys, present_keys], [values, present_values]) =
        (cache(node.input(6)?, keys)?, cache(node.input(7)?, values)?);
    let masks = Masks { padding: node.optional(4), bias: node.optional(5), past: held };
    Ok(vec![attend(node, g, [queries, keys, values], masks)?, present_keys, present_values])
}

/// `cache` with the tokens of `new` from the position `first` on, of which there may be one for each item of the batch.
fn written(g: &mut Builder, cache: Value, new: Value, first: Value) -> Result<Value> {
    let (mut shape, new) = (g.shape(cache), g.cast(new, g.dtype(cache))?);
    ensure!(shape.len() == 4, "its cache must have four axes, and is {}", g.ty(cache));
    shape[2] = g.axis_size(new, 2)?;
    let new = g.respell(new, &shape, "new tokens have a size of {left} where the cache has {right}")?;
    let (first, steps) = (g.along(first, 0, 4)?, positions(g, new, 2)?);
    let slots = g.plus(first, steps)?;
    g.scatter(cache, new, &g.indexed_along(cache, 2), &[slots], None)
}

/// The first `count` tokens of a cache, in the type of `like`.
fn first_tokens(g: &mut Builder, cache: Value, count: &Size, like: Value) -> Result<Value> {
    let tokens = g.slice_axis(cache, 2, 0, count)?;
    g.cast(tokens, g.dtype(like))
}

/// Each token of a cache from the beam that `sources`, which is `[batch, beams, room]`, names for it. As in ONNX
/// Runtime, that counts only in a step of one token, with several beams.
fn from_beams(g: &mut Builder, past: Value, sources: Value, tokens: &Size) -> Result<Value> {
    ensure!(g.rank(sources) == 3, "its input \"cache_indirection\" must have three axes");
    let (shape, beams) = (g.shape(past), g.axis_size(sources, 1)?);
    let sources = g.slice_axis(sources, 2, 0, &shape[2])?;
    let (sources, own) = (g.cast(sources, DType::I64)?, positions(g, sources, 1)?);
    let is_followed = g.less(0, tokens.equal_to(1) * (&beams - 1))?;
    let sources = g.select(is_followed, sources, own)?;
    let sources = g.guard_range(sources, 0, &beams - 1, "a token comes from a beam that there is not")?;
    let items = positions(g, sources, 0)?;
    let rows = g.mul_add(items, beams, sources)?;
    let rows = g.reshape(rows, &[shape[0].clone(), 1.into(), shape[2].clone(), 1.into()])?;
    g.gather(past, &g.indexed_along(past, 0), &[rows], &shape)
}

/// A cache of at least `total` tokens: for each item of the batch, the first `held` of `past`, then `new`, then zeros.
/// In a cache that a session has kept in place, what lay beyond stays, as it does in a buffer that ONNX Runtime shares.
fn cached(g: &mut Builder, past: Option<Value>, new: Value, held: Value, total: &Size) -> Result<Value> {
    let Some(past) = past.map(|past| as_stored(g, past)) else {
        let mut shape = g.shape(new);
        shape[2] = total.clone();
        let zeros = g.full(g.dtype(new), &shape, 0)?;
        return written(g, zeros, new, held);
    };
    let (room, mut shape) = (g.axis_size(past, 2)?, g.shape(past));
    shape[2] = total.greater(&room) - &room;
    let zeros = g.full(g.dtype(past), &shape, 0)?;
    let grown = g.concat(&[past, zeros], 2)?;

    let unchecked = g.resumed(past).choose(0, room);
    let old = g.stride_axis(past, 2, 0, 1, unchecked)?;
    let [slots, ends] = [positions(g, old, 2)?, g.along(held, 0, 4)?].map(|x| g.broadcast(x, &g.shape(old)));
    let is_held = g.less(slots?, ends?)?;
    let old = g.select(is_held, old, 0)?;
    let cleared = g.scatter(grown, old, &[0, 1, 2, 3].map(Coordinate::Axis), &[], None)?;
    written(g, cleared, new, held)
}

/// A softmax along the keys, with one more logit whose weight is thrown away.
fn softmax_with_sink(g: &mut Builder, logits: Value, sink: Value) -> Result<Value> {
    let (sink, greatest) = (g.along(sink, 1, 4)?, g.reduce(Combine::Max, logits, &[3])?);
    let greatest = g.max(greatest, sink)?;
    let [weights, lost] = [logits, sink].map(|x| {
        let shifted = g.minus(x, greatest)?;
        g.unary(Unary::Exp, shifted)
    });
    let (weights, lost) = (weights?, lost?);
    let total = g.reduce(Combine::Sum, weights, &[3])?;
    let total = g.plus(total, lost)?;
    g.divide(weights, total)
}

/// The queries, keys and values of a grouped attention, which may all be in its first input.
fn grouped_heads(node: &Node, g: &mut Builder) -> Result<[Value; 3]> {
    let (heads, shared) =
        (node.required("num_heads", Node::count)?, node.required("kv_num_heads", Node::count)?);
    if let Some(keys) = node.optional(1) {
        let queries = split_heads(g, node.input(0)?, heads)?;
        return Ok([queries, split_heads(g, keys, shared)?, split_heads(g, node.input(2)?, shared)?]);
    }
    let packed = split_heads(g, node.input(0)?, heads + 2 * shared)?;
    let parts = split_into(g, packed, 1, vec![heads.into(), shared.into(), shared.into()])?;
    Ok([parts[0], parts[1], parts[2]])
}

/// The positions that a node is given, but that a first prompt counts up from the very first of them.
fn stated_positions(g: &mut Builder, given: Value, tokens: &Size, total: &Size) -> Result<Value> {
    let all = g.along(given, 0, 1)?;
    let first = g.slice_axis(all, 0, 0, 1)?;
    let (counted, is_prompt) = (counting_from(g, first, tokens.clone())?, g.equal(tokens, total)?);
    g.select(is_prompt, counted, given)
}

fn group_query_attention(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    node.refuse_inputs(12, &["k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"])?;
    node.refuse_flags(&["sliding_window_cache", "kv_cache_bit_width", "qk_output"])?;
    let [mut queries, mut keys, values] = grouped_heads(node, g)?;
    let tokens = g.axis_size(queries, 2)?;
    g.require_equal(g.axis_size(keys, 2)?, &tokens, "there are {left} new keys for {right} queries")?;

    let total = g.size(node.input(6)?)?;
    g.require_at_most(&tokens, &total, "there are {left} new tokens, and {right} in all")?;
    let total = if total.fixed().is_some() { total } else { g.derived(total)? };
    let last = g.cast(node.input(5)?, DType::I64)?;
    let last = g.guard_range(last, 0, &total - 1, "a sequence is longer than the total length")?;

    // A first prompt that is padded on the right has fewer tokens in all than this step has.
    let counts = g.plus(last, 1)?;
    let held = g.minus(counts, &tokens)?;
    let held = g.max(held, 0)?;
    if node.flag("do_rotary", false)? {
        let positions = match node.optional(9) {
            Some(given) => stated_positions(g, given, &tokens, &total)?,
            None => counting_from(g, held, tokens)?,
        };
        let (angles, interleaved) =
            (Angles::at(node, g, 7, positions)?, node.flag("rotary_interleaved", false)?);
        (queries, keys) = (angles.turn(g, queries, interleaved)?, angles.turn(g, keys, interleaved)?);
    }

    let present_keys = cached(g, node.optional(3), keys, held, &total)?;
    let present_values = cached(g, node.optional(4), values, held, &total)?;
    let (keys, values) =
        (first_tokens(g, present_keys, &total, keys)?, first_tokens(g, present_values, &total, values)?);

    let scores = scores(g, queries, keys, scale(node)?)?;
    let mut mask = Mask::new(capped(node, g, scores)?, None, HIDDEN);
    if let Some(bias) = node.optional(10) {
        let given = g.axis_size(bias, 3)?.lesser(&total);
        let bias = g.stride_axis(bias, 3, 0, 1, &given)?;
        mask.bias = Some(g.pad_axis(bias, 3, 0, &total - given, 0)?);
    }
    let behind = node.optional_int("local_window_size")?.filter(|&size| size > 0).map(|size| size - 1);
    mask.keep_first(g, counts)?;
    mask.keep_near(g, held, behind, node.flag("causal", true)?.then_some(0))?;
    let logits = mask.logits(g)?;
    let weights = match node.optional(11) {
        Some(sink) => softmax_with_sink(g, logits, sink)?,
        None if node.int("smooth_softmax", 0)? == 1 => {
            let sink = g.scalar(g.dtype(logits), 0)?;
            softmax_with_sink(g, logits, sink)?
        }
        None => softmax(g, logits, &[3])?,
    };
    let y = mix(g, weights, values)?;
    Ok(vec![merge_heads(g, y)?, present_keys, present_values])
}
