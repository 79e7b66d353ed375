//! Resampling, one axis at a time: gathers whose indices and weights the graph itself computes, so
//! that they become constants wherever the sizes are fixed.

use precast_graph::{Builder, Combine, Unary, Value, bail, ensure, to_f64};
use precast_tensor::{DType, Size, Tensor};

use super::constants::extents;
use super::{Operator, one};
use crate::error::Result;
use crate::node::{Node, axes};

pub(super) const OPERATORS: &[Operator] = &[
    one("Resize", 10, resize)
        .note("With `scales`, an output dimension is `floor(size * scale)`, computed in `f32`."),
    one("Upsample", 7, resize),
];

/// A half, with room for the rounding of a scale such as 0.3, so that a tie is still seen as one.
const HALF: f64 = 0.500001;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// Where in the input an element of the output lies.
#[derive(Clone, Copy, PartialEq)]
enum Grid {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    HalfPixelForNearest,
    AlignCorners,
    Asymmetric,
    Crop,
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Down when enlarging and up when shrinking, as runtimes have it before opset 11.
    Outwards,
}

/// One axis to resample. Its scale is `grown / over`, which keeps a ratio of sizes exact.
struct Axis {
    number: usize,
    from: Size,
    to: Size,
    grown: Value,
    over: Value,
    /// The two ends of a crop, as fractions of the axis.
    crop: Option<[Value; 2]>,
}

/// A node's attributes.
struct Resampler {
    mode: Mode,
    grid: Grid,
    rounding: Rounding,
    cubic: f64,
    antialias: bool,
    excludes_outside: bool,
    outside: f32,
    /// The type of coordinates and weights.
    dtype: DType,
}

fn known(g: &Builder, scalar: Value) -> Option<f64> {
    g.splat(scalar).map(|tensor| to_f64(&tensor)[0])
}

fn element(g: &mut Builder, vector: Value, index: usize, dtype: DType) -> Result<Value> {
    let element = g.slice_axis(vector, 0, index, 1)?;
    let element = g.reshape(element, &[])?;
    g.cast(element, dtype)
}

/// A float scalar, cut towards zero, as the size of an axis.
fn whole(g: &mut Builder, scalar: Value) -> Result<Size> {
    let whole = g.cast(scalar, DType::I64)?;
    g.extent_from(whole)
}

fn resize(node: &Node, g: &mut Builder) -> Result<Value> {
    let mut x = node.input(0)?;
    let (stored, resampler) = (g.dtype(x), Resampler::new(node, g.dtype(x))?);
    if resampler.mode != Mode::Nearest {
        x = g.cast(x, resampler.dtype)?;
    }
    // The last axis costs most to resample, an element at a time, so it has its turn while the
    // tensor is smallest: after the other axes that shrink, and before those that grow.
    let (shrinking, growing): (Vec<_>, Vec<_>) =
        resampler.axes(node, g)?.into_iter().partition(|axis| axis.to.known_at_most(&axis.from));
    for axis in shrinking.into_iter().chain(growing.into_iter().rev()) {
        x = resampler.resample(g, x, &axis)?;
    }
    if g.dtype(x) != stored {
        x = g.unary(Unary::Round, x)?;
    }
    g.cast(x, stored)
}

impl Resampler {
    fn new(node: &Node, stored: DType) -> Result<Self> {
        let modes = [
            ("nearest", Mode::Nearest),
            ("linear", Mode::Linear),
            ("bilinear", Mode::Linear),
            ("cubic", Mode::Cubic),
        ];
        let grids = [
            ("half_pixel", Grid::HalfPixel),
            ("half_pixel_symmetric", Grid::HalfPixelSymmetric),
            ("pytorch_half_pixel", Grid::PytorchHalfPixel),
            ("tf_half_pixel_for_nn", Grid::HalfPixelForNearest),
            ("align_corners", Grid::AlignCorners),
            ("asymmetric", Grid::Asymmetric),
            ("tf_crop_and_resize", Grid::Crop),
        ];
        let roundings = [
            ("round_prefer_floor", Rounding::HalfDown),
            ("round_prefer_ceil", Rounding::HalfUp),
            ("floor", Rounding::Down),
            ("ceil", Rounding::Up),
        ];
        let (grid, rounding) = match node.version {
            ..11 => (Grid::Asymmetric, Rounding::Outwards),
            _ => (
                node.choice("coordinate_transformation_mode", &grids)?,
                node.choice("nearest_mode", &roundings)?,
            ),
        };
        Ok(Self {
            mode: node.choice("mode", &modes)?,
            grid,
            rounding,
            cubic: node.float("cubic_coeff_a", -0.75)?.into(),
            antialias: node.flag("antialias", false)?,
            excludes_outside: node.flag("exclude_outside", false)?,
            outside: node.float("extrapolation_value", 0.0)?,
            dtype: if stored == DType::F64 { stored } else { DType::F32 },
        })
    }

