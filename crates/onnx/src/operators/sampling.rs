//! Operators that read an image between its pixels.

use precast_graph::{Binary, Builder, Coordinate, Unary, Value, bail, ensure};
use precast_tensor::{DType, Size};

use super::constants::{extents, positions};
use super::windows::Slide;
use super::{MICROSOFT, Operator, one};
use crate::error::{Result, invalid};
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("AffineGrid", 20, affine_grid),
    one("DeformConv", 19, deform_conv),
    one("GridSample", 16, grid_sample),
    one("GridSample", 1, grid_sample).domain(MICROSOFT),
];

/// The most pixels that one sample may be made of.
const MAX_CORNERS: usize = 256;

/// One of the pixels along an axis that a sample is made of.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    /// A whole number, as a float. Outside the image there are zeros.
    pub position: Value,
    pub weight: Value,
}

pub(super) fn linear_taps(g: &mut Builder, x: Value) -> Result<Vec<Tap>> {
    let below = g.unary(Unary::Floor, x)?;
    let weight = g.minus(x, below)?;
    Ok(vec![
        Tap { position: below, weight: g.minus(1, weight)? },
        Tap { position: g.plus(below, 1)?, weight },
    ])
}

/// Keys's kernel with a = -0.75, as polynomials in the fraction from the highest power down.
fn cubic_taps(g: &mut Builder, x: Value) -> Result<Vec<Tap>> {
    const WEIGHTS: [[f64; 4]; 4] =
        [[-0.75, 1.5, -0.75, 0.0], [1.25, -2.25, 0.0, 1.0], [-1.25, 1.5, 0.75, 0.0], [0.75, -0.75, 0.0, 0.0]];
    let below = g.unary(Unary::Floor, x)?;
    let fraction = g.minus(x, below)?;
    let tap = |(offset, [first, rest @ ..]): (i64, [f64; 4])| {
        let first = g.scalar(g.dtype(x), first)?;
        let weight = rest.into_iter().try_fold(first, |sum, next| g.mul_add(sum, fraction, next))?;
        Ok(Tap { position: g.plus(below, offset)?, weight })
    };
    (-1..).zip(WEIGHTS).map(tap).collect()
}

/// Reads samples from `image`, whose last axes are spatial.
pub(super) struct Sampler<'a> {
    pub image: Value,
    /// The coordinates of the other axes, and the index operands that they name.
    pub leading: &'a [Coordinate],
    pub indices: &'a [Value],
    /// The shape of the samples.
    pub shape: &'a [Size],
}

