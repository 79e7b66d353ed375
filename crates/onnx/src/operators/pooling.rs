//! Pools: a pad, a view of the windows, and a reduction over their taps.

use precast_graph::{Binary, Builder, Combine, Coordinate, Operand, Value, ensure};
use precast_tensor::{DType, Size};

use super::constants::extents;
use super::reductions::{attains, norm};
use super::windows::{AutoPad, Slide, per_axis};
use super::{Operator, many, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("AveragePool", 1, |node, g| average_pool(node, g, node.input(0)?))
        .note("With `ceil_mode`, positions beyond the padding are never counted, as in PyTorch."),
    one("GlobalAveragePool", 1, |node, g| g.mean(node.input(0)?, &spatial_axes(node, g)?)),
    one("GlobalLpPool", 2, |node, g| {
        norm(g, node.input(0)?, &spatial_axes(node, g)?, node.count("p")?.unwrap_or(2))
    }),
    one("GlobalMaxPool", 1, |node, g| g.reduce(Combine::Max, node.input(0)?, &spatial_axes(node, g)?)),
    one("LpPool", 2, lp_pool),
    many("MaxPool", 1, max_pool).stepwise(),
    one("MaxUnpool", 9, max_unpool),
];

/// ONNX's own case counts the taps beyond the pads, and ONNX Runtime does not.
const DISPUTED: &str = "`count_include_pad` is not supported for a dilated window that `ceil_mode` lets overhang, \
                        because implementations disagree on its meaning";

fn spatial_axes(node: &Node, g: &Builder) -> Result<Vec<usize>> {
    Ok((2..g.rank(node.input(0)?)).collect())
}

/// The sizes of the spatial axes of `x`, and those of the node's kernel.
fn space_and_kernel(node: &Node, g: &Builder, x: Value) -> Result<(Vec<Size>, Vec<Size>)> {
    ensure!(g.rank(x) >= 3, "{} has no spatial axis", g.ty(x));
    node.required("kernel_shape", Node::ints)?;
    let kernel = per_axis(node, "kernel_shape", g.rank(x) - 2, 1)?;
    Ok((g.shape(x).split_off(2), kernel.into_iter().map(Size::from).collect()))
}

/// The windows of a pool over tensors of one shape.
struct Pool {
    /// For each spatial axis, its size, its slide, and the padding at its end once `ceil_mode` has
    /// made room for a last, partial window.
    axes: Vec<(Size, Slide, Size)>,
    /// The axes that count taps in a view of the windows.
    taps: Vec<usize>,
}

impl Pool {
    fn new(node: &Node, g: &mut Builder, x: Value) -> Result<Self> {
        let (space, kernel) = space_and_kernel(node, g, x)?;
        let rounds_up = node.flag("ceil_mode", false)? && AutoPad::of(node)? == AutoPad::Explicit;
        let mut axes = Vec::new();
        for (slide, size) in Slide::over(node, &space, &kernel)?.into_iter().zip(space) {
            let mut end = slide.after.clone();
            if rounds_up {
                // No window may start in the padding at the end.
                end = (end + slide.window.stride - 1).lesser(slide.span() - 1);
                if size.fixed().is_some() {
                    let spare = (&size + &slide.before + &end - slide.span()).modulo(slide.window.stride);
                    end = (end - spare).greater(0);
                }
            }
            axes.push((size, slide, end));
        }
        Ok(Self { taps: (g.rank(x)..).take(axes.len()).collect(), axes })
    }

    /// `[batch, channels, positions.., taps..]`
    fn windows(&self, g: &mut Builder, x: Value, fill: impl Into<Operand>) -> Result<Value> {
        let mut amounts = vec![Default::default(); 2];
        amounts.extend(self.axes.iter().map(|(_, slide, end)| (slide.before.clone(), end.clone())));
        let padded = g.pad(x, &amounts, fill)?;
        (2..)
            .zip(&self.axes)
            .try_fold(padded, |x, (axis, (_, slide, _))| g.windows(x, axis, &slide.taps, slide.window))
    }

    fn reduce(&self, g: &mut Builder, combine: Combine, x: Value) -> Result<Value> {
        let identity = g.constant(combine.identity(g.dtype(x)));
        let windows = self.windows(g, x, identity)?;
        let totals = g.reduce(combine, windows, &self.taps)?;
        g.remove_axes(totals, &self.taps)
    }