    /// The axes that change.
    fn axes(&self, node: &Node, g: &mut Builder) -> Result<Vec<Axis>> {
        let shape = g.shape(node.input(0)?);
        let numbers =
            node.ints("axes")?.map_or(Ok((0..shape.len()).collect()), |given| axes(&given, shape.len()))?;
        let listed = node.floats("scales")?.map(|scales| g.constant(Tensor::vector(scales)));
        let given = |number| node.optional(number).filter(|&value| !g.ty(value).elements().is(0));
        let (region, scales, sizes) = match node.version {
            ..11 => (None, given(1).or(listed), None),
            _ => (given(1).filter(|_| self.grid == Grid::Crop), given(2), given(3)),
        };
        let Some(target) = sizes.or(scales) else { bail!("it has neither scales nor sizes") };
        let target =
            g.respell(target, &[numbers.len().into()], "it has {left} scales or sizes for {right} axes")?;
        let sizes = sizes.map(|_| extents(g, target)).transpose()?;
        let mut axes = Vec::new();
        for (n, &number) in numbers.iter().enumerate() {
            let from = shape[number].clone();
            let (to, grown, over) = match &sizes {
                Some(sizes) => {
                    let [grown, over] = self.ratio(&sizes[n], &from).map(|size| g.scalar(self.dtype, size));
                    (sizes[n].clone(), grown?, over?)
                }
                None => {
                    let scale = element(g, target, n, DType::F32)?;
                    let product = g.times(scale, &from)?;
                    let to = if known(g, scale) == Some(1.0) { from.clone() } else { whole(g, product)? };
                    (to, g.cast(scale, self.dtype)?, g.scalar(self.dtype, 1)?)
                }
            };
            let mut end = |region, n| element(g, region, n, self.dtype);
            let crop =
                region.map(|region| Result::<_>::Ok([end(region, n)?, end(region, numbers.len() + n)?]));
            axes.push(Axis { number, from, to, grown, over, crop: crop.transpose()? });
        }
        let policies =
            [("stretch", None), ("not_larger", Some(Combine::Min)), ("not_smaller", Some(Combine::Max))];
        if let Some(pick) = node.choice("keep_aspect_ratio_policy", &policies)?.filter(|_| sizes.is_some()) {
            keep_aspect_ratio(g, &mut axes, pick)?;
        }
        let is_cropped = |axis: &Axis| {
            axis.crop.is_some_and(|ends| ends.map(|end| known(g, end)) != [Some(0.0), Some(1.0)])
        };
        axes.retain(|axis| axis.grown != axis.over || axis.from != axis.to || is_cropped(axis));
        Ok(axes)
    }

    /// `to / from`. For the nearest element a whole factor is taken as such, as it is where sizes are fixed:
    /// a long axis times a position would be rounded, and could then pick a neighbour.
    fn ratio(&self, to: &Size, from: &Size) -> [Size; 2] {
        if self.mode != Mode::Nearest {
            return [to.clone(), from.clone()];
        }
        let is_whole = Size::from(1) - to.modulo(from).lesser(1);
        [is_whole.choose(to.floor_div(from), to), is_whole.choose(1, from)]
    }

