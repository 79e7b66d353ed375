//! The layers that stand in for attention with a state of fixed size.

use precast_graph::{Builder, Unary, Value, Window, bail, ensure};

use super::activations::{softplus, swish};
use super::attention::{merge_heads, share_heads, split_heads, tempered};
use super::convolution::finish;
use super::norms::rms_norm;
use super::{MICROSOFT, Operator, many, one};
use crate::error::Result;
use crate::flow::each_step;
use crate::node::{Node, axis};

pub(super) const OPERATORS: &[Operator] = &[
    many("CausalConvWithState", 27, causal_conv),
    many("CausalConvWithState", 1, causal_conv)
        .domain(MICROSOFT)
        .note("Only with channels first, along one axis, and with no `state_window`."),
    one("GatedRMSNorm", 1, gated_rms_norm).domain(MICROSOFT),
    many("LinearAttention", 27, linear_attention).exact(),
    many("LinearAttention", 1, linear_attention)
        .exact()
        .domain(MICROSOFT)
        .note("`state_window` is not supported."),
    many("LinearAttentionGate", 1, gates).domain(MICROSOFT),
];

fn causal_conv(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    node.refuse_flags(&["channels_last", "state_window", "state_length", "state_update_capacity"])?;
    node.refuse_flags(&["input_channels", "input_channel_offset"])?;
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let window = Window { stride: 1, dilation: node.count("dilation")?.unwrap_or(1) };
    let history = g.extent((g.axis_size(weights, 2)? - 1) * window.dilation)?;
    let padded = match node.optional(3) {
        Some(past) => {
            let message = "the state holds {left} steps, and the kernel needs {right}";
            g.require_equal(g.axis_size(past, 2)?, &history, message)?;
            g.concat(&[past, x], 2)?
        }
        None => g.pad_axis(x, 2, &history, 0, 0)?,
    };
    let (steps, weights) = (g.move_axis(padded, 1, 2)?, g.move_axis(weights, 2, 1)?);
    let weights = g.unsqueeze(weights, 3)?;
    let y = g.conv(steps, weights, &[window], g.dtype(x))?;
    let y = finish(g, y, node.optional(2))?;
    let gated = node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    Ok(vec![if gated { swish(g, y, 1.0)? } else { y }, g.slice_axis(padded, 2, g.axis_size(x, 2)?, history)?])
}

