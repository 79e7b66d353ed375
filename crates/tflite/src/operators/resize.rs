//! Resizing images. Where each pixel comes from is worked out in TFLite's own precision.

use precast_graph::{Binary, Builder, Unary, Value, bail};
use precast_tensor::{DType, Size};

use super::Rule;
use super::conversions::round_away;
use crate::Result;
use crate::fixed_point::FixedPoint;
use crate::node::Node;

pub const OPERATORS: &[(&str, Rule)] =
    &[("RESIZE_BILINEAR", Rule::One(bilinear)), ("RESIZE_NEAREST_NEIGHBOR", Rule::One(nearest))];

/// Signed codes are mixed with weights of so many fractional bits.
const WEIGHT_BITS: i32 = 10;

/// How one axis is resized.
struct Stretch {
    axis: usize,
    from: Size,
    to: Size,
    aligns_corners: bool,
    has_half_pixels: bool,
}

impl Stretch {
    /// The stretches down and across, whose two flags are the options from `field` on.
    fn both(node: &Node, field: usize, g: &mut Builder) -> Result<[Self; 2]> {
        let [_, height, width, _] = node.input(0)?.dims()?;
        let Ok([rows, columns]) = <[Size; 2]>::try_from(node.extents(1, g)?) else {
            bail!("its size must have 2 elements")
        };
        for side in [&height, &width, &rows, &columns] {
            g.require_equal(
                side,
                side.greater(1).lesser(1 << 16),
                "a side of an image is {left}, and must be from 1 to 2^16",
            )?;
        }
        let (aligns_corners, has_half_pixels) = (node.options.flag(field)?, node.options.flag(field + 1)?);
        let stretch = |(axis, from, to)| Self { axis, from, to, aligns_corners, has_half_pixels };
        Ok([(1, height, rows), (2, width, columns)].map(stretch))
    }

    /// A length in the input, and the same in the output.
    fn lengths(&self) -> [Size; 2] {
        let less = if self.aligns_corners { Size::from(1).less_than(&self.to) } else { 0.into() };
        [&self.from - &less, &self.to - less]
    }

    fn positions(&self, dtype: DType, g: &mut Builder) -> Result<Value> {
        let positions = g.iota(&self.to)?;
        g.cast(positions, dtype)
    }

    fn half(&self) -> f32 {
        if self.has_half_pixels { 0.5 } else { 0.0 }
    }

    /// Where each pixel lies in the input, as a float.
    fn sources(&self, g: &mut Builder) -> Result<Value> {
        let [from, to] = self.lengths().map(|length| g.scalar(DType::F32, length));
        let (scale, positions) = (g.divide(from?, to?)?, self.positions(DType::F32, g)?);
        let positions = g.plus(positions, self.half())?;
        g.times(positions, scale)
    }

    /// The rows or columns of `x` that are nearest to these whole numbers.
    fn take(&self, x: Value, sources: Value, g: &mut Builder) -> Result<Value> {
        let sources = g.cast(sources, DType::I32)?;
        let sources = g.clamp(sources, 0, &self.from - 1)?;
        g.take(x, self.axis, sources)
    }

    /// The pixels on one side of each position, and their weights.
    fn neighbours(&self, x: Value, is_upper: bool, g: &mut Builder) -> Result<(Value, Value)> {
        let (sources, past, one) = if g.dtype(x).is_float() {
            let sources = self.sources(g).and_then(|sources| g.minus(sources, self.half()))?;
            let floor = g.unary(Unary::Floor, sources).and_then(|floor| g.max(floor, 0))?;
            (if is_upper { g.unary(Unary::Ceil, sources)? } else { floor }, g.minus(sources, floor)?, 1)
        } else {
            let ([from, to], one) = (self.lengths(), 1 << WEIGHT_BITS);
            let (scale, positions) =
                ((from * one + to.floor_div(2)).floor_div(to.greater(1)), self.positions(DType::I32, g)?);
            let offset = if self.has_half_pixels { scale.floor_div(2) - one / 2 } else { 0.into() };
            let sources = g.mul_add(positions, scale, offset)?;
            let reached = g.plus(sources, if is_upper { one - 1 } else { 0 })?;
            (g.divide(reached, one)?, g.binary(Binary::Rem, sources, one)?, one)
        };
        let weights = if is_upper { past } else { g.minus(one, past)? };
        Ok((self.take(x, sources, g)?, g.along(weights, self.axis, 4)?))
    }
}

fn nearest(node: &Node, g: &mut Builder) -> Result<Value> {
    Stretch::both(node, 0, g)?.into_iter().try_fold(node.value(0)?, |x, stretch| {
        let sources = stretch.sources(g)?;
        let whole =
            if stretch.aligns_corners { round_away(sources, g)? } else { g.unary(Unary::Floor, sources)? };
        stretch.take(x, whole, g)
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