    /// How many taps of each window lie in the input, or with `padding`, in it and its stated pads.
    fn counts(&self, g: &mut Builder, dtype: DType, padding: bool) -> Result<Value> {
        let mut product = g.scalar(dtype, 1)?;
        for (axis, (size, slide, end)) in (2..).zip(&self.axes) {
            let (size, before, after) = match padding {
                true => {
                    (size + &slide.before + slide.after.lesser(end), 0.into(), end - slide.after.lesser(end))
                }
                false => (size.clone(), slide.before.clone(), end.clone()),
            };
            let mut counts = g.scalar(dtype, &slide.taps)?;
            if !(before.is(0) && after.is(0)) {
                let ones = g.full(dtype, &[size], 1)?;
                let inside = g.pad(ones, &[(before, after)], 0)?;
                let windows = g.windows(inside, 0, &slide.taps, slide.window)?;
                counts = g.reduce(Combine::Sum, windows, &[1])?;
                counts = g.along(counts, axis, self.axes.len() + 2)?;
            }
            product = g.times(product, counts)?;
        }
        Ok(product)
    }
}

pub(super) fn average_pool(node: &Node, g: &mut Builder, x: Value) -> Result<Value> {
    let pool = Pool::new(node, g, x)?;
    let counts_padding = node.flag("count_include_pad", false)?;
    let is_disputed =
        |(_, slide, end): &(Size, Slide, Size)| slide.window.dilation > 1 && !end.known_at_most(&slide.after);
    ensure!(!(counts_padding && pool.axes.iter().any(is_disputed)), "{DISPUTED}");
    let (sums, counts) = (pool.reduce(g, Combine::Sum, x)?, pool.counts(g, g.dtype(x), counts_padding)?);
    g.divide(sums, counts)
}

fn lp_pool(node: &Node, g: &mut Builder) -> Result<Value> {
    let pool = Pool::new(node, g, node.input(0)?)?;
    let windows = pool.windows(g, node.input(0)?, 0)?;
    let norms = norm(g, windows, &pool.taps, node.count("p")?.unwrap_or(2))?;
    g.remove_axes(norms, &pool.taps)
}

pub(super) fn greatest_in_windows(node: &Node, g: &mut Builder, x: Value) -> Result<Value> {
    Pool::new(node, g, x)?.reduce(g, Combine::Max, x)
}

fn max_pool(node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let greatest = greatest_in_windows(node, g, x)?;
    if !node.wants(1) {
        return Ok(vec![greatest]);
    }
    let pool = Pool::new(node, g, x)?;
    let (shape, positions) = (g.shape(x), g.iota(g.ty(x).elements())?);
    let positions = g.reshape(positions, &shape)?;
    let (values, positions) = (pool.windows(g, x, 0)?, pool.windows(g, positions, i64::MAX)?);
    let target = g.reshape_axes(greatest, shape.len()..shape.len(), &vec![1.into(); pool.taps.len()])?;
    let wins = attains(g, values, target)?;
    let candidates = g.select(wins, positions, i64::MAX)?;
    let first = g.reduce(Combine::Min, candidates, &pool.taps)?;
    let first = g.remove_axes(first, &pool.taps)?;
    Ok(vec![
        greatest,
        if node.flag("storage_order", false)? { column_major(g, first, &shape[2..])? } else { first },
    ])
}

/// Row-major positions in a stack of images, with the axes of each image in the opposite order.
fn column_major(g: &mut Builder, positions: Value, space: &[Size]) -> Result<Value> {
    let (mut rest, mut within) = (positions, g.size_value(0));
    for size in space.iter().rev() {
        let coordinate = g.binary(Binary::Rem, rest, size)?;
        (rest, within) = (g.divide(rest, size)?, g.mul_add(within, size, coordinate)?);
    }
    g.mul_add(rest, space.iter().product::<Size>(), within)
}

fn max_unpool(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (space, kernel) = space_and_kernel(node, g, x)?;
    let mut shape = g.shape(x)[..2].to_vec();
    for (slide, size) in Slide::explicit(node, &kernel)?.into_iter().zip(space) {
        shape.push(g.extent((size - 1) * slide.window.stride + slide.span() - slide.before - slide.after)?);
    }
    if let Some(given) = node.optional(2) {
        shape = extents(g, given)?;
    }
    let zeros = g.full(g.dtype(x), &shape, 0)?;
    let zeros = g.along(zeros, 0, 1)?;
    let places = g.natural_indices(node.input(1)?)?;
    let flat = g.scatter(zeros, x, &[Coordinate::Operand(0)], &[places], None)?;
    g.reshape(flat, &shape)
}
