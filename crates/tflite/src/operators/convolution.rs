//! Convolutions. Codes are centred before they are padded, so padding is always 0.

use precast_graph::{Builder, Value, Window, bail, ensure};
use precast_tensor::Size;

use super::Rule;
use super::linear::Layer;
use super::windows::{Slide, interleave, pad};
use crate::Result;
use crate::node::{Node, sizes};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("CONV_2D", Rule::One(conv)),
    ("CONV_3D", Rule::One(conv_3d)),
    ("CONV_3D_TRANSPOSE", Rule::One(transpose_conv_3d)),
    ("DEPTHWISE_CONV_2D", Rule::One(depthwise_conv)),
    ("TRANSPOSE_CONV", Rule::One(transpose_conv)),
];

fn layer<'a>(node: &'a Node, input: usize, bias: usize, depth: usize) -> Result<Layer<'a>> {
    Ok(Layer::new(node.input(input)?, node.input(1)?, node.optional(bias), depth))
}

/// The slides of a convolution whose dilations are the options from `field` on.
fn slides(node: &Node, field: usize, g: &Builder) -> Result<[Slide; 2]> {
    let ([_, height, width, _], [_, rows, columns, _]) =
        (node.input(0)?.dims()?, node.input(1)?.fixed_dims(g)?);
    let dilations = [node.positive(field + 1, 1, "dilation")?, node.positive(field, 1, "dilation")?];
    Slide::both(node, [height, width], [rows, columns], dilations)
}

fn convolve(x: Value, weights: Value, slides: &[Slide], g: &mut Builder) -> Result<Value> {
    let x = pad(x, slides, 0, g)?;
    g.conv(x, weights, &slides.iter().map(|slide| slide.window).collect::<Vec<_>>(), g.dtype(x))
}

fn conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let ([.., channels], [outputs, rows, columns, inputs]) =
        (node.input(0)?.dims::<4>()?, node.input(1)?.fixed_dims(g)?);
    let channels = channels.fixed().map_or(inputs, |channels| channels as usize);
    ensure!((1..=channels).contains(&inputs), "the input has {channels} channels, and the weights {inputs}");
    let (groups, slides) = (channels / inputs, slides(node, 4, g)?);
    layer(node, 0, 2, rows * columns * inputs)?.output(node, node.activation(3)?, g, |x, weights, g| {
        let weights = g.reshape(weights, &sizes(&[groups, outputs / groups, rows, columns, inputs]))?;
        let weights = g.move_axis(weights, 1, 4)?;
        convolve(x, weights, &slides, g)
    })
}

fn depthwise_conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let ([.., channels], [_, rows, columns, outputs]) =
        (node.input(0)?.dims::<4>()?, node.input(1)?.fixed_dims(g)?);
    let channels = g.fixed_size(&channels, "its number of channels")? as usize;
    ensure!(channels > 0, "the input has no channels");
    let (layer, slides) =
        (Layer { is_wide: true, ..layer(node, 0, 2, rows * columns)? }, slides(node, 5, g)?);
    layer.output(node, node.activation(4)?, g, |x, weights, g| {
        let weights = g.reshape(weights, &sizes(&[rows, columns, channels, 1, outputs / channels]))?;
        let weights = g.move_axis(weights, 2, 0)?;
        convolve(x, weights, &slides, g)
    })
}

/// The slides through a volume of this shape, for weights that have their taps first.
fn slides_3d(node: &Node, shape: &[Size], g: &Builder) -> Result<Vec<Slide>> {
    let (filter, is_padded) = (node.input(1)?.fixed_dims::<5>(g)?, !node.options.flag(0)?);
    ensure!(shape.len() == 5, "its input and its output must have 5 axes");
    // The options have the width before the height.
    let slide = |(axis, field): (usize, usize)| {
        let window = Window {
            stride: node.positive(field, 0, "stride")?,
            dilation: node.positive(field + 4, 1, "dilation")?,
        };
        Ok(Slide { window, taps: filter[axis], size: shape[axis + 1].clone(), is_padded })
    };
    [1, 3, 2].into_iter().enumerate().map(slide).collect()
}

fn conv_3d(node: &Node, g: &mut Builder) -> Result<Value> {
    let slides = slides_3d(node, &node.input(0)?.shape, g)?;
    layer(node, 0, 2, usize::MAX)?.output(node, node.activation(4)?, g, |x, weights, g| {
        convolve(x, g.unsqueeze(weights, 0)?, &slides, g)
    })
}

/// An ordinary convolution, with the kernel reversed, of the input spread out by the stride. The weights are
/// `[taps.., inputs, outputs]`. For each axis there is how much is cut off before the output, and the slide over that.
pub fn transposed(
    mut x: Value,
    mut weights: Value,
    slides: &[(Size, Slide)],
    g: &mut Builder,
) -> Result<Value> {
    ensure!(!g.ty(weights).elements().is(0), "its weights are empty");
    for (axis, (before, slide)) in (1..).zip(slides) {
        x = interleave(x, axis, slide.window.stride - 1, 0, g)?;
        let after = (&slide.size + before - g.axis_size(x, axis)?).greater(0);
        x = g.pad_axis(x, axis, slide.span() - 1, after, 0)?;
        x = g.stride_axis(x, axis, before, 1, &slide.size + (slide.span() - 1))?;
        weights = g.reverse(weights, axis - 1)?;
    }
    let windows: Vec<_> = slides.iter().map(|(_, slide)| Window { stride: 1, ..slide.window }).collect();
    let weights = g.unsqueeze(weights, 0)?;
    g.conv(x, weights, &windows, g.dtype(x))
}

fn with_padding(slide: Slide) -> (Size, Slide) {
    (slide.padding().0, slide)
}

fn transpose_conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let [_, height, width, _] = &node.extents(0, g)?[..] else { bail!("its output must have 4 axes") };
    let [_, rows, columns, inputs] = node.input(1)?.fixed_dims(g)?;
    let slides =
        Slide::both(node, [height.clone(), width.clone()], [rows, columns], [1, 1])?.map(with_padding);
    let layer = Layer { is_wide: true, ..layer(node, 2, 3, rows * columns * inputs)? };
    layer.output(node, node.activation(3)?, g, |x, weights, g| {
        transposed(x, g.move_axis(weights, 0, 3)?, &slides, g)
    })
}

fn transpose_conv_3d(node: &Node, g: &mut Builder) -> Result<Value> {
    let slides: Vec<_> = slides_3d(node, &node.extents(0, g)?, g)?.into_iter().map(with_padding).collect();
    layer(node, 2, 3, usize::MAX)?.output(node, node.activation(4)?, g, |x, weights, g| {
        transposed(x, g.move_axis(weights, 3, 4)?, &slides, g)
    })
}
