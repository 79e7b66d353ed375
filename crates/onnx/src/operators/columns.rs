//! Folds the columns of sliding blocks back into an image.

use precast_graph::{Builder, Combine, Coordinate, Value, bail, ensure};
use precast_tensor::{DType, Size};

use super::constants::extents;
use super::windows::Slide;
use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[one("Col2Im", 18, columns_to_image)];

/// The windows over a padded image of pixel numbers say where each element is added.
fn columns_to_image(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, space, block) = (node.input(0)?, extents(g, node.input(1)?)?, extents(g, node.input(2)?)?);
    let [batch, rows, blocks] = &g.shape(x)[..] else { bail!("its input {} needs three axes", g.ty(x)) };
    ensure!(space.len() == block.len(), "a block of {} axes cannot slide over {}", block.len(), space.len());
    let (slides, rank) = (Slide::explicit(node, &block)?, space.len());
    let padded: Vec<_> =
        slides.iter().zip(&space).map(|(slide, size)| size + &slide.before + &slide.after).collect();
    let pixels: Size = padded.iter().product();
    let numbers = g.iota(&pixels)?;
    let mut targets = g.reshape(numbers, &padded)?;
    for (axis, slide) in slides.iter().enumerate() {
        targets = g.windows(targets, axis, &slide.taps, slide.window)?;
    }
    let taps: Size = block.iter().product();
    let targets = g.reshape(targets, &[g.shape(targets)[..rank].iter().product(), taps.clone()])?;
    g.require_equal(blocks, g.axis_size(targets, 0)?, "there are {left} blocks where the image has {right}")?;
    let targets = g.transpose(targets, &[1, 0])?;

    let channels = g.extent(rows.floor_div(taps.greater(1)))?;
    let updates = g.reshape(x, &[batch.clone(), channels.clone(), taps, g.axis_size(targets, 1)?])?;
    let zeros = g.full(g.dtype(x), &[batch.clone(), channels, pixels], 0)?;
    let sum = if g.dtype(x) == DType::Bool { Combine::Max } else { Combine::Sum };
    let at = [Coordinate::Axis(0), Coordinate::Axis(1), Coordinate::Operand(0)];
    let image = g.scatter(zeros, updates, &at, &[targets], Some(sum))?;
    let image = g.reshape_axes(image, 2..3, &padded)?;
    (2..)
        .zip(slides.iter().zip(space))
        .try_fold(image, |image, (axis, (slide, size))| g.stride_axis(image, axis, &slide.before, 1, size))
}