impl Sampler<'_> {
    /// The weighted pixels at every choice of one tap for each spatial axis, folded by `combine`.
    pub fn blend(&self, g: &mut Builder, axes: &[Vec<Tap>], combine: Binary) -> Result<Value> {
        let corners = axes.iter().fold(1usize, |count, taps| count.saturating_mul(taps.len()));
        ensure!(corners <= MAX_CORNERS, "a sample of {corners} pixels is over the limit of {MAX_CORNERS}");
        let operands = (self.indices.len()..).map(Coordinate::Operand).take(axes.len());
        let coordinates: Vec<_> = self.leading.iter().copied().chain(operands).collect();
        let mut blend = None;
        for corner in 0..corners {
            let (mut indices, mut rest) = (self.indices.to_vec(), corner);
            let (mut is_inside, mut weight) = (g.scalar(DType::Bool, 1)?, g.scalar(g.dtype(self.image), 1)?);
            for (axis, taps) in (self.leading.len()..).zip(axes) {
                let tap = taps[rest % taps.len()];
                rest /= taps.len();
                let nearest = g.clamp(tap.position, 0, g.axis_size(self.image, axis)? - 1)?;
                let is_nearest = g.equal(nearest, tap.position)?;
                (is_inside, weight) = (g.and(is_inside, is_nearest)?, g.times(weight, tap.weight)?);
                indices.push(g.cast(nearest, DType::I32)?);
            }
            let pixels = g.gather(self.image, &coordinates, &indices, self.shape)?;
            let term = g.times(pixels, weight)?;
            let term = g.select(is_inside, term, 0)?;
            blend = Some(blend.map_or(Ok(term), |blend| g.binary(combine, blend, term))?);
        }
        blend.ok_or_else(|| invalid("a sample needs a pixel"))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

/// One spatial axis of a grid whose -1 and 1 are the middles of the end pixels if `aligned`, and
/// otherwise their outer edges.
struct Axis {
    size: Size,
    aligned: bool,
}

impl Axis {
    /// The position in pixels of the grid's -1, and the distance to its 1.
    fn reach(&self) -> (f64, Size) {
        if self.aligned { (0.0, &self.size - 1) } else { (-0.5, self.size.clone()) }
    }

    fn pixels(&self, g: &mut Builder, normalised: Value) -> Result<Value> {
        let ((start, span), fraction) = (self.reach(), g.mul_add(normalised, 0.5, 0.5)?);
        g.mul_add(fraction, span, start)
    }

    /// The grid's coordinate of each pixel.
    fn normalised(&self, g: &mut Builder, dtype: DType) -> Result<Value> {
        let ((start, span), pixels) = (self.reach(), g.iota(&self.size)?);
        let pixels = g.cast(pixels, dtype)?;
        let twice = g.mul_add(pixels, 2, -2.0 * start)?;
        let centred = g.minus(twice, &span)?;
        g.divide(centred, span.greater(1))
    }

    /// The position in the image that stands for one that may lie outside it.
    fn folded(&self, g: &mut Builder, position: Value, padding: Padding) -> Result<Value> {
        match padding {
            Padding::Zeros => Ok(position),
            Padding::Border => g.clamp(position, 0, &self.size - 1),
            Padding::Reflection => {
                let (start, span) = self.reach();
                let offset = g.minus(position, start)?;
                let distance = g.unary(Unary::Abs, offset)?;
                let phase = g.binary(Binary::Rem, distance, (&span * 2).greater(1))?;
                let back = g.minus(span * 2, phase)?;
                let offset = g.min(phase, back)?;
                g.plus(offset, start)
            }
        }
    }
}

fn grid_sample(node: &Node, g: &mut Builder) -> Result<Value> {
    type Taps = fn(&mut Builder, Value) -> Result<Vec<Tap>>;
    let nearest: Taps =
        |g, x| Ok(vec![Tap { position: g.unary(Unary::Round, x)?, weight: g.scalar(g.dtype(x), 1)? }]);
    let modes: [(_, Taps); 5] = [
        ("linear", linear_taps),
        ("bilinear", linear_taps),
        ("nearest", nearest),
        ("cubic", cubic_taps),
        ("bicubic", cubic_taps),
    ];
    let paddings =
        [("zeros", Padding::Zeros), ("border", Padding::Border), ("reflection", Padding::Reflection)];
    let (taps, padding) = (node.choice("mode", &modes)?, node.choice("padding_mode", &paddings)?);
    let (x, grid) = (node.input(0)?, node.input(1)?);
    let (rank, sizes) = (g.rank(x), g.shape(x));
    ensure!(rank >= 3 && g.rank(grid) == rank, "{} cannot be sampled at {}", g.ty(x), g.ty(grid));
    g.require_equal(
        g.axis_size(grid, rank - 1)?,
        rank - 2,
        "the grid has {left} coordinates for {right} axes",
    )?;
    let dtype = if g.dtype(x).is_float() { g.dtype(x) } else { DType::F64 };
    let (image, grid) = (g.cast(x, dtype)?, g.cast(grid, dtype)?);

    let mut axes = Vec::new();
    for (n, size) in sizes[2..].iter().enumerate() {
        let axis = Axis { size: size.clone(), aligned: node.flag("align_corners", false)? };
        let normalised = g.at(grid, rank - 1, rank - 3 - n)?;
        let normalised = g.unsqueeze(normalised, 1)?;
        let position = axis.pixels(g, normalised)?;
        let mut taps = taps(g, position)?;
        for tap in &mut taps {
            tap.position = axis.folded(g, tap.position, padding)?;
        }
        axes.push(taps);
    }
    let shape = [&sizes[..2], &g.shape(grid)[1..rank - 1]].concat();
    let sampler = Sampler { image, leading: &[0, 1].map(Coordinate::Axis), indices: &[], shape: &shape };
    let y = sampler.blend(g, &axes, Binary::Add)?;
    g.cast(y, g.dtype(x))
}

fn affine_grid(node: &Node, g: &mut Builder) -> Result<Value> {
    let (theta, sizes) = (node.input(0)?, extents(g, node.input(1)?)?);
    let [batch, _, space @ ..] = &sizes[..] else { bail!("its size has no spatial axis") };
    let count = space.len();
    let message = "the transform has a size of {left} where {right} is needed";
    let theta = g.respell(theta, &[batch.clone(), count.into(), (count + 1).into()], message)?;
    let theta = g.reshape_axes(theta, 1..1, &vec![1.into(); count])?;
    let mut grid = g.at(theta, count + 2, count)?;
    for (n, size) in space.iter().enumerate() {
        let axis = Axis { size: size.clone(), aligned: node.flag("align_corners", false)? };
        let (normalised, column) =
            (axis.normalised(g, g.dtype(theta))?, g.at(theta, count + 2, count - 1 - n)?);
        let normalised = g.along(normalised, n + 1, count + 2)?;
        grid = g.mul_add(normalised, column, grid)?;
    }
    Ok(grid)
}

/// Samples every tap at every position, and multiplies those columns by the weights.
fn deform_conv(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, weights, offsets) = (node.input(0)?, node.input(1)?, node.input(2)?);
    let (rank, sizes, filter) = (g.rank(x), g.shape(x), g.shape(weights));
    ensure!(rank >= 3 && filter.len() == rank, "{} cannot be convolved with {}", g.ty(x), g.ty(weights));
    let (groups, offset_groups) =
        (node.count("group")?.unwrap_or(1), node.count("offset_group")?.unwrap_or(1));
    let (slides, count, mut space) = (Slide::explicit(node, &filter[2..])?, rank - 2, Vec::new());
    for (slide, size) in slides.iter().zip(&sizes[2..]) {
        space.push(g.window_count(&(size + &slide.before + &slide.after), &slide.taps, slide.window)?);
    }

    // The samples are [batch, offset groups, their channels, taps.., positions..].
    let image = g.reshape_axes(x, 1..2, &[offset_groups.into(), sizes[1].floor_div(offset_groups)])?;
    let shape = [&g.shape(image)[..3], &filter[2..], &space].concat();
    let per_tap = [&shape[..2], &[1.into()], &filter[2..]].concat();
    let offsets = g.reshape(offsets, &[&per_tap[..], &[count.into()], &space].concat())?;
    let mut axes = Vec::new();
    for (n, slide) in slides.iter().enumerate() {
        let offset = g.at(offsets, 3 + count, n)?;
        let (taps, places) = (positions(g, offset, 3 + n)?, positions(g, offset, 3 + count + n)?);
        let starts = g.mul_add(places, slide.window.stride, -&slide.before)?;
        let regular = g.mul_add(taps, slide.window.dilation, starts)?;
        let regular = g.cast(regular, g.dtype(x))?;
        let position = g.plus(regular, offset)?;
        axes.push(linear_taps(g, position)?);
    }
    let sampler = Sampler { image, leading: &[0, 1, 2].map(Coordinate::Axis), indices: &[], shape: &shape };
    let mut samples = sampler.blend(g, &axes, Binary::Add)?;
    if let Some(mask) = node.optional(4) {
        let mask = g.reshape(mask, &[&per_tap[..], &space].concat())?;
        samples = g.times(samples, mask)?;
    }

    let depth: Size = filter[1..].iter().product();
    let columns =
        g.reshape(samples, &[sizes[0].clone(), groups.into(), depth.clone(), space.iter().product()])?;
    let weights = g.reshape(weights, &[groups.into(), filter[0].floor_div(groups), depth])?;
    let y = g.matmul(weights, columns)?;
    let y = g.reshape(y, &[&sizes[..1], &filter[..1], &space].concat())?;
    let Some(bias) = node.optional(3) else { return Ok(y) };
    let bias = g.along(bias, 1, rank)?;
    g.plus(y, bias)
}
