//! Operators on sequences and optionals.

use precast_graph::{Builder, Value, bail, ensure};
use precast_tensor::proto::STRING;
use precast_tensor::{DType, Size};

use super::slicing::split_into;
use super::{Operator, items, one};
use crate::error::Result;
use crate::flow::{Round, repeat};
use crate::node::{Item, Node};
use crate::sequence::{MAX_LIST, Sequence, Stack};

pub(super) const OPERATORS: &[Operator] = &[
    one("ConcatFromSequence", 11, concat).exact(),
    items("Optional", 15, |node, _| Ok(vec![node.items.first().cloned().unwrap_or(Item::Absent)])).wrapped(),
    items("OptionalGetElement", 15, optional_element).wrapped(),
    one("OptionalHasElement", 15, has_element).exact().wrapped(),
    one("SequenceAt", 11, at).exact(),
    items("SequenceConstruct", 11, |node, _| Ok(vec![list(node.inputs()?)])),
    items("SequenceEmpty", 11, empty),
    items("SequenceErase", 11, erase),
    items("SequenceInsert", 11, insert),
    one("SequenceLength", 11, |node, g| Ok(g.size_value(sequence(node)?.length(g)))).exact(),
    items("SequenceMap", 17, map),
    items("SplitToSequence", 11, |node, g| Ok(vec![Item::Sequence(split(node, g)?)])),
];

fn list(values: Vec<Value>) -> Item {
    Item::Sequence(Sequence::List(values.into()))
}

/// The node's first input.
fn sequence<'a>(node: &'a Node) -> Result<&'a Sequence> {
    match node.items.first() {
        Some(Item::Sequence(sequence)) => Ok(sequence),
        _ => bail!("its first input is not a sequence"),
    }
}

fn empty(node: &Node, _: &mut Builder) -> Result<Vec<Item>> {
    let is_text = node.int("dtype", 0)? == i64::from(STRING);
    Ok(vec![if is_text { list(Vec::new()).of_type(DType::String) } else { list(Vec::new()) }])
}

fn has_element(node: &Node, g: &mut Builder) -> Result<Value> {
    let is_present = g.size_value(match node.items.first() {
        None | Some(Item::Absent) => 0.into(),
        Some(Item::Optional(is_present, _)) => is_present.clone(),
        Some(_) => Size::from(1),
    });
    g.cast(is_present, DType::Bool)
}

fn optional_element(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    match node.items.first() {
        None | Some(Item::Absent) => bail!("the optional is empty"),
        Some(item) => Ok(vec![item.clone().present(g)?]),
    }
}

fn concat(node: &Node, g: &mut Builder) -> Result<Value> {
    sequence(node)?.join(g, node.required("axis", Node::optional_int)?, node.flag("new_axis", false)?)
}

fn at(node: &Node, g: &mut Builder) -> Result<Value> {
    let position = g.size(node.input(1)?)?;
    sequence(node)?.at(g, position)
}

fn erase(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    let position = node.optional(1).map_or(Ok((-1).into()), |position| g.size(position))?;
    Ok(vec![Item::Sequence(sequence(node)?.splice(g, position, 1, &[])?)])
}

fn insert(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    let sequence = sequence(node)?;
    let position = node.optional(2).map_or(Ok(sequence.length(g)), |position| g.size(position))?;
    Ok(vec![Item::Sequence(sequence.splice(g, position, 0, &[node.input(1)?])?)])
}

fn map(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    let (length, mut results) = (sequence(node)?.length(g), vec![list(Vec::new()); node.output_count()]);
    let step = |g: &mut Builder, position: &Size, results: Vec<Item>| {
        let element = |item: &Item| match item {
            Item::Sequence(sequence) => sequence.at(g, position.clone()).map(Item::Tensor),
            other => Ok(other.clone()),
        };
        let outputs = node.body("body", node.items.iter().map(element).collect::<Result<_>>()?, g)?;
        let append = |pair: (&Item, Item)| match pair {
            (Item::Sequence(result), Item::Tensor(value)) => {
                result.splice(g, result.length(g), 0, &[value]).map(Item::Sequence)
            }
            _ => bail!("its body must give tensors"),
        };
        ensure!(outputs.len() == results.len(), "its body gives {} values", outputs.len());
        results.iter().zip(outputs).map(append).collect::<Result<Vec<_>>>()
    };
    let Some(length) = length.fixed().filter(|&length| length <= MAX_LIST as i64) else {
        let round = |g: &mut Builder, position: &Size, results| {
            Ok(Round { condition: None, carried: step(g, position, results)?, kept: Vec::new() })
        };
        return repeat(g, &length, None, &results, round);
    };
    for position in 0..length {
        results = g.part(position, |g| step(g, &position.into(), results))?;
    }
    Ok(results)
}

fn split(node: &Node, g: &mut Builder) -> Result<Sequence> {
    let (x, given) = (node.input(0)?, node.optional(1));
    let axis = node.axis(0, g.rank(x))?;
    if let Some(sizes) = given.filter(|&given| g.rank(given) > 0) {
        if g.ty(sizes).elements().fixed().is_none_or(|count| count > MAX_LIST as i64) {
            return Stack::of_parts(g, x, axis, sizes).map(Sequence::Stack);
        }
        let sizes = g.sizes(sizes)?;
        return Ok(Sequence::List(split_into(g, x, axis, sizes)?.into()));
    }
    let (total, part) = (g.axis_size(x, axis)?, given.map_or(Ok(1.into()), |part| g.size(part))?);
    g.require_at_most(1, &part, "parts of size {right} cannot be cut")?;
    let (part, keeps_axis) = (g.extent(part)?, given.is_some() || node.flag("keepdims", true)?);
    let count = g.extent(total.ceil_div(&part))?;
    if let Some(count) = count.fixed().filter(|&count| count <= MAX_LIST as i64) {
        let parts = split_into(g, x, axis, (0..count).map(|n| part.lesser(&total - &part * n)).collect())?;
        let parts = parts.into_iter().map(|part| if keeps_axis { Ok(part) } else { g.squeeze(part, axis) });
        return Ok(Sequence::List(parts.collect::<Result<_>>()?));
    }
    let missing = &count * &part - &total;
    let padded = g.pad_axis(x, axis, 0, &missing, 0)?;
    let rows = if keeps_axis {
        g.reshape_axes(padded, axis..axis + 1, &[count.clone(), part.clone()])?
    } else {
        padded
    };
    let rows = g.move_axis(rows, axis, 0)?;
    let mut stack = Stack::of_rows(g, rows)?;
    if !missing.is(0) {
        // The last part may be short.
        let (numbers, axes) = (g.iota(count)?, g.iota(g.rank(x))?);
        let (left, is_cut) = (g.mul_add(numbers, -part, total)?, g.equal(axes, axis)?);
        let left = g.unsqueeze(left, 1)?;
        let held = g.min(stack.shapes, left)?;
        (stack.shapes, stack.layout.sizes[axis]) = (g.select(is_cut, held, stack.shapes)?, None);
    }
    Ok(Sequence::Stack(stack))
}