    /// For each position of the output, its coordinate in the input.
    fn coordinates(&self, g: &mut Builder, axis: &Axis) -> Result<Value> {
        let positions = g.iota(&axis.to)?;
        let positions = g.cast(positions, self.dtype)?;
        let (count, last) = (g.scalar(self.dtype, &axis.to)?, g.scalar(self.dtype, &axis.from - 1)?);
        let is_single = g.equal(count, 1)?;
        if matches!(self.grid, Grid::AlignCorners | Grid::Crop) {
            let [start, end] = axis.crop.unwrap_or([g.scalar(self.dtype, 0)?, g.scalar(self.dtype, 1)?]);
            let width = g.minus(end, start)?;
            let (reach, offset) = (g.times(width, last)?, g.times(start, last)?);
            let (spread, middle) = (
                g.times(positions, reach)?,
                g.times(reach, if self.grid == Grid::Crop { 0.5 } else { 0.0 })?,
            );
            let spread = g.divide(spread, &axis.to - 1)?;
            let spread = g.select(is_single, middle, spread)?;
            return g.plus(spread, offset);
        }
        let centres = if self.grid == Grid::Asymmetric { positions } else { g.plus(positions, 0.5)? };
        let scaled = unscaled(g, centres, axis)?;
        match self.grid {
            Grid::Asymmetric | Grid::HalfPixelForNearest => Ok(scaled),
            Grid::PytorchHalfPixel => {
                let coordinates = g.minus(scaled, 0.5)?;
                g.select(is_single, 0, coordinates)
            }
            Grid::HalfPixelSymmetric => {
                // The middles of the input and the output coincide.
                let from_middle = g.mul_add(count, -0.5, centres)?;
                let from_middle = unscaled(g, from_middle, axis)?;
                g.mul_add(last, 0.5, from_middle)
            }
            _ => g.minus(scaled, 0.5),
        }
    }

    fn resample(&self, g: &mut Builder, x: Value, axis: &Axis) -> Result<Value> {
        if let Some(factor) = self.repeats(g, axis) {
            return g.repeat_each(x, axis.number, factor);
        }
        let coordinates = self.coordinates(g, axis)?;
        let y = match self.mode {
            Mode::Nearest => self.nearest(g, x, axis, coordinates)?,
            Mode::Linear => self.interpolate(g, x, axis, coordinates, 1)?,
            Mode::Cubic => self.interpolate(g, x, axis, coordinates, 2)?,
        };
        if self.grid != Grid::Crop {
            return Ok(y);
        }
        let inside = is_inside(g, coordinates, axis)?;
        let inside = g.along(inside, axis.number, g.rank(y))?;
        g.select(inside, y, self.outside)
    }

    /// How often each element is repeated, if that is all that happens.
    fn repeats(&self, g: &Builder, axis: &Axis) -> Option<Size> {
        use Rounding::{Down, HalfDown, HalfUp, Outwards};
        let factor = axis.to.floor_div(&axis.from);
        let is_aligned = matches!(
            (self.grid, self.rounding),
            (Grid::Asymmetric | Grid::HalfPixelForNearest, Down | Outwards)
                | (Grid::HalfPixel | Grid::PytorchHalfPixel, HalfDown | HalfUp)
        );
        let is_scale = known(g, axis.grown).zip(known(g, axis.over)).map(|(grown, over)| grown / over);
        let is_whole = is_scale == Some(factor.fixed()? as f64) && &factor * &axis.from == axis.to;
        (self.mode == Mode::Nearest && is_aligned && is_whole).then_some(factor)
    }

    fn nearest(&self, g: &mut Builder, x: Value, axis: &Axis, coordinates: Value) -> Result<Value> {
        let nudged = match self.rounding {
            Rounding::HalfDown => g.minus(coordinates, HALF)?,
            Rounding::HalfUp => g.plus(coordinates, HALF)?,
            _ => coordinates,
        };
        let (down, up) = (g.unary(Unary::Floor, nudged)?, g.unary(Unary::Ceil, nudged)?);
        let rounded = match self.rounding {
            Rounding::HalfUp | Rounding::Down => down,
            Rounding::HalfDown | Rounding::Up => up,
            Rounding::Outwards => {
                let shrinks = g.less(axis.grown, axis.over)?;
                g.select(shrinks, up, down)?
            }
        };
        let indices = indices(g, rounded, axis)?;
        g.take(x, axis.number, indices)
    }

