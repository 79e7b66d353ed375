//! Operators that read a shape, or give the same elements another.

use precast_graph::{Builder, MAX_RANK, Value, bail, ensure};
use precast_tensor::Size;

use super::constants::extents;
use super::{Operator, items, one};
use crate::error::Result;
use crate::node::{Node, axes, axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("Concat", 4, concat).exact(),
    one("DepthToSpace", 1, depth_to_space).exact(),
    one("Expand", 8, expand).exact(),
    one("Flatten", 1, flatten).exact(),
    items("Identity", 1, |node, _| Ok(node.items.clone())).wrapped(),
    one("Shape", 1, shape).exact(),
    one("Size", 1, |node, g| Ok(g.size_value(g.ty(node.input(0)?).elements()))).exact(),
    one("SpaceToDepth", 1, space_to_depth).exact(),
    one("Squeeze", 1, squeeze).exact().note("`axes` must be known, if it is given."),
    one("Tile", 6, tile).exact(),
    one("Transpose", 1, transpose).exact(),
    one("Unsqueeze", 1, unsqueeze).exact().note("`axes` must be known."),
];

fn shape(node: &Node, g: &mut Builder) -> Result<Value> {
    let shape = g.shape(node.input(0)?);
    let rank = shape.len() as i64;
    let held = |end: i64| (if end < 0 { end + rank } else { end }).clamp(0, rank) as usize;
    let (start, end) = (held(node.int("start", 0)?), held(node.int("end", rank)?));
    Ok(g.vector(shape.get(start..end).unwrap_or_default()))
}

fn concat(node: &Node, g: &mut Builder) -> Result<Value> {
    let mut parts = node.inputs()?;
    // PyTorch lets an empty vector stand for an empty tensor of any rank, as an empty cache often does.
    let rank = parts.iter().map(|&part| g.rank(part)).max().unwrap_or(0);
    parts.retain(|&part| g.rank(part) == rank || !g.ty(part).elements().is(0));
    g.concat(&parts, axis(node.required("axis", Node::optional_int)?, rank)?)
}

fn flatten(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, given) = (node.input(0)?, node.int("axis", 1)?);
    let shape = g.shape(x);
    let (rows, columns) =
        shape.split_at(if given == shape.len() as i64 { shape.len() } else { axis(given, shape.len())? });
    g.reshape(x, &[rows.iter().product(), columns.iter().product()])
}

fn squeeze(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let mut removed = Vec::new();
    match node.fixed_ints("axes", 1, g)?.filter(|axes| !axes.is_empty()) {
        Some(given) => removed = axes(&given, g.rank(x))?,
        None => {
            for (axis, size) in g.shape(x).iter().enumerate() {
                if g.decide(&size.equal_to(1), "whether a size of its input is 1") {
                    removed.push(axis);
                }
            }
        }
    }
    g.remove_axes(x, &removed)
}

fn unsqueeze(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let Some(given) = node.fixed_ints("axes", 1, g)? else { bail!("it has no axes") };
    ensure!(given.len() <= MAX_RANK, "{} new axes are over the limit", given.len());
    let mut added = axes(&given, g.rank(x) + given.len())?;
    added.sort_unstable();
    added.into_iter().try_fold(x, |x, axis| g.unsqueeze(x, axis))
}

fn transpose(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let order =
        node.ints("perm")?.map_or(Ok((0..g.rank(x)).rev().collect()), |order| axes(&order, g.rank(x)))?;
    g.transpose(x, &order)
}

fn expand(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, shape) = (node.input(0)?, g.sizes(node.input(1)?)?);
    g.expand(x, shape)
}

fn tile(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, repeats) = (node.input(0)?, extents(g, node.input(1)?)?);
    ensure!(repeats.len() == g.rank(x), "there are {} repeats for {}", repeats.len(), g.ty(x));
    repeats.into_iter().enumerate().try_fold(x, |x, (axis, count)| g.tile(x, axis, count))
}

/// The input, its four sizes, the side of a block, and whether the channel is the slowest index of
/// the depth.
fn blocks(node: &Node, g: &Builder) -> Result<(Value, [Size; 4], Size, bool)> {
    let x = node.input(0)?;
    let Ok(shape) = g.shape(x).try_into() else { bail!("{} is not a batch of images", g.ty(x)) };
    let side = node.required("blocksize", Node::count)?;
    Ok((x, shape, side.into(), node.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, [n, depth, h, w], side, channel_first) = blocks(node, g)?;
    let c = depth.floor_div(&side * &side);
    let (parts, order) = match channel_first {
        true => ([&c, &side, &side], [0, 1, 4, 2, 5, 3]),
        false => ([&side, &side, &c], [0, 3, 4, 1, 5, 2]),
    };
    let x = g.reshape_axes(x, 1..2, &parts.map(Size::clone))?;
    let x = g.transpose(x, &order)?;
    g.reshape(x, &[n, c, h * &side, w * side])
}

fn space_to_depth(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, [n, c, h, w], side, channel_first) = blocks(node, g)?;
    let (h, w) = (h.floor_div(&side), w.floor_div(&side));
    let x = g.reshape_axes(x, 2..4, &[&h, &side, &w, &side].map(Size::clone))?;
    let x = g.transpose(x, if channel_first { &[0, 1, 3, 5, 2, 4] } else { &[0, 3, 5, 1, 2, 4] })?;
    g.reshape(x, &[n, c * &side * side, h, w])
}
