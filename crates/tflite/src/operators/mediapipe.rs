//! The custom operators of MediaPipe's models.

use precast_graph::{Binary, Builder, Combine, Coordinate, Unary, Value, Window, bail, ensure};
use precast_tensor::{DType, Size, Tensor};

use super::Rule;
use super::arithmetic::atan2;
use super::convolution::transposed;
use super::linear::Layer;
use super::reductions::first_extreme;
use super::windows::{Slide, windows};
use crate::Result;
use crate::coding::Activation;
use crate::node::{Node, positive};

pub const CUSTOM_OPERATORS: &[(&str, Rule)] = &[
    ("Convolution2DTransposeBias", Rule::One(transpose_conv)),
    ("Landmarks2TransformMatrix", Rule::One(landmarks_to_matrix)),
    ("MaxPoolingWithArgmax2D", Rule::Many(max_pool_with_argmax)),
    ("MaxUnpooling2D", Rule::One(max_unpool)),
    ("TransformLandmarks", Rule::One(transform_landmarks)),
    ("TransformTensorBilinear", Rule::One(transform_image)),
];

/// One of the options of a layer, which are the fields of a C struct: the padding, the strides across and
/// down, and for a pool its window across and down and its activation.
fn field(node: &Node, number: usize) -> Result<i64> {
    let Some(bytes) = node.custom_options.get(4 * number..4 * number + 4) else {
        bail!("its options are cut off")
    };
    Ok(bytemuck::pod_read_unaligned::<i32>(bytes).into())
}

/// The slide along axis 1 or 2.
fn slide(node: &Node, axis: usize, taps: usize, size: Size) -> Result<Slide> {
    let (padding, stride) = (field(node, 0)?, positive(field(node, 3 - axis)?, "stride")?);
    ensure!(matches!(padding, 1 | 2), "its padding is of kind {padding}");
    Ok(Slide { window: Window { stride, dilation: 1 }, taps, size, is_padded: padding == 1 })
}

fn pool_slides(node: &Node) -> Result<[Slide; 2]> {
    let [_, height, width, _] = node.input(0)?.dims()?;
    let taps = |axis: usize| positive(field(node, 5 - axis)?, "window");
    Ok([slide(node, 1, taps(1)?, height)?, slide(node, 2, taps(2)?, width)?])
}

fn transpose_conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, weights) = (node.input(0)?, node.input(1)?);
    let (shape, filter) = (input.dims::<4>()?, weights.fixed_dims::<4>(g)?);
    let reach = |axis: usize| -> Result<_> {
        let slide = slide(node, axis, filter[axis], shape[axis].clone())?;
        let (last, stride) = (&slide.size - 1, slide.window.stride);
        // MediaPipe works the padding out from the input's size, where TFLite does from the output's.
        let padding = if slide.is_padded {
            (Size::from(slide.taps) - 1 - last.modulo(stride)).greater(0)
        } else {
            0.into()
        };
        Ok((padding.floor_div(2), Slide { size: last * stride + slide.taps - padding, ..slide }))
    };
    let reaches = [reach(1)?, reach(2)?];
    Layer::new(input, weights, node.optional(2), 0).output(node, Activation::default(), g, |x, weights, g| {
        transposed(x, g.move_axis(weights, 0, 3)?, &reaches, g)
    })
}

/// An index is the row-major position in the window, plus 0.1.
fn max_pool_with_argmax(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let taps = windows(node.input(0)?.floats()?, &pool_slides(node)?, f32::NEG_INFINITY, g)?;
    let taps = g.merge_axes(taps, 4..6)?;
    let [greatest, index] = first_extreme(Combine::Max, taps, 4, DType::I32, g)?;
    let greatest = Activation::from_code(field(node, 5)? as u8)?.apply(greatest, g)?;
    let index = g.cast(index, DType::F32).and_then(|index| g.plus(index, 0.1f32))?;
    Ok(vec![g.squeeze(greatest, 4)?, g.squeeze(index, 4)?])
}

