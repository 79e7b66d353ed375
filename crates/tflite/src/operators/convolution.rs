//! Convolutions. Codes are centred before they are padded, so padding is always 0.

use precast_graph::{Builder, Value, Window, bail, ensure};

use super::Rule;
use super::linear::Layer;
use super::windows::{Slide, pad};
use crate::Result;
use crate::node::{Node, sizes};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("CONV_2D", Rule::One(conv)),
    ("DEPTHWISE_CONV_2D", Rule::One(depthwise_conv)),
    ("TRANSPOSE_CONV", Rule::One(transpose_conv)),
];

fn layer<'a>(node: &'a Node, input: usize, bias: usize, depth: usize) -> Result<Layer<'a>> {
    Ok(Layer::new(node.input(input)?, node.input(1)?, node.optional(bias), depth))
}

/// The slides of a convolution whose dilations are the options from `field` on.
fn slides(node: &Node, field: usize) -> Result<[Slide; 2]> {
    let ([_, height, width, _], [_, rows, columns, _]) = (node.input(0)?.dims()?, node.input(1)?.dims()?);
    let dilations = [node.positive(field + 1, 1, "dilation")?, node.positive(field, 1, "dilation")?];
    Slide::both(node, [height, width], [rows, columns], dilations)
}

fn convolve(x: Value, weights: Value, slides: [Slide; 2], g: &mut Builder) -> Result<Value> {
    let x = pad(x, slides, 0, g)?;
    g.conv(x, weights, &slides.map(|slide| slide.window), g.dtype(x))
}

fn conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let ([.., channels], [outputs, rows, columns, inputs]) =
        (node.input(0)?.dims::<4>()?, node.input(1)?.dims()?);
    ensure!((1..=channels).contains(&inputs), "the input has {channels} channels, and the weights {inputs}");
    let (groups, slides) = (channels / inputs, slides(node, 4)?);
    layer(node, 0, 2, rows * columns * inputs)?.output(node, node.activation(3)?, g, |x, weights, g| {
        let weights = g.reshape(weights, &sizes(&[groups, outputs / groups, rows, columns, inputs]))?;
        let weights = g.move_axis(weights, 1, 4)?;
        convolve(x, weights, slides, g)
    })
}

fn depthwise_conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let ([.., channels], [_, rows, columns, outputs]) = (node.input(0)?.dims::<4>()?, node.input(1)?.dims()?);
    ensure!(channels > 0, "the input has no channels");
    let (layer, slides) = (Layer { is_wide: true, ..layer(node, 0, 2, rows * columns)? }, slides(node, 5)?);
    layer.output(node, node.activation(4)?, g, |x, weights, g| {
        let weights = g.reshape(weights, &sizes(&[rows, columns, channels, 1, outputs / channels]))?;
        let weights = g.move_axis(weights, 2, 0)?;
        convolve(x, weights, slides, g)
    })
}

/// An ordinary convolution, with the kernel reversed, of the input spread out by the stride.
fn transpose_conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let [_, height, width, _] = node.counts(0, g)?[..] else { bail!("its output must have 4 axes") };
    let (input, [_, rows, columns, inputs]) = (node.input(2)?.dims::<4>()?, node.input(1)?.dims()?);
    ensure!(rows * columns > 0, "its weights are empty");
    let slides = Slide::both(node, [height, width], [rows, columns], [1, 1])?;
    let layer = Layer { is_wide: true, ..layer(node, 2, 3, rows * columns * inputs)? };
    layer.output(node, node.activation(3)?, g, |mut x, mut weights, g| {
        for (axis, Slide { window, taps, size, before, .. }) in (1..).zip(slides) {
            x = g.unsqueeze(x, axis + 1)?;
            x = g.pad_axis(x, axis + 1, 0, window.stride - 1, 0)?;
            x = g.merge_axes(x, axis..axis + 2)?;
            let after = (size + before).saturating_sub(input[axis] * window.stride);
            x = g.pad_axis(x, axis, taps - 1, after, 0)?;
            x = g.slice_axis(x, axis, before, size + taps - 1)?;
            weights = g.reverse(weights, axis)?;
        }
        let weights = g.move_axis(weights, 0, 3)?;
        let weights = g.unsqueeze(weights, 0)?;
        g.conv(x, weights, &[Window { stride: 1, dilation: 1 }; 2], g.dtype(x))
    })
}
