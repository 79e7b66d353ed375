//! Functions of codes, through tables that are worked out in floats.

use precast_graph::{Binary, Builder, Value, ensure, integer_tensor};
use precast_tensor::{DType, Tensor};

use crate::Result;
use crate::coding::{Activation, Coding};
use crate::node::Node;

/// A function of bytes, with an entry for each.
pub fn through_floats(node: &Node, function: impl Fn(f32) -> f32, g: &mut Builder) -> Result<Value> {
    let (from, to) = (node.input(0)?.coding()?, node.coding()?);
    ensure!(from.dtype.bytes() == 1, "it is not supported on {} tensors", from.dtype);
    let (least, most) = from.range();
    let entry = |code: i32| {
        let steps = function(from.scale * (code - from.zero) as f32) * (1.0 / to.scale);
        Coding { scale: 1.0, ..to }.code(steps).into()
    };
    let table = integer_tensor(to.dtype, vec![256], (least..=most).map(entry));
    from.tabulate(node.value(0)?, g, |_, g| Ok(g.constant(table)))
}

/// The same for codes of either width. For 16 bits the function is [drawn in lines](interpolate).
pub fn look_up(node: &Node, function: impl Fn(f32) -> f32, g: &mut Builder) -> Result<Value> {
    let (from, to) = (node.input(0)?.coding()?, node.coding()?);
    if from.dtype != DType::I16 {
        return through_floats(node, function, g);
    }
    let ends = |coding: Coding| {
        [i16::MIN, i16::MAX].map(|code| coding.scale * (i32::from(code) - coding.zero) as f32)
    };
    let steps_per_unit = 65536.0 / (ends(to)[1] - ends(to)[0]);
    let x = Coding { zero: i16::MIN.into(), ..from }.centre(node.value(0)?, g)?;
    let codes = interpolate(x, |x| function(x) * steps_per_unit, ends(from), g)?;
    to.hold(codes, Activation::default(), g)
}

/// The 16-bit `height` over `from..=to`, of `x` that spans that range in 16 bits. It is drawn in 512 lines,
/// each moved by half of its error in the middle.
pub fn interpolate(
    x: Value,
    height: impl Fn(f32) -> f32,
    [from, to]: [f32; 2],
    g: &mut Builder,
) -> Result<Value> {
    let step = (to - from) / 512.0;
    let knot = |n: i32| {
        let at = from + n as f32 * step;
        let (start, end) = (height(at).round(), height(from + (n + 1) as f32 * step));
        let error = ((start + end) / 2.0).round() - height(at + step / 2.0).round();
        if error.is_finite() { start - (error / 2.0).round() } else { start }
    };
    let knots = (0..512).map(knot).chain([height(to).round()]);
    let knots: Vec<_> = knots.map(|knot| i32::from(knot as i16)).collect();
    let slopes = g.constant(Tensor::vector(knots.windows(2).map(|pair| pair[1] - pair[0]).collect()));
    let knots = g.constant(Tensor::vector(knots));

    let x = g.clamp(x, 0, 65535)?;
    let (line, along) = (g.binary(Binary::Shr, x, 7)?, g.and(x, 127)?);
    let (start, slope) = (g.take(knots, 0, line)?, g.take(slopes, 0, line)?);
    let rise = g.mul_add(slope, along, 64)?;
    let rise = g.binary(Binary::Shr, rise, 7)?;
    g.plus(start, rise)
}