/// The output is a window's size times the input's. What would land outside it goes to a spare row.
fn max_unpool(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, slides, index) = (node.input(0)?, pool_slides(node)?, g.cast(node.value(1)?, DType::I32)?);
    let taps = [g.divide(index, slides[1].taps)?, g.binary(Binary::Rem, index, slides[1].taps)?];
    let (mut shape, mut places, mut is_inside) = (input.shape.clone(), Vec::new(), g.scalar(DType::Bool, 1)?);
    for ((axis, slide), tap) in (1..).zip(slides).zip(taps) {
        shape[axis] = &slide.size * slide.taps;
        let padding = ((&slide.size - 1) * slide.window.stride + slide.taps - &shape[axis]).greater(0);
        let (numbers, tap) = (g.iota_along(&slide.size, axis, 4)?, g.minus(tap, padding.floor_div(2))?);
        let numbers = g.cast(numbers, DType::I32)?;
        let place = g.mul_add(numbers, slide.window.stride, tap)?;
        let (held, is_kept) = hold(place, &shape[axis], g)?;
        is_inside = g.and(is_inside, is_kept)?;
        places.push(held);
    }
    let height = shape[1].clone();
    (places[0], shape[1]) = (g.select(is_inside, places[0], &height)?, &height + 1);
    let zeros = g.full(DType::F32, &shape, 0)?;
    let image = g.scatter(zeros, input.floats()?, &PIXELS, &places, None)?;
    g.slice_axis(image, 1, 0, height)
}

/// The coordinates of pixels whose rows and columns are given.
const PIXELS: [Coordinate; 4] =
    [Coordinate::Axis(0), Coordinate::Operand(0), Coordinate::Operand(1), Coordinate::Axis(3)];

/// Positions held to an axis of this size, and whether they were on it.
fn hold(positions: Value, size: &Size, g: &mut Builder) -> Result<(Value, Value)> {
    let held = g.clamp(positions, 0, size - 1)?;
    Ok((held, g.equal(held, positions)?))
}

fn check_version(node: &Node) -> Result<()> {
    ensure!(node.version == 2, "it is of version {}, and only version 2 is supported", node.version);
    Ok(())
}

/// The points `(x, y)` under the 4×4 matrix that is a node's second input.
fn transform(node: &Node, [x, y]: [Value; 2], g: &mut Builder) -> Result<[Value; 2]> {
    let matrix = g.reshape(node.input(1)?.floats()?, &[16.into()])?;
    let [x, y] = [0, 4].map(|row| {
        let (of_x, of_y, shift) =
            (g.at(matrix, 0, row)?, g.at(matrix, 0, row + 1)?, g.at(matrix, 0, row + 3)?);
        let rest = g.mul_add(y, of_y, shift)?;
        g.mul_add(x, of_x, rest)
    });
    Ok([x?, y?])
}

fn transform_landmarks(node: &Node, g: &mut Builder) -> Result<Value> {
    check_version(node)?;
    let (landmarks, [.., dimensions]) = (node.input(0)?.floats()?, node.input(0)?.dims::<3>()?);
    let points = [g.slice_axis(landmarks, 2, 0, 1)?, g.slice_axis(landmarks, 2, 1, 1)?];
    let ([x, y], depth) = (transform(node, points, g)?, g.slice_axis(landmarks, 2, 2, dimensions - 2)?);
    g.concat(&[x, y, depth], 2)
}

/// The matrix takes the centres of the output's pixels into the input. Outside that, all is 0.
fn transform_image(node: &Node, g: &mut Builder) -> Result<Value> {
    check_version(node)?;
    let (image, options, sizes) = (node.input(0)?.floats()?, node.attributes()?, node.input(0)?.dims::<4>()?);
    let mut shape = sizes.clone();
    let [x, y] = [(2, "output_width"), (1, "output_height")].map(|(axis, name)| {
        shape[axis] = options.count(name, None)?.into();
        let numbers = g.iota_along(&shape[axis], axis, 4)?;
        g.cast(numbers, DType::F32).and_then(|numbers| g.plus(numbers, 0.5))
    });
    let ([x, y], mut is_inside) = (transform(node, [x?, y?], g)?, g.scalar(DType::Bool, 1)?);
    // The two rows or columns on either side of each point, with their weights.
    let [rows, columns] = [(1, y), (2, x)].map(|(axis, centre)| -> Result<_> {
        let (position, is_kept) = hold(g.minus(centre, 0.5)?, &sizes[axis], g)?;
        is_inside = g.and(is_inside, is_kept)?;
        let floor = g.unary(Unary::Floor, position)?;
        let (near, past) = (g.cast(floor, DType::I32)?, g.minus(position, floor)?);
        let far = g.plus(near, 1).and_then(|far| g.min(far, &sizes[axis] - 1))?;
        Ok([(near, g.minus(1, past)?), (far, past)])
    });
    let (columns, mut sum) = (columns?, g.scalar(DType::F32, 0)?);
    for (row, row_weight) in rows? {
        for (column, column_weight) in columns {
            let (pixels, weight) =
                (g.gather(image, &PIXELS, &[row, column], &shape)?, g.times(row_weight, column_weight)?);
            sum = g.mul_add(pixels, weight, sum)?;
        }
    }
    g.select(is_inside, sum, 0)
}

