//! Computes a group normalisation in the shape of its image.
//!
//! Exporters join a group's channels and positions into one axis, which no layout but channels-first
//! survives. Here each channel is reduced by itself and then each group, so the channels stay an axis.

use std::collections::HashMap;

use precast_graph::{Builder, Combine, Error, Graph, Op, Type, Value, View};
use precast_tensor::{Size, Tensor};

use super::rewrite::{Attempt, Miss, Required, require, rewrite};
use crate::pattern::Nodes;

/// For values of shape `[batch, groups, ..]`, the same elements as `[batch, channels, ..]`.
type Images = HashMap<Value, Value>;

/// Takes maps and reductions of grouped channels back to the image that they were reshaped from.
pub fn ungroup_channels(graph: &Graph) -> Result<Graph, Error> {
    let (mut images, mut planar) = (Images::new(), planar_operands(graph).into_iter());
    rewrite(graph, |b, node| {
        let is_planar = planar.next() == Some(true);
        let image = match (&node.op, node.inputs.iter().find_map(|input| images.get(input).copied())) {
            (Op::View(View::Reshape), Some(image)) if b.ty(image).shape == node.ty.shape => {
                return Ok(image);
            }
            (Op::View(View::Reshape), None)
                if is_planar && is_grouping(&b.ty(node.inputs[0]).shape, &node.ty.shape) =>
            {
                node.inputs[0]
            }
            (Op::Reduce(combine, axes), Some(image)) if axes.iter().copied().eq(2..node.ty.rank()) => {
                return by_channel_first(b, *combine, image, &node.ty.shape);
            }
            (Op::Map(_), Some(image)) => {
                let shape = b.shape(image);
                let operands = node.inputs.iter().map(|&input| as_image(b, &images, input, &shape));
                let operands = operands.collect::<Attempt<Vec<Value>>>()?;
                b.add(node.op.clone(), &operands, Type { dtype: node.ty.dtype, shape })
            }
            _ => return Err(Miss::NoMatch),
        };
        let grouped = b.add(node.op.clone(), &node.inputs, node.ty.clone());
        images.insert(grouped, image);
        Ok(grouped)
    })
}

/// For each node, whether it reads what was channels-last until a transpose put the channels second.
fn planar_operands(graph: &Graph) -> Vec<bool> {
    let (mut reads, mut is_planar) = (Vec::new(), Vec::new());
    for node in &graph.nodes {
        let is_read = node.inputs.iter().any(|input| is_planar[input.index()]);
        reads.push(is_read);
        is_planar.push(match &node.op {
            Op::View(View::Transpose(order)) => order.get(1) == Some(&(order.len().max(1) - 1)),
            op => {
                is_read && matches!(op, Op::Map(_) | Op::View(_) | Op::Concat(_) | Op::Pad(_) | Op::Gather(_))
            }
        });
    }
    reads
}

fn is_grouping(image: &[Size], grouped: &[Size]) -> bool {
    let ([batch, channels, _, ..], [same, groups, _, ..]) = (image, grouped) else { return false };
    let counts = channels.fixed().zip(groups.fixed());
    batch == same
        && counts.is_some_and(|(channels, groups)| (1..channels).contains(&groups) && channels % groups == 0)
}

/// Each group of `image` reduced to one element, in this `shape`.
fn by_channel_first(b: &mut Builder, combine: Combine, image: Value, shape: &[Size]) -> Attempt {
    let members = b.ty(image).shape[1].floor_div(&shape[1]);
    let channels = b.reduce(combine, image, &Vec::from_iter(2..b.rank(image)))?;
    let grouped = b.reshape(channels, &[shape[0].clone(), shape[1].clone(), members])?;
    let groups = b.reduce(combine, grouped, &[2])?;
    Ok(b.reshape(groups, shape)?)
}

/// A grouped operand as an image of `shape`, if it is one already or is the same throughout each group.
fn as_image(b: &mut Builder, images: &Images, operand: Value, shape: &[Size]) -> Attempt {
    if let Some(&image) = images.get(&operand) {
        require(b.ty(image).shape == shape)?;
        return Ok(image);
    }
    let source = b.view_operand(operand, &View::Broadcast).required()?;
    let mut each = b.shape(source);
    require(each[2..].iter().all(|size| size.is(1)))?;
    each.resize(shape.len(), 1.into());
    let mut value = b.reshape(source, &each)?;
    if !each[1].is(1) {
        // Unlike a view, this is stored, and so can be loaded as vectors of channels.
        let (channels, groups) = shape[1].fixed().zip(each[1].fixed()).required()?;
        let owners =
            b.constant(Tensor::vector((0..channels).map(|channel| channel * groups / channels).collect()));
        value = b.take(value, 1, owners)?;
    }
    Ok(b.broadcast(value, shape)?)
}
