//! Resizing images. Where each pixel comes from is worked out now, in TFLite's own precision.

use precast_graph::{Builder, Value, bail, ensure};
use precast_tensor::{DType, Element, Tensor};

use super::Rule;
use crate::Result;
use crate::fixed_point::FixedPoint;
use crate::node::Node;

pub const OPERATORS: &[(&str, Rule)] =
    &[("RESIZE_BILINEAR", Rule::One(bilinear)), ("RESIZE_NEAREST_NEIGHBOR", Rule::One(nearest))];

/// Signed codes are mixed with weights of so many fractional bits.
const WEIGHT_BITS: i32 = 10;

/// How one axis is resized.
#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    from: i32,
    to: i32,
    aligns_corners: bool,
    has_half_pixels: bool,
}

impl Stretch {
    /// The stretches down and across, whose two flags are the options from `field` on.
    fn both(node: &Node, field: usize, g: &Builder) -> Result<[Self; 2]> {
        let ([_, height, width, _], size) = (node.input(0)?.dims()?, node.counts(1, g)?);
        let [rows, columns] = size[..] else { bail!("its size must have 2 elements") };
        let fits = [height, width, rows, columns].iter().all(|size| (1..=1 << 16).contains(size));
        ensure!(fits, "each side of an image must be from 1 to 2^16");
        let (aligns_corners, has_half_pixels) = (node.options.flag(field)?, node.options.flag(field + 1)?);
        let stretch = |(axis, from, to)| Self {
            axis,
            from: from as i32,
            to: to as i32,
            aligns_corners,
            has_half_pixels,
        };
        Ok([(1, height, rows), (2, width, columns)].map(stretch))
    }

    /// A length in the input, and the same in the output.
    fn lengths(self) -> (i32, i32) {
        if self.aligns_corners && self.to > 1 { (self.from - 1, self.to - 1) } else { (self.from, self.to) }
    }

    fn scale(self) -> f32 {
        self.lengths().0 as f32 / self.lengths().1 as f32
    }

    /// The rows or columns of `x` that `source` names for each position.
    fn take(self, x: Value, source: impl Fn(i32) -> i32, g: &mut Builder) -> Result<Value> {
        let sources = (0..self.to).map(|position| source(position).clamp(0, self.from - 1));
        let sources = g.constant(Tensor::vector(sources.collect()));
        g.take(x, self.axis, sources)
    }

    fn weights<T: Element>(self, weight: impl Fn(i32) -> T, g: &mut Builder) -> Result<Value> {
        let weights = g.constant(Tensor::vector((0..self.to).map(weight).collect()));
        g.along(weights, self.axis, 4)
    }

    /// The pixels on one side of each position, and their weights.
    fn neighbours(self, x: Value, is_upper: bool, g: &mut Builder) -> Result<(Value, Value)> {
        if g.dtype(x).is_float() {
            let half = if self.has_half_pixels { 0.5 } else { 0.0 };
            let source = |position: i32| (position as f32 + half) * self.scale() - half;
            let past = |position: i32| source(position) - source(position).floor().max(0.0);
            let side = if is_upper { f32::ceil } else { f32::floor };
            let weights =
                self.weights(|position| if is_upper { past(position) } else { 1.0 - past(position) }, g)?;
            return Ok((self.take(x, |position| side(source(position)) as i32, g)?, weights));
        }
        let ((from, to), one) = (self.lengths(), 1 << WEIGHT_BITS);
        let scale = (one * from + to / 2) / to;
        let source =
            |position: i32| position * scale + if self.has_half_pixels { scale / 2 - one / 2 } else { 0 };
        let past = |position: i32| source(position) % one;
        let weights =
            self.weights(|position| if is_upper { past(position) } else { one - past(position) }, g)?;
        let reach = if is_upper { one - 1 } else { 0 };
        Ok((self.take(x, |position| (source(position) + reach) / one, g)?, weights))
    }
}

fn nearest(node: &Node, g: &mut Builder) -> Result<Value> {
    Stretch::both(node, 0, g)?.into_iter().try_fold(node.value(0)?, |x, stretch| {
        let half = if stretch.has_half_pixels { 0.5 } else { 0.0 };
        let whole = if stretch.aligns_corners { f32::round } else { f32::floor };
        stretch.take(x, |position| whole((position as f32 + half) * stretch.scale()) as i32, g)
    })
}

fn bilinear(node: &Node, g: &mut Builder) -> Result<Value> {
    let (input, [down, across]) = (node.input(0)?, Stretch::both(node, 2, g)?);
    let x = match input.dtype {
        DType::I8 => g.cast(input.value, DType::I32)?,
        DType::I16 => g.cast(input.value, DType::I64)?,
        DType::U8 => g.cast(input.value, DType::F32)?,
        _ => input.floats()?,
    };
    let mut sum = g.scalar(g.dtype(x), 0)?;
    for (is_below, is_right) in [(false, false), (true, false), (false, true), (true, true)] {
        let (rows, row_weights) = down.neighbours(x, is_below, g)?;
        let (corner, column_weights) = across.neighbours(rows, is_right, g)?;
        let (row_weights, column_weights) =
            (g.cast(row_weights, g.dtype(x))?, g.cast(column_weights, g.dtype(x))?);
        let weighted = g.times(corner, row_weights)?;
        sum = g.mul_add(weighted, column_weights, sum)?;
    }
    let rounded = match input.dtype {
        DType::F32 => sum,
        DType::U8 => g.plus(sum, 0.5)?,
        _ => {
            let half = g.scalar(g.dtype(x), 1 << (2 * WEIGHT_BITS - 1))?;
            let away = g.with_sign_of(sum, half)?;
            let raised = g.plus(sum, away)?;
            g.divide(raised, 1 << (2 * WEIGHT_BITS))?
        }
    };
    g.cast(rounded, input.dtype)
}