/// The points `(x, y)`, turned about the origin by the angle of this cosine and sine.
fn turn([x, y]: [Value; 2], [cosine, sine]: [Value; 2], g: &mut Builder) -> Result<[Value; 2]> {
    let (x_cosine, y_sine, y_cosine) = (g.times(x, cosine)?, g.times(y, sine)?, g.times(y, cosine)?);
    Ok([g.minus(x_cosine, y_sine)?, g.mul_add(x, sine, y_cosine)?])
}

/// The matrix that takes a crop's pixels into the image. The crop holds some of the landmarks, and is turned
/// so that the line between two others has a given angle.
fn landmarks_to_matrix(node: &Node, g: &mut Builder) -> Result<Value> {
    check_version(node)?;
    let (options, landmarks) = (node.attributes()?, node.input(0)?.floats()?);
    let landmarks = g.reshape(landmarks, &[g.ty(landmarks).elements().floor_div(3), 3.into()])?;
    let points = |numbers: Vec<f64>, g: &mut Builder| -> Result<_> {
        ensure!(!numbers.is_empty(), "it names no landmarks");
        let numbers = g.constant(Tensor::vector(numbers.into_iter().map(|number| number as i32).collect()));
        let rows = g.natural_indices(numbers).and_then(|numbers| g.take(landmarks, 0, numbers))?;
        Ok([g.at(rows, 1, 0)?, g.at(rows, 1, 1)?])
    };
    let left = points(vec![options.number("left_rotation_idx", None)?], g)?;
    let right = points(vec![options.number("right_rotation_idx", None)?], g)?;
    let slope = atan2(g.minus(right[1], left[1])?, g.minus(right[0], left[0])?, g)?;
    let angle = g.minus(options.number("target_rotation_radians", Some(0.0))?, slope)?;
    let (cosine, sine) = (g.unary(Unary::Cos, angle)?, g.unary(Unary::Sin, angle)?);
    let (upright, back) = (
        turn(points(options.numbers("subset_idxs")?, g)?, [cosine, sine], g)?,
        [cosine, g.unary(Unary::Neg, sine)?],
    );

    // Along each axis of the crop: where it starts, and the size of a pixel.
    let [across, down] = [(0, "scale_x", "output_width"), (1, "scale_y", "output_height")].map(
        |(axis, scale, pixels)| -> Result<_> {
            let (low, high) =
                (g.reduce(Combine::Min, upright[axis], &[0])?, g.reduce(Combine::Max, upright[axis], &[0])?);
            let (span, ends) = (g.minus(high, low)?, g.plus(high, low)?);
            let length = g.times(span, options.number(scale, None)?)?;
            let twice_start = g.minus(ends, length)?;
            Ok((
                g.times(twice_start, 0.5)?,
                g.divide(length, positive(options.count(pixels, None)? as i64, pixels)?)?,
            ))
        },
    );
    let ((left, pixel_width), (top, pixel_height)) = (across?, down?);
    let [zero, one] = [0f32, 1.0].map(|number| g.constant(Tensor::vector(vec![number])));
    let (of_x, of_y, shift) = (
        turn([pixel_width, zero], back, g)?,
        turn([zero, pixel_height], back, g)?,
        turn([left, top], back, g)?,
    );
    let rows = [
        [of_x[0], of_y[0], zero, shift[0]],
        [of_x[1], of_y[1], zero, shift[1]],
        [zero, zero, one, zero],
        [zero, zero, zero, one],
    ];
    let matrix = g.concat(rows.as_flattened(), 0)?;
    g.reshape(matrix, &[1.into(), 4.into(), 4.into()])
}