/// The state is a `[keys' depth, values' depth]` matrix for each head, and may have a type of its own.
fn linear_attention(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    node.refuse_flags(&["state_window"])?;
    let rules = [
        ("gated_delta", (true, true)),
        ("linear", (false, false)),
        ("gated", (true, false)),
        ("delta", (false, true)),
    ];
    let fits =
        node.choice("update_rule", &rules)? == (node.optional(4).is_some(), node.optional(5).is_some());
    ensure!(fits, "its `update_rule` does not agree with which of `decay` and `beta` it has");
    let dtype = g.dtype(node.input(0)?);
    let key_heads = node.required("kv_num_heads", Node::count)?;
    let heads =
        if node.flag("v_num_heads", false)? { node.required("v_num_heads", Node::count)? } else { key_heads };
    let in_heads = |g: &mut Builder, x, heads| {
        let x = g.cast(x, dtype.arithmetic())?;
        split_heads(g, x, heads)
    };
    let values = in_heads(g, node.input(2)?, heads)?;
    let keys = in_heads(g, node.input(1)?, key_heads)?;
    let keys = share_heads(g, keys, values)?;
    let mut queries = in_heads(g, node.input(0)?, node.required("q_num_heads", Node::count)?)?;
    if g.axis_size(queries, 1)?.known_at_most(heads) {
        queries = share_heads(g, queries, values)?;
    }
    let decay =
        node.optional(4).map(|x| in_heads(g, x, heads).and_then(|x| g.unary(Unary::Exp, x))).transpose()?;
    // There is one rate for each head, or one for them all.
    let rate = node.optional(5).map(|x| {
        let x = in_heads(g, x, if g.axis_size(x, 2)?.is(1) { 1 } else { heads })?;
        g.reshape_axes(x, 3..4, &[1.into()])
    });
    let rate = rate.transpose()?;

    let [batch, _, tokens, depth] = &g.shape(keys)[..] else { bail!("its keys need three axes") };
    let shape = [batch.clone(), heads.into(), depth.clone(), g.axis_size(values, 3)?];
    let past = node.optional(3).map_or_else(|| g.full(dtype, &shape, 0), Ok)?;
    let initial = g.respell(past, &shape, "the state has a size of {left} where {right} is needed")?;
    let initial = g.cast(initial, dtype.arithmetic())?;
    for x in [queries, values].into_iter().chain(decay).chain(rate) {
        g.require_equal(g.axis_size(x, 2)?, tokens, "an input has {left} tokens, and the keys {right}")?;
    }
    let results = each_step(g, tokens.clone(), &[initial], |g, time, carried| {
        let row = |g: &mut Builder, x| g.stride_axis(x, 2, time, 1, 1);
        let column = |g: &mut Builder, x| row(g, x).and_then(|row| g.move_axis(row, 3, 2));
        let (mut state, mut value) = (carried[0], row(g, values)?);
        if let Some(decay) = decay {
            state = column(g, decay).and_then(|decay| g.times(state, decay))?;
        }
        if let Some(rate) = rate {
            let recalled = row(g, keys).and_then(|key| g.matmul(key, state))?;
            let error = g.minus(value, recalled)?;
            value = row(g, rate).and_then(|rate| g.times(error, rate))?;
        }
        let state = column(g, keys).and_then(|key| g.mul_add(key, value, state))?;
        let (query, shared) = (row(g, queries)?, share_heads(g, state, queries)?);
        let output = g.matmul(query, shared)?;
        Ok([state, g.squeeze(output, 2)?].into_iter().chain(node.wants(2).then_some(state)).collect())
    })?;
    let y = g.move_axis(results[1], 0, 2)?;
    let y = tempered(g, y, node.optional_float("scale")?.filter(|&scale| scale != 0.0), depth.clone())?;
    let y = merge_heads(g, y)?;
    let mut outputs = vec![g.cast(y, dtype)?, g.cast(results[0], g.dtype(past))?];
    if let Some(&states) = results.get(2) {
        let states = g.move_axis(states, 0, 1)?;
        outputs.push(g.cast(states, g.dtype(past))?);
    }
    Ok(outputs)
}

/// The decay, as its logarithm, and the rate of a [`linear_attention`].
fn gates(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let step = g.plus(node.input(0)?, node.input(1)?)?;
    let step = softplus(g, step)?;
    let decay = g.times(step, node.input(2)?)?;
    let rate = node.optional(3).map(|logits| g.unary(Unary::Sigmoid, logits)).transpose()?;
    Ok([decay].into_iter().chain(rate).collect())
}

/// Each head, which is as wide as the scale, has a norm of its own.
fn gated_rms_norm(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, scale, gate) = (node.input(0)?, node.input(1)?, node.input(2)?);
    let (last, width) = (axis(-1, g.rank(x))?, g.axis_size(scale, 0)?);
    let heads = g.reshape_axes(x, last..last + 1, &[g.axis_size(x, last)?.floor_div(&width), width])?;
    let (heads, _) = rms_norm(g, heads, &[last + 1], node.float("epsilon", 1e-5)?)?;
    let heads = g.times(heads, scale)?;
    let y = g.reshape(heads, &g.shape(x))?;
    let is_swish = node.choice("activation", &[("silu", true), ("swish", true), ("sigmoid", false)])?;
    let gate = if is_swish { swish(g, gate, 1.0)? } else { g.unary(Unary::Sigmoid, gate)? };
    g.times(y, gate)
}