    /// The weighted sum of the neighbours within `radius`, which antialiasing widens.
    fn interpolate(
        &self,
        g: &mut Builder,
        x: Value,
        axis: &Axis,
        coordinates: Value,
        radius: i32,
    ) -> Result<Value> {
        let scale = if self.antialias { g.divide(axis.grown, axis.over)? } else { g.scalar(self.dtype, 1)? };
        let scale = g.min(scale, 1)?;
        let reach = g.divide(radius, scale)?;
        let reach = g.unary(Unary::Ceil, reach)?;
        let reach = whole(g, reach)?;
        let (taps, coordinates) = (g.iota(&reach * 2)?, g.unsqueeze(coordinates, 1)?);
        let taps = g.minus(taps, &reach - 1)?;
        let (taps, below) = (g.cast(taps, self.dtype)?, g.unary(Unary::Floor, coordinates)?);
        let neighbours = g.plus(below, taps)?;
        let offsets = g.minus(neighbours, coordinates)?;
        let distances = g.unary(Unary::Abs, offsets)?;
        let distances = g.times(distances, scale)?;
        let mut weights = self.kernel(g, distances)?;
        if self.excludes_outside {
            let inside = is_inside(g, neighbours, axis)?;
            weights = g.select(inside, weights, 0)?;
        }
        if self.excludes_outside || self.antialias {
            let total = g.reduce(Combine::Sum, weights, &[1])?;
            let is_zero = g.equal(total, 0)?;
            let total = g.select(is_zero, 1, total)?;
            weights = g.divide(weights, total)?;
        }
        let (indices, trailing) =
            (indices(g, neighbours, axis)?, vec![Size::from(1); g.rank(x) - axis.number - 1]);
        let term = |g: &mut Builder, indices, weights| {
            let (values, weights) =
                (g.take(x, axis.number, indices)?, g.reshape_axes(weights, 2..2, &trailing)?);
            g.times(values, weights)
        };
        let sum = match (&reach * 2).fixed() {
            // A few taps are written out, so that the whole axis is one element-wise map.
            Some(count @ 1..=4) => {
                let column = |n| {
                    let (indices, weights) =
                        (g.slice_axis(indices, 1, n, 1)?, g.slice_axis(weights, 1, n, 1)?);
                    term(g, indices, weights)
                };
                let terms = (0..count).map(column).collect::<Result<Vec<_>>>()?;
                terms[1..].iter().try_fold(terms[0], |sum, &term| g.plus(sum, term))?
            }
            _ => {
                let terms = term(g, indices, weights)?;
                g.reduce(Combine::Sum, terms, &[axis.number + 1])?
            }
        };
        g.squeeze(sum, axis.number + 1)
    }

    /// The weight of a neighbour at each distance: a triangle, or Keys' cubic.
    fn kernel(&self, g: &mut Builder, distances: Value) -> Result<Value> {
        if self.mode == Mode::Linear {
            let line = g.minus(1, distances)?;
            return g.max(line, 0);
        }
        let (a, distances) = (self.cubic, g.min(distances, 2)?);
        let mut polynomial = |first: f64, rest: [f64; 3]| {
            let first = g.scalar(self.dtype, first)?;
            rest.into_iter().try_fold(first, |sum, coefficient| g.mul_add(sum, distances, coefficient))
        };
        let (near, far) =
            (polynomial(a + 2.0, [-a - 3.0, 0.0, 1.0])?, polynomial(a, [-5.0 * a, 8.0 * a, -4.0 * a])?);
        let is_near = g.at_most(distances, 1)?;
        g.select(is_near, near, far)
    }
}

/// Gives all axes the least or the greatest of their scales.
fn keep_aspect_ratio(g: &mut Builder, axes: &mut [Axis], pick: Combine) -> Result<()> {
    ensure!(!axes.is_empty(), "it has no axes");
    let (mut grown, mut over) = (axes[0].grown, axes[0].over);
    for axis in &axes[1..] {
        let (own, best) = (g.times(axis.grown, over)?, g.times(grown, axis.over)?);
        let wins = if pick == Combine::Min { g.less(own, best)? } else { g.less(best, own)? };
        (grown, over) = (g.select(wins, axis.grown, grown)?, g.select(wins, axis.over, over)?);
    }
    for axis in axes {
        let size = g.times(grown, &axis.from)?;
        let size = g.divide(size, over)?;
        let size = g.plus(size, 0.5)?;
        (axis.to, axis.grown, axis.over) = (whole(g, size)?, grown, over);
    }
    Ok(())
}

/// A length in the output as one in the input.
fn unscaled(g: &mut Builder, length: Value, axis: &Axis) -> Result<Value> {
    let length = g.times(length, axis.over)?;
    g.divide(length, axis.grown)
}

fn is_inside(g: &mut Builder, coordinates: Value, axis: &Axis) -> Result<Value> {
    let (after_start, before_end) = (g.at_most(0, coordinates)?, g.at_most(coordinates, &axis.from - 1)?);
    g.and(after_start, before_end)
}

/// Whole coordinates as indices, with those beyond an end at that end.
fn indices(g: &mut Builder, coordinates: Value, axis: &Axis) -> Result<Value> {
    let indices = g.cast(coordinates, DType::I32)?;
    g.clamp(indices, 0, &axis.from - 1)
}
