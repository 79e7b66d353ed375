//! Operators with bodies: `If`, `Loop` and `Scan`.

use precast_graph::{Builder, Value, bail, ensure};
use precast_tensor::DType;

use super::{Operator, items, many};
use crate::error::Result;
use crate::flow::{Round, branch, repeat, scalar_flag};
use crate::node::{Item, Node, axis};

pub(super) const OPERATORS: &[Operator] = &[
    items("If", 1, choose),
    items("Loop", 1, iterate).wrapped().note("A loop-carried value may change its shape, but not its rank."),
    many("Scan", 8, scan).exact(),
];

fn choose(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    let condition = scalar_flag(g, node.input(0)?)?;
    let condition = g.size(condition)?;
    branch(g, condition, |g, taken| {
        node.body(if taken { "then_branch" } else { "else_branch" }, Vec::new(), g)
    })
}

fn tensors(items: &[Item]) -> Result<Vec<Value>> {
    let tensor = |item: &Item| match *item {
        Item::Tensor(value) => Ok(value),
        _ => bail!("its body gives strings, a sequence or an optional where a tensor of numbers is needed"),
    };
    items.iter().map(tensor).collect()
}

fn iterate(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    let trips = node.optional(0).map_or(Ok(i64::MAX.into()), |trips| g.size(trips))?;
    // The specification ignores the body's condition where the node has none, but no runtime does.
    let condition = node.optional(1).map_or_else(|| g.scalar(DType::Bool, 1), Ok)?;
    let initial = node.items.get(2..).unwrap_or_default();
    repeat(g, &trips, Some(condition), initial, |g, counter, carried| {
        let own = [g.size_value(counter), g.scalar(DType::Bool, 1)?].map(Item::Tensor);
        let outputs = node.body("body", own.into_iter().chain(carried).collect(), g)?;
        ensure!(outputs.len() > initial.len(), "its body gives too few values");
        let (carried, kept) = outputs[1..].split_at(initial.len());
        Ok(Round {
            condition: tensors(&outputs[..1])?.pop(),
            carried: carried.to_vec(),
            kept: tensors(kept)?,
        })
    })
}

/// Entry `n` of an attribute that has one for each scanned input or output, and is 0 by default.
fn entry(node: &Node, name: &str, n: usize) -> Result<i64> {
    Ok(node.ints(name)?.and_then(|entries| entries.get(n).copied()).unwrap_or(0))
}

fn scan(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let (first, scanned) = (usize::from(node.version < 9), node.required("num_scan_inputs", Node::count)?);
    let inputs = (first..node.items.len()).map(|number| node.input(number)).collect::<Result<Vec<_>>>()?;
    let Some(states) = inputs.len().checked_sub(scanned) else { bail!("it has fewer inputs than it scans") };
    if node.version >= 9 {
        return scan_once(node, g, &inputs[..states], &inputs[states..], "scan_input_directions");
    }
    // Opset 8 scans each item of a batch, for a length of its own.
    let (batch, longest) = (g.axis_size(inputs[states], 0)?, g.axis_size(inputs[states], 1)?);
    for &input in inputs.iter().chain(&node.optional(0)) {
        g.require_equal(g.axis_size(input, 0)?, &batch, "its inputs have batches of {left} and {right}")?;
    }
    g.repeat(batch, false, &[], |g, item, _| {
        let mut rows = inputs.iter().map(|&input| g.at(input, 0, item)).collect::<Result<Vec<_>>>()?;
        if let Some(lengths) = node.optional(0) {
            let length = g.at(lengths, 0, item)?;
            let length = g.extent_from(length)?;
            for row in &mut rows[states..] {
                *row = g.slice_axis(*row, 0, 0, &length)?;
            }
        }
        let mut results = scan_once(node, g, &rows[..states], &rows[states..], "directions")?;
        for result in &mut results[states..] {
            *result = g.pad_axis(*result, 0, 0, &longest - g.axis_size(*result, 0)?, 0)?;
        }
        Ok(results)
    })
}

fn scan_once(
    node: &Node,
    g: &mut Builder,
    states: &[Value],
    scanned: &[Value],
    directions: &str,
) -> Result<Vec<Value>> {
    let mut sources = Vec::new();
    for (n, &x) in scanned.iter().enumerate() {
        let x = g.move_axis(x, axis(entry(node, "scan_input_axes", n)?, g.rank(x))?, 0)?;
        sources.push(if entry(node, directions, n)? == 0 { x } else { g.reverse(x, 0)? });
    }
    let length = g.axis_size(sources[0], 0)?;
    for &source in &sources {
        g.require_equal(g.axis_size(source, 0)?, &length, "it scans inputs of lengths {left} and {right}")?;
    }
    let mut results = g.repeat(length, false, states, |g, step, states| {
        let rows = sources.iter().map(|&source| g.at(source, 0, step)).collect::<Result<Vec<_>>>()?;
        tensors(&node.body("body", states.iter().copied().chain(rows).map(Item::Tensor).collect(), g)?)
    })?;
    for (n, y) in results[states.len()..].iter_mut().enumerate() {
        if entry(node, "scan_output_directions", n)? != 0 {
            *y = g.reverse(*y, 0)?;
        }
        *y = g.move_axis(*y, 0, axis(entry(node, "scan_output_axes", n)?, g.rank(*y))?)?;
    }
    Ok(results)
}
